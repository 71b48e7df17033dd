"""Lets Python's sockets reach only what the rehearsal itself listens on.

A tracker may well run on this machine, so the loopback as a whole is not allowed.
"""

from __future__ import annotations

import errno
import ipaddress
import os
import sys
from typing import TYPE_CHECKING, Any

from shardlint.runtime.probes.spying import Call, Spy
from shardlint.runtime.records.rehearsal import REFUSED, Rehearsal

if TYPE_CHECKING:
    from shardlint.runtime.watch import Watch

_SENDS = ("socket.connect", "socket.sendto", "socket.sendmsg")
_LOOK_UPS = ("socket.getaddrinfo", "socket.gethostbyname")
_WHY = "the preflight does not connect to {}; pass --allow-network if the job must"


def install(watch: Watch, rehearsal: Rehearsal) -> None:
    def marker(port: int) -> str:
        return os.path.join(rehearsal.scratch, f"port-{port}")

    def refuse(address: str) -> None:
        if watch.is_new(REFUSED, address):
            watch.journal.append(REFUSED, {"address": address})
        raise ConnectionRefusedError(errno.ECONNREFUSED, _WHY.format(address))

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event in _SENDS and isinstance(args[1], tuple):
            host, port, *_ = args[1]
            # Connecting a datagram socket sends nothing, but then `send` would, unseen.
            if not _is_here(host) or not os.path.exists(marker(port)):
                refuse(f"{host}:{port}")
        elif event in _LOOK_UPS and not _is_here(args[0]) and not _address(args[0]):
            refuse(os.fsdecode(args[0]))

    def bound(call: Call, _: object) -> None:
        if isinstance(address := call.args[0].getsockname(), tuple):
            os.close(os.open(marker(address[1]), os.O_CREAT | os.O_WRONLY))

    def probing(original: Any) -> Any:
        def connect_ex(self: Any, address: Any) -> Any:
            try:
                return original(self, address)
            except ConnectionRefusedError:
                return errno.ECONNREFUSED

        return connect_ex

    def join(socket: Any) -> None:
        watch.patches.wrap(socket.socket, "bind", Spy(after=bound))
        watch.patches.wrap(socket.socket, "connect_ex", probing)

    sys.addaudithook(audit)
    watch.patches.on_import("socket", join)


def _is_here(host: str | bytes | None) -> bool:
    if address := _address(host):
        return address.is_loopback or address.is_unspecified
    return not host or os.fsdecode(host) in ("localhost", os.uname().nodename)


def _address(host: str | bytes | None) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(os.fsdecode(host or ""))
    except ValueError:
        return None
