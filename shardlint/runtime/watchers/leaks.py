"""SHL502: the segments that are left at exit."""

from __future__ import annotations

import atexit
import gc
import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from shardlint.runtime.probes import active, failures
from shardlint.runtime.probes.spying import Call, Spy
from shardlint.runtime.records.journal import Record
from shardlint.runtime.records.observation import Observation, Outcome
from shardlint.runtime.records.plan import Place, Plan
from shardlint.runtime.records.rehearsal import PULSE
from shardlint.runtime.watchers.base import Watcher, targets_of

if TYPE_CHECKING:
    from shardlint.runtime.watch import Watch

CREATED, UNLINKED, _PENDING = "segment-created", "segment-unlinked", "segment-pending"
_SEGMENTS = "/dev/shm"


class Leaks(Watcher):
    codes = ("SHL502",)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._created: dict[str, tuple[int, weakref.ref[object]]] = {}
        self._has_exit_handlers = False

    def install(self) -> None:
        self.watch.patches.on_import("multiprocessing.shared_memory", self._join)
        self.watch.patches.wrap(atexit, "register", Spy(before=self._registering))

    def _join(self, module: Any) -> None:
        self.watch.patches.wrap(module.SharedMemory, "__init__", Spy(after=self._opened))
        self.watch.patches.wrap(module.SharedMemory, "unlink", Spy(before=self._unlinking))

    def wants(self, name: str, source: bytes) -> bool:
        return False

    def _opened(self, call: Call, _: object) -> None:
        if call.argument(2, "create"):
            handle = call.args[0]
            self._created[handle.name] = os.getpid(), weakref.ref(handle)
            places = list(failures.stack(self.watch.plan))
            data = {"name": handle.name, "size": handle.size, "places": places}
            self.watch.journal.append(CREATED, data)

    def _unlinking(self, call: Call) -> None:
        self._unlinked(call.args[0].name)

    def _unlinked(self, name: str) -> None:
        self._created.pop(name, None)
        self.watch.journal.append(UNLINKED, {"name": name})

    def _registering(self, call: Call) -> None:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__package__") == active.__package__:
            frame = frame.f_back
        if self.watch.plan.name_of(frame.f_code.co_filename):
            self._has_exit_handlers = True

    def settle(self, *, crashed: bool, exiting: bool) -> None:
        own = {name: ref for name, (pid, ref) in self._created.items() if pid == os.getpid()}
        if own and not exiting:
            gc.collect()
        for name, handle in own.items():
            # The resource tracker waits for this process, so something else has removed it.
            if os.path.isdir(_SEGMENTS) and not os.path.exists(os.path.join(_SEGMENTS, name)):
                self._unlinked(name)
            else:
                pending = not exiting and (self._has_exit_handlers or handle() is not None)
                self.watch.journal.append(_PENDING, {"name": name, "pending": pending})

    @classmethod
    def conclude(
        cls, seen: list[Observation], records: Sequence[Record], plan: Plan
    ) -> Iterator[Observation]:
        live: dict[tuple[str, str], Record] = {}
        pending: dict[tuple[str, str], bool] = {}
        for record in records:
            key = record.stamp.host, record.data.get("name", "")
            if record.kind == CREATED:
                live[key] = record
            elif record.kind == UNLINKED and key in live:
                yield from cls._judged(live.pop(key), "held", "was unlinked", plan, listed=True)
            elif record.kind == _PENDING:
                # Only a process that is still running has exit handlers to come.
                pending[key] = record.data["pending"] and _is_running(record)
        # A rank that the preflight stopped never came to its clean-up.
        for key, record in () if _was_cut_short(records) else live.items():
            fate = "was never unlinked"
            yield from cls._judged(record, "violated", fate, plan, listed=pending.get(key, False))

    @classmethod
    def _judged(
        cls, record: Record, outcome: Outcome, fate: str, plan: Plan, *, listed: bool
    ) -> Iterator[Observation]:
        """With `listed`, a segment that no finding is about is passed over."""
        name, size = record.data["name"], record.data["size"]
        places = [Place(*place) for place in record.data["places"]]
        keys: list[str | None] = [
            target.key
            for target in targets_of(plan, cls.codes)
            if any(map(target.primary.holds, places))
        ]
        message = f"segment {name} of {size} bytes {fate}"
        details = {"segment": name, "segment_bytes": size}
        for key in keys or ([None] if places and not listed else []):
            yield Observation(cls.codes[0], outcome, message, key, places[0], details, record.stamp)


def _was_cut_short(records: Sequence[Record]) -> bool:
    pulses = [record.data for record in records if record.kind == PULSE]
    return not all(pulse["over"] for pulse in pulses)


def _is_running(record: Record) -> bool:
    return (record.stamp.host, record.stamp.pid) == (os.uname().nodename, os.getpid())
