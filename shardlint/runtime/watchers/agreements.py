"""SHL607: a value that all ranks must share, and do not."""

from __future__ import annotations

import copy
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from shardlint.runtime.probes import failures
from shardlint.runtime.probes.failures import Failure
from shardlint.runtime.probes.membership import EVERYONE
from shardlint.runtime.probes.spying import Call, Spy
from shardlint.runtime.records import jobs
from shardlint.runtime.records.journal import Record
from shardlint.runtime.records.observation import Observation, noted
from shardlint.runtime.records.plan import Place, Plan
from shardlint.runtime.watchers.base import Watcher

if TYPE_CHECKING:
    from shardlint.runtime.watch import Watch

_KIND = "agreement"
_SEED, _PATH = "the sampler's seed plus epoch", "the checkpoint's path"
_VALUES_KEPT, _INDICES_KEPT = 32, 4096
_JAX_COMPARED = "passed to device_put is not the same on each process"


class Agreements(Watcher):
    codes = ("SHL607",)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._samplers: WeakKeyDictionary[Any, list[Place]] = WeakKeyDictionary()
        self._noted = 0

    def install(self) -> None:
        on_import = self.watch.patches.on_import
        on_import("torch.utils.data.distributed", self._join_sampler)
        on_import("torch.distributed.checkpoint", self._join_checkpoint)

    def wants(self, name: str, source: bytes) -> bool:
        return False

    def _join_sampler(self, module: Any) -> None:
        def made(call: Call, _: object) -> None:
            self._samplers[call.args[0]] = list(failures.stack(self.watch.plan))

        self.watch.patches.wrap(module.DistributedSampler, "__init__", Spy(after=made))
        self.watch.patches.wrap(module.DistributedSampler, "__iter__", Spy(after=self._sampling))

    def _sampling(self, call: Call, indices: Iterator[int]) -> None:
        sampler = call.args[0]
        if sampler.shuffle and sampler.num_replicas > 1:
            share = list(islice(copy.copy(indices), _INDICES_KEPT))
            self._note(_SEED, sampler.seed + sampler.epoch, self._samplers.get(sampler, []), share)

    def _join_checkpoint(self, module: Any) -> None:
        for name in ("save", "async_save"):
            self.watch.patches.wrap(module, name, Spy(before=self._saving))

    def _saving(self, call: Call) -> None:
        options = call.kwargs
        path = options.get("checkpoint_id") or getattr(options.get("storage_writer"), "path", None)
        if path and not options.get("no_dist") and options.get("process_group") is None:
            self._note(_PATH, os.fspath(path), [], [])

    def _note(self, what: str, value: object, made: list[Place], share: list[int]) -> None:
        if self.watch.job.has_peers and self._noted < _VALUES_KEPT:
            self._noted += 1
            used, clock = list(failures.stack(self.watch.plan)), self.watch.job.clock[EVERYONE]
            data = {"what": what, "value": value, "share": share, "clock": clock}
            self.watch.job.note(_KIND, {**data, "made": made, "used": used})

    def crashed(self, failure: Failure) -> None:
        if _JAX_COMPARED in failure.text:
            message = "the processes put different values into one global array"
            self.tell_crash(self.codes[0], failure, message)

    @classmethod
    def conclude(
        cls, seen: list[Observation], records: Sequence[Record], plan: Plan
    ) -> Iterator[Observation]:
        for _, own in jobs.by_rank(records, _KIND):
            # A rank may make more passes than another between two collectives, so take the first.
            uses: dict[str, dict[int, Record]] = defaultdict(dict)
            for record in own:
                key = str([record.data[name] for name in ("what", "clock", "made", "used")])
                uses[key].setdefault(record.stamp.rank or 0, record)
            judged = [_compared(use) for use in uses.values() if len(use) > 1]
            yield from {(one.outcome, one.place): one for one in reversed(judged)}.values()


def _compared(use: dict[int, Record]) -> Observation:
    first, *others = (use[rank] for rank in sorted(use))
    what, value = first.data["what"], first.data["value"]
    other = next((record for record in others if record.data["value"] != value), None)
    if other is None:
        return Observation("SHL607", "held", f"{what} was {value} on all ranks", stamp=first.stamp)
    values = {str(rank): use[rank].data["value"] for rank in sorted(use)}
    message = (
        f"{what} is {value} on rank {first.stamp.rank} "
        f"and {other.data['value']} on rank {other.stamp.rank}"
    )
    if share := first.data["share"]:
        shared = len(set(share) & set(other.data["share"]))
        message += f": {shared} of {len(share)} rows go to both, and others to no rank"
    trail = [*noted(first.data["made"], "it is made here"), *noted(first.data["used"], "used here")]
    place = trail[0][0] if trail else None
    return Observation(
        "SHL607", "violated", message, None, place, {"values": values}, other.stamp, trail
    )
