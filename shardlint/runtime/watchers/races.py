"""SHL605: ranks that touch one path with nothing to order them.

Who wins a race in one run is luck, so timing plays no part. Two accesses race if both ranks had
made the same number of collectives with each other: then none lies between the two.
"""

from __future__ import annotations

import ast
import builtins
import io
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import combinations, product
from pathlib import PurePath
from types import FrameType
from typing import TYPE_CHECKING, Any

from shardlint.runtime.probes import failures
from shardlint.runtime.probes.failures import Failure
from shardlint.runtime.probes.membership import EVERYONE, is_own, module_of
from shardlint.runtime.probes.spying import Call, Spy
from shardlint.runtime.probes.syntax import Syntax
from shardlint.runtime.records import jobs, ranks
from shardlint.runtime.records.journal import Record, Stamp
from shardlint.runtime.records.observation import Observation, noted
from shardlint.runtime.records.plan import Place, Plan
from shardlint.runtime.watchers.base import Watcher

if TYPE_CHECKING:
    from shardlint.runtime.watch import Watch

_KIND = "access"
_ACCESSES_KEPT = 1000  # of each deed, in one process
_READ, _WRITE, _APPEND, _CHECK, _LOCK = "reads", "writes", "appends to", "checks", "locks"
_MAKE, _ENSURE, _REMOVE, _MOVE = "creates", "ensures", "removes", "moves a file to"
_FAILED = "failed on"
# Each function with what it does, and the position and name of its path.
_FUNCTIONS = {
    "os": [
        *((name, _REMOVE, 0, "path") for name in ("remove", "unlink", "rmdir")),
        *((name, _MOVE, 1, "dst") for name in ("rename", "replace")),
    ],
    "os.path": [(name, _CHECK, 0, "path") for name in ("exists", "isdir", "isfile")],
    "shutil": [("rmtree", _REMOVE, 0, "path")],
    "torch": [("save", _WRITE, 1, "f")],
    "safetensors.torch": [
        ("save_file", _WRITE, 1, "filename"),
        ("load_file", _READ, 0, "filename"),
    ],
}
# These touch the path that they are told to. Other libraries have caches and locks of their own.
_OBEDIENT = frozenset(
    {"numpy", "pandas", "PIL", "matplotlib", "torch", "safetensors", "joblib", "omegaconf", "etils"}
    | {"torchvision", "scipy", "flax", "equinox", *sys.stdlib_module_names}
)
_SAVERS = frozenset({"save_pretrained", "to_json_file"})
_UNSEEN = ("importlib", "linecache", "tempfile", "torch.distributed", "torch._", "torch.utils")


@dataclass(frozen=True)
class _Access:
    """`stack` is empty for what a library did of its own accord."""

    deed: str
    path: str
    stack: list[Place]
    clock: dict[str, int]
    local_rank: int | None
    stamp: Stamp

    @classmethod
    def of(cls, record: Record) -> _Access:
        deed, path, stack, clock, local_rank = record.data["access"]
        return cls(deed, path, [Place(*at) for at in stack], clock, local_rank, record.stamp)

    def races(self, other: _Access) -> bool:
        pair = {str(self.stamp.rank), str(other.stamp.rank)}
        shared = (k for k in {*self.clock, *other.clock} if k == EVERYONE or pair <= {*k.split()})
        return len(pair) > 1 and all(self.clock.get(k) == other.clock.get(k) for k in shared)


class Races(Watcher):
    codes = ("SHL605",)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._pid = 0
        self._counts: Counter[str] = Counter()

    def install(self) -> None:
        self._pid = 0
        self.watch.job.on_join.append(self._follow)
        if self.watch.job.expects_peers:
            self._follow()

    def wants(self, name: str, source: bytes) -> bool:
        return False

    def _follow(self) -> None:
        wrapped, self._pid = self._pid, os.getpid()
        if wrapped:
            return
        patches = self.watch.patches
        for owner in (builtins, io):
            patches.wrap(owner, "open", Spy(before=self._opening))
        patches.wrap(os, "mkdir", Spy(after=partial(self._made, True), failed=self._not_made))
        for module in _FUNCTIONS:
            patches.on_import(module, partial(self._join, _FUNCTIONS[module]))
        patches.on_import("pathlib", self._join_pathlib)
        patches.on_import("fcntl", self._join_locks)

    def _join(self, functions: list[tuple[str, str, int, str]], module: Any) -> None:
        for name, deed, position, keyword in functions:
            spy = Spy(before=partial(self._calling, deed, position, keyword))
            self.watch.patches.wrap(module, name, spy)

    def _join_pathlib(self, pathlib: Any) -> None:
        checks = [(name, _CHECK, 0, "self") for name in ("exists", "is_dir", "is_file")]
        self._join(checks, pathlib.Path)

    def _join_locks(self, fcntl: Any) -> None:
        for name in ("flock", "lockf"):
            self.watch.patches.wrap(fcntl, name, Spy(before=lambda _: self._note(_LOCK, os.sep)))

    def _calling(self, deed: str, position: int, name: str, call: Call) -> None:
        if call.kwargs.get("dir_fd") is None:
            self._note(deed, call.argument(position, name))

    def _opening(self, call: Call) -> None:
        mode = set(call.argument(1, "mode") or "r")
        deed = _WRITE if "w" in mode else _APPEND if mode & {"a", "+", "x"} else _READ
        self._note(deed, call.argument(0, "file"))

    def _made(self, created: bool, call: Call, _: object) -> None:
        self._note(_MAKE if created else _ENSURE, call.argument(0, "path"))

    def _not_made(self, call: Call, error: BaseException) -> None:
        self._made(False, call, error)

    def _note(self, deed: str, path: object) -> None:
        if self._pid != os.getpid() or self._counts[deed] >= _ACCESSES_KEPT:
            return
        if not isinstance(path, str | PurePath) or str(path).startswith(("/dev/", "/proc/")):
            return
        stack, between = _caller(self.watch.plan, deed)
        if deed == _MAKE and any(frame.f_locals.get("exist_ok") for frame in between):
            self._record(_ENSURE, path, stack)
        if stack or deed in (_MAKE, _ENSURE, _LOCK):
            self._record(deed, path, stack)

    def _record(self, deed: str, path: str | PurePath, stack: list[Place]) -> None:
        absolute, clock = os.path.abspath(path), self.watch.job.clock
        if self.watch.is_new(_KIND, deed, absolute, sum(clock.values())):
            self._counts[deed] += 1
            access = deed, absolute, stack, dict(clock), ranks.local_rank()
            self.watch.job.note(_KIND, {"access": access})

    def crashed(self, failure: Failure) -> None:
        if isinstance(error := failure.error, FileExistsError | FileNotFoundError):
            if self._pid and isinstance(error.filename, str | PurePath):
                self._record(_FAILED, error.filename, list(failure.places))

    @classmethod
    def conclude(
        cls, seen: list[Observation], records: Sequence[Record], plan: Plan
    ) -> Iterator[Observation]:
        for job, own in jobs.by_rank(records, _KIND):
            accesses = _Accesses([_Access.of(record) for record in own], len(job), plan)
            told: dict[str, Observation] = {}
            for one, other in accesses.racing():
                told.setdefault(one.path, _race(one, other, plan))
            yield from {one.place: one for one in reversed(told.values())}.values()
            if not told:
                message = "no two ranks touched one path between the same collectives"
                yield Observation(cls.codes[0], "held", message, stamp=own[0].stamp)


class _Accesses:
    def __init__(self, accesses: list[_Access], size: int, plan: Plan) -> None:
        self._size, self._plan = size, plan
        self._at: dict[str, list[_Access]] = defaultdict(list)
        self._under: dict[str, list[_Access]] = defaultdict(list)
        locked = [(a.stamp.rank, a.clock) for a in accesses if a.deed == _LOCK]
        for access in accesses:
            if (access.stamp.rank, access.clock) not in locked:
                self._at[access.path].append(access)
                for folder in PurePath(access.path).parents:
                    self._under[str(folder)].append(access)

    def racing(self) -> Iterator[tuple[_Access, _Access]]:
        """Pairs of a change and another rank's access that it may upset."""
        for path, here in self._at.items():
            writes = [access for access in here if access.deed == _WRITE]
            if not self._one_for_each_host(writes):
                yield from (pair for pair in combinations(writes, 2) if pair[0].races(pair[1]))
            changes = [a for a in here if a.stack and a.deed in (_WRITE, _MAKE, _REMOVE, _MOVE)]
            for change, other in product(changes, [*here, *self._under.get(path, ())]):
                if other.stack and change.races(other) and self._upsets(change, other):
                    yield change, other

    def _one_for_each_host(self, writes: list[_Access]) -> bool:
        """Then the path is meant to be on each host's own disk."""
        writers = {access.stamp.rank for access in writes}
        return len(writers) < self._size and len({access.local_rank for access in writes}) == 1

    def _upsets(self, change: _Access, other: _Access) -> bool:
        if other.deed == _FAILED:
            return True
        if other.deed == _CHECK:
            return other.path == change.path and self._checks_then_acts(change, other)
        if change.deed == _REMOVE:
            return other.deed != _REMOVE
        # A rank that looks first may be polling, and one that makes the path itself has it.
        own = [
            access.deed
            for access in (*self._at[change.path], *self._under.get(change.path, ()))
            if access.stamp.rank == other.stamp.rank and access.stamp.time <= other.stamp.time
        ]
        if {_MAKE, _ENSURE, _MOVE} & {*own} or self._polled(change, other):
            return False
        return other.deed == _READ or (change.deed == _MAKE and other.deed in (_WRITE, _APPEND))

    def _polled(self, change: _Access, other: _Access) -> bool:
        """Whether the other rank had looked for anything that the changing one made meanwhile."""
        return any(
            check.deed == _CHECK
            and (check.stamp.rank, check.clock) == (other.stamp.rank, other.clock)
            and check.stamp.time <= other.stamp.time
            and (check.path == change.path or _in_loop_test(self._plan, check))
            for here in self._at.values()
            for check in here
        )

    def _checks_then_acts(self, change: _Access, check: _Access) -> bool:
        """Whether the checking rank would have made the same change, had it come first."""
        tolerant = any(
            (access.deed, access.stack) == (_ENSURE, change.stack)
            for access in self._at[change.path]
        )
        if tolerant or change.deed == _MOVE or change.stack[1:] != check.stack[1:]:
            return False
        return any(
            node.lineno == check.stack[0].row
            and not any(isinstance(n, ast.BoolOp | ast.Compare) for n in ast.walk(node.test))
            and any(
                isinstance(inner, ast.Expr | ast.With | ast.Assign)
                and inner.lineno == change.stack[0].row
                for inner in (*node.body, *node.orelse)
            )
            for node in _nodes(self._plan, check.stack[0], ast.If)
        )


def _in_loop_test(plan: Plan, check: _Access) -> bool:
    return any(
        loop.lineno <= place.row <= (loop.end_lineno or 0)
        for place in check.stack[:1]
        for loop in _nodes(plan, place, ast.While)
    )


def _nodes(plan: Plan, place: Place, kind: type[Any]) -> list[Any]:
    path = plan.path_of(place.filename)
    with suppress(OSError, SyntaxError, ValueError), open(path, "rb") as file:
        return list(Syntax(place.filename, file.read(), path).find(kind))
    return []  # the parts may be merged on a machine that lacks the code


def _caller(plan: Plan, deed: str) -> tuple[list[Place], list[FrameType]]:
    """The project's running lines if the deed is its own, and the frames between them and here."""
    between: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    obeyed = True
    while frame and not plan.name_of(frame.f_code.co_filename):
        if not is_own(frame):
            between.append(frame)
            module = module_of(frame)
            obeyed &= module.partition(".")[0] in _OBEDIENT and not module.startswith(_UNSEEN)
            if deed == _CHECK or not (obeyed or deed == _WRITE):
                return [], between
        frame = frame.f_back
    is_own_deed = frame and (obeyed or between[-1].f_code.co_name in _SAVERS)
    return list(failures.stack(plan, frame)) if is_own_deed else [], between


def _race(one: _Access, other: _Access, plan: Plan) -> Observation:
    def told(access: _Access) -> str:
        inside = access.path.startswith(os.path.join(plan.base, ""))
        path = os.path.relpath(access.path, plan.base) if inside else access.path
        deed = _MAKE if access.deed == _ENSURE else access.deed
        return f"rank {access.stamp.rank} {deed} {path}"

    if one.deed == other.deed and (one.stamp.rank or 0) > (other.stamp.rank or 0):
        one, other = other, one
    message = f"{told(one)} and {told(other)}, with no collective in between"
    trail = [*noted(one.stack, told(one)), *noted(other.stack, told(other))]
    details = {"path": one.path, "ranks": [one.stamp.rank, other.stamp.rank]}
    return Observation("SHL605", "violated", message, None, one.stack[0], details, one.stamp, trail)
