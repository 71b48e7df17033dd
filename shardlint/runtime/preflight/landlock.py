"""Has Linux refuse what the guards inside Python cannot see: native code and other programs."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from collections.abc import Iterable

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_RULE, _PORT_RULE, _NO_NEW_PRIVILEGES = 1, 1, 2, 38
# Writing, removing and making. Version 2 adds moving between folders, which the first one always
# refuses, and version 3 adds truncating.
_CHANGES = {1: 0b1_1111_1111_0010, 2: 0b11_1111_1111_0010, 3: 0b111_1111_1111_0010}
_CONNECT = 0b10
_PORTS_SINCE = 4


class Landlock:
    """A process that enters it changes files only under `folders`, and connects only to `ports`."""

    def __init__(self, folders: Iterable[str], ports: Iterable[int] | None) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._rules = -1
        if (version := self.version()) < 1:
            return
        change = _CHANGES[min(version, max(_CHANGES))]
        ports = ports if version >= _PORTS_SINCE else None
        handled = struct.pack("QQ", change, 0 if ports is None else _CONNECT)
        self._rules = self._call(_CREATE_RULESET, handled, len(handled), 0)
        for folder in folders:
            descriptor = os.open(folder, os.O_RDONLY)
            self._call(
                _ADD_RULE, self._rules, _PATH_RULE, struct.pack("=Qi", change, descriptor), 0
            )
            os.close(descriptor)
        for port in ports or ():
            self._call(_ADD_RULE, self._rules, _PORT_RULE, struct.pack("QQ", _CONNECT, port), 0)

    def version(self) -> int:
        return self._call(_CREATE_RULESET, None, 0, _ASK_VERSION) if sys.platform == "linux" else 0

    @property
    def available(self) -> bool:
        return self._rules >= 0

    def enter(self) -> None:
        if self.available:
            self._libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
            if self._call(_RESTRICT_SELF, self._rules, 0):
                raise OSError(ctypes.get_errno(), "cannot enter Landlock")

    def close(self) -> None:
        if self.available:
            os.close(self._rules)

    def _call(self, *args: int | bytes | None) -> int:
        return int(
            self._libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in args))
        )


def ephemeral_ports() -> range:
    """Those on which gloo, NCCL and JAX listen. Servers have lower ones."""
    try:
        with open("/proc/sys/net/ipv4/ip_local_port_range", encoding="ascii") as file:
            first, last = map(int, file.read().split())
    except OSError:
        first, last = 32768, 65535
    return range(first, last + 1)
