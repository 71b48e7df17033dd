"""SHL601: the collective that some ranks entered, and the ranks that never arrived."""

from __future__ import annotations

import atexit
import inspect
import os
import re
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from shardlint.runtime.probes import active, failures
from shardlint.runtime.probes.failures import Failure
from shardlint.runtime.probes.sites import Site
from shardlint.runtime.probes.spying import Call, Spy
from shardlint.runtime.probes.syntax import Syntax
from shardlint.runtime.records import jobs, ranks
from shardlint.runtime.records.jobs import (
    DDP_STEP,
    EVERYONE,
    End,
    Parting,
    Progress,
    Status,
    Step,
)
from shardlint.runtime.records.journal import Record
from shardlint.runtime.records.observation import Observation, Outcome
from shardlint.runtime.records.plan import Plan, Target
from shardlint.runtime.records.wording import counted, ranks_named
from shardlint.runtime.watchers.base import Watcher, targets_of

if TYPE_CHECKING:
    from shardlint.runtime.watch import Watch

_TORCH = (
    *("all_gather", "all_gather_into_tensor", "all_gather_object", "all_reduce", "all_to_all"),
    *("all_to_all_single", "barrier", "broadcast", "broadcast_object_list", "gather"),
    *("gather_object", "monitored_barrier", "reduce", "reduce_scatter", "reduce_scatter_tensor"),
    *("scatter", "scatter_object_list"),
)
_JAX = ("assert_equal", "broadcast_one_to_all", "process_allgather", "sync_global_devices")
_CUT_OFF = re.compile(r"by peer|Timed out waiting|[Gg]loo|NCCL|DistBackendError|DEADLINE_EXCEEDED")
_ROLES = ("guarded", "collective")


class _Inside(threading.local):
    depth = 0
    group: str | None = None


class Collectives(Watcher):
    codes = ("SHL601",)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._joined: tuple[int, Progress] | None = None
        self._inside = _Inside()
        self._cut_off = False

    def install(self) -> None:
        on_import = self.watch.patches.on_import
        on_import("torch.distributed", self._join_torch)
        on_import("torch.nn.parallel.distributed", self._join_ddp)
        on_import("jax.distributed", self._join_jax)
        on_import("jax.experimental.multihost_utils", self._join_multihost)

    def _join_torch(self, dist: Any) -> None:
        def started(call: Call, _: object) -> None:
            address = call.argument(1, "init_method") or "env://"
            self._start(f"torch {address} {os.environ.get('MASTER_PORT', '')}")

        def destroying(call: Call) -> None:
            if call.argument(0, "group") in (None, dist.group.WORLD):
                self._leave(sys.exc_info()[1])

        self.watch.patches.wrap(dist, "init_process_group", Spy(after=started))
        self.watch.patches.wrap(dist, "destroy_process_group", Spy(before=destroying))
        for name in filter(vars(dist).__contains__, _TORCH):
            parameters = list(inspect.signature(getattr(dist, name)).parameters)
            position = parameters.index("group") if "group" in parameters else len(parameters)
            self._follow(dist, name, partial(_members, dist, position))

    def _join_ddp(self, module: Any) -> None:
        # The gradients are reduced in C++ during backward(), so the forward pass stands for that.
        def forward(call: Call) -> None:
            model, torch = call.args[0], sys.modules["torch"]
            if self._progress and torch.is_grad_enabled() and model.require_backward_grad_sync:
                members = _members(torch.distributed, 0, Call((model.process_group,), {}))
                self._enter(f"ddp {members or EVERYONE}", DDP_STEP, "done", members)

        self.watch.patches.wrap(module.DistributedDataParallel, "forward", Spy(before=forward))

    def _join_jax(self, distributed: Any) -> None:
        def started(*_: object) -> None:
            # Each process may spell the coordinator's host in its own way.
            self._start(f"jax {ranks.jax_job().coordinator_address.rpartition(':')[2]}")
            # Ahead of JAX's own exit handler, which waits for the other processes.
            atexit.register(active.shielded, lambda: self._leave(getattr(sys, "last_value", None)))

        self.watch.patches.wrap(distributed, "initialize", Spy(after=started))
        leaving = Spy(before=lambda _: self._leave(sys.exc_info()[1]))
        self.watch.patches.wrap(distributed, "shutdown", leaving)

    def _join_multihost(self, module: Any) -> None:
        for name in _JAX:
            self._follow(module, name, lambda _: None)

    def _follow(self, module: Any, name: str, members_of: Any) -> None:
        inside, title = self._inside, f"{module.__name__}.{name}"

        def entering(call: Call) -> None:
            inside.depth += 1  # one collective may be built from others
            if inside.depth == 1 and self._progress and (members := members_of(call)) != []:
                inside.group = str(members or EVERYONE)
                self._enter(inside.group, title, "waiting", members)

        def returning(status: Status, *_: object) -> None:
            inside.depth -= 1
            if not inside.depth and inside.group and (progress := self._progress):
                progress.steps[inside.group] = progress.steps[inside.group]._replace(status=status)
                inside.group = None
                self._save(progress)

        def failed(_: Call, error: BaseException) -> None:
            returning("failed" if isinstance(error, Exception) else "waiting")

        spy = Spy(before=entering, after=partial(returning, "done"), failed=failed)
        self.watch.patches.wrap(module, name, spy)

    @property
    def _progress(self) -> Progress | None:
        """None in a forked child too, which is no rank."""
        return self._joined[1] if self._joined and self._joined[0] == os.getpid() else None

    def _start(self, meeting: str) -> None:
        progress = Progress(meeting, time.time(), ranks.rank() or 0, ranks.world_size() or 1)
        self._joined, self._cut_off = (os.getpid(), progress), False
        self._save(progress)

    def _enter(self, group: str, name: str, status: Status, members: list[int] | None) -> None:
        if progress := self._progress:
            number = progress.steps[group].number + 1 if group in progress.steps else 1
            place = next(failures.stack(self.watch.plan), None)
            progress.steps[group] = Step(number, name, place, status, members)
            self._save(progress)

    def _leave(self, error: BaseException | None) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self._end("left")
        else:
            self._cut_off |= bool(_CUT_OFF.search(f"{type(error).__name__}: {error}"))
            self._end("crashed")

    def _end(self, end: End) -> None:
        if progress := self._progress:
            progress.end = "stranded" if self._cut_off else end
            self._save(progress)
            self.watch.journal.release(str(progress.joined))
            self._joined = None

    def _save(self, progress: Progress) -> None:
        self.watch.journal.overwrite(str(progress.joined), jobs.KIND, vars(progress))

    def crashed(self, failure: Failure) -> None:
        self._cut_off |= bool(_CUT_OFF.search(failure.text))

    def settle(self, *, crashed: bool, exiting: bool) -> None:
        self._end("crashed" if crashed else "left")

    def sites(self, syntax: Syntax) -> Iterator[Site]:
        for target in self.targets:
            for role, span in zip(_ROLES, (target.primary, target.last), strict=True):
                if node := syntax.at(span):
                    yield Site.of(target, role, syntax, node)

    def reached(self, site: Site, values: tuple[object, ...]) -> None:
        if progress := self._progress:
            progress.visits[site.key] = progress.visits.get(site.key, 0) + 1
            self._save(progress)
        elif site.key.endswith(_ROLES[0]) and self.watch.is_new(site):
            self.tell(site, "undecided", "the line ran outside any process group")

    @classmethod
    def conclude(
        cls, seen: list[Observation], records: Sequence[Record], plan: Plan
    ) -> Iterator[Observation]:
        yield from seen
        for job in jobs.jobs(records):
            partings = sorted(jobs.partings(job), key=lambda parting: not parting.fatal)
            explained = False
            for target in targets_of(plan, cls.codes):
                for judged in _judged(target, job, partings):
                    explained |= judged.outcome == "violated"
                    yield judged
            if not explained:
                yield from (_told(p, cls.codes[0], None) for p in partings if p.proven)


def _members(dist: Any, position: int, call: Call) -> list[int] | None:
    """The ranks of a call's group: None for all, and empty if this rank is not one of them."""
    group = call.argument(position, "group")
    if group is None or group is dist.group.WORLD:
        return None
    return [] if isinstance(group, int) else list(dist.get_process_group_ranks(group))


def _judged(target: Target, job: list[Progress], partings: list[Parting]) -> Iterator[Observation]:
    guarded, collective = (
        [state.visits.get(f"{target.key} {role}", 0) for state in job] for role in _ROLES
    )
    if not any(guarded):
        return
    if partings and (len(set(guarded)) > 1 or len(set(collective)) > 1):
        yield from (_told(parting, target.code, target.key) for parting in partings)
        return
    ran = ranks_named(state.rank for state, visits in zip(job, guarded, strict=True) if visits)
    complete = len(job) == job[0].size and all(state.end == "left" for state in job)
    outcome: Outcome = "held" if complete else "undecided"
    fate = "every collective was matched" if complete else "the job was not seen to finish"
    message = f"ran on {ran} of {counted(job[0].size, 'rank')}, and {fate}"
    yield Observation(target.code, outcome, message, target.key, None, {}, job[0].stamp)


def _told(parting: Parting, code: str, key: str | None) -> Observation:
    step = parting.step
    arrived, absent = ([state.rank for state in side] for side in (parting.arrived, parting.absent))
    fate = "never arrived" if parting.fatal else "had not arrived when the run ended"
    message = f"{ranks_named(arrived)} entered {step.name}, and {ranks_named(absent)} {fate}"
    details = {"collective": step.name, "arrived": arrived, "missing": absent}
    outcome: Outcome = "violated" if parting.fatal else "undecided"
    return Observation(code, outcome, message, key, step.place, details, parting.arrived[0].stamp)
