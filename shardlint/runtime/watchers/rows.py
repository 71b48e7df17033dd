"""SHL704 and SHL607: data-parallel ranks that train on the same rows, or on shares that overlap.

Rows are compared by content. Healthy ranks share some by chance, so a violation needs whole batches
that are equal step after step, or an overlap in what was meant to be a partition.
"""

from __future__ import annotations

import sys
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import TYPE_CHECKING, Any

from shardlint.runtime.probes import digests, failures
from shardlint.runtime.probes.spying import Call, Spy
from shardlint.runtime.probes.steps import JaxStep, TorchStep
from shardlint.runtime.records import jobs
from shardlint.runtime.records.jobs import Member
from shardlint.runtime.records.journal import Record
from shardlint.runtime.records.observation import Observation, noted
from shardlint.runtime.records.plan import Place, Plan
from shardlint.runtime.watchers import replicas
from shardlint.runtime.watchers.base import Watcher

if TYPE_CHECKING:
    from shardlint.runtime.watch import Watch

_FED, _FED_JAX = "fed", "fed-jax"
_FEEDS_KEPT, _ROWS_READ = 64, 64
_TELLING_ROW = 16  # whole numbers; fewer may well be equal by chance
_FEWEST_SHARED = 3


@dataclass
class _Loader:
    """`whole` is the size of the data set under any subsets, if the loader draws each row once."""

    made: list[Place]
    share: int | None
    whole: int | None
    passes: int = 0
    last: dict[str, object] = field(default_factory=dict)


class Rows(Watcher):
    codes = ("SHL704", "SHL607")

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._loaders: weakref.WeakKeyDictionary[Any, _Loader] = weakref.WeakKeyDictionary()
        self._made: weakref.WeakKeyDictionary[Any, list[Place]] = weakref.WeakKeyDictionary()
        self._latest: _Loader | None = None
        self._feeds = 0

    def install(self) -> None:
        self.watch.patches.on_import("torch.utils.data.dataloader", self._join)
        self.watch.steps.before_backward.append(self._trained)
        self.watch.steps.before_step.append(self._stepping)

    def wants(self, name: str, source: bytes) -> bool:
        return False

    @property
    def _looking(self) -> bool:
        return self._feeds < _FEEDS_KEPT and self.watch.steps.early and self.watch.job.has_peers

    def _join(self, module: Any) -> None:
        def made(call: Call, _: object) -> None:
            self._made[call.args[0]] = list(failures.stack(self.watch.plan))

        wrap, iterator = self.watch.patches.wrap, module._BaseDataLoaderIter
        wrap(module.DataLoader, "__init__", Spy(after=made))
        wrap(module.DataLoader, "__iter__", Spy(after=self._iterating))
        wrap(iterator, "__next__", Spy(after=self._fetched, failed=self._exhausted))

    def _iterating(self, call: Call, iterator: Any) -> None:
        if self._looking:
            loader = call.args[0]
            if loader not in self._loaders:
                self._loaders[loader] = _Loader(self._made.get(loader, []), *_sizes(loader))
            self._loaders[iterator] = self._loaders[loader]
            self._loaders[loader].passes += 1

    def _fetched(self, call: Call, batch: object) -> None:
        if not self._looking or not sys.modules["torch"].is_grad_enabled():
            return
        if (loader := self._loaders.get(call.args[0])) and (
            tensors := [*digests.tensors_in(batch)]
        ):
            self._latest = loader
            loader.last = {
                "digest": digests.digest(*map(digests.content, tensors)),
                "rows": _rows(tensors),
                "shapes": [tuple(tensor.shape) for tensor in tensors],
                "fetched": list(failures.stack(self.watch.plan)),
            }

    def _exhausted(self, *_: object) -> None:
        self._latest = None

    def _trained(self) -> None:
        """A batch is training data if a backward pass follows it."""
        given, loader, self._latest = self.watch.inputs.take(), self._latest, None
        if self._looking and (given or loader):
            self._feeds += 1
            data = {"given": given and given._asdict(), "forward": self.watch.inputs.stack}
            self.watch.job.note(_FED, {**data, "loader": loader and vars(loader)})

    def _stepping(self, step: TorchStep | JaxStep) -> None:
        if isinstance(step, JaxStep) and self._looking:
            self._feeds += 1
            fed = {
                leaf.path: leaf.parts
                for leaf in digests.leaves_of(step)
                if leaf.spread and leaf.shape and leaf.kind != "u"  # random keys are unsigned
                if leaf.shape not in step.function.parameters
            }
            self.watch.job.note(_FED_JAX, {"fed": fed, "step": step.stack})

    @classmethod
    def conclude(
        cls, seen: list[Observation], records: Sequence[Record], plan: Plan
    ) -> Iterator[Observation]:
        for job, own in jobs.by_rank(records, _FED):
            feeds = _of_each_rank(own)
            pairs = [(feeds[a], feeds[b]) for a, b in _peers(job, records) if {a, b} <= {*feeds}]
            yield from _verdict([_same_batches(*pair) or _overlap(*pair) for pair in pairs], own)
        for _, own in jobs.by_rank(records, _FED_JAX):
            first, *others = _of_each_rank(own).values()
            yield from _verdict([_same_on_hosts(first, other) for other in others], own)


def _sizes(loader: Any) -> tuple[int | None, int | None]:
    data: Any = sys.modules["torch.utils.data"]
    once = (data.RandomSampler, data.SequentialSampler, data.SubsetRandomSampler)
    sampler, dataset = getattr(loader.batch_sampler, "sampler", loader.sampler), loader.dataset
    if not isinstance(sampler, (*once, data.DistributedSampler, list, range)):
        return None, None
    while isinstance(dataset, data.Subset):
        dataset = dataset.dataset
    if getattr(sampler, "replacement", False) or not hasattr(dataset, "__len__"):
        return None, None
    return len(sampler), len(dataset)


def _rows(tensors: list[Any]) -> list[str]:
    """A digest for each row, if rows hold enough to be told apart."""
    columns = [tensor for tensor in tensors if len(tensor) == len(tensors[0])]
    if not any(t.is_floating_point() or t.numel() >= _TELLING_ROW * len(t) for t in columns):
        return []
    rows = range(min(len(columns[0]), _ROWS_READ))
    return [digests.digest(*(digests.content(column[row]) for column in columns)) for row in rows]


def _of_each_rank(records: list[Record]) -> dict[int | None, list[Record]]:
    found: dict[int | None, list[Record]] = defaultdict(list)
    for record in sorted(records, key=lambda record: record.stamp.rank or 0):
        found[record.stamp.rank].append(record)
    return found


def _peers(job: list[Member], records: Sequence[Record]) -> list[tuple[int, int]]:
    """The pairs of ranks that should have different data. Those of one sharded model should not."""
    everyone = [member.rank for member in job]
    calls = [call for member in job for call in member.calls]
    groups = {tuple(call.members or everyone) for call in calls if call.source in ("ddp", "fsdp")}
    if not groups and all(call.operation != "transfer" for call in calls):
        own = [
            r for other, read in jobs.by_rank(records, replicas.TORCH) if other == job for r in read
        ]
        for series in replicas.moments(own, len(job)):
            equal = replicas.differing(series[0])
            whole = all(row[1] == replicas.PLAIN for row in series[0][0].data["rows"])
            if whole and equal and not any(equal.values()):
                groups.add(tuple(everyone))
    return sorted({pair for group in groups for pair in combinations(sorted(group), 2)})


def _verdict(found: list[Observation | None], own: list[Record]) -> Iterator[Observation]:
    if violation := next(filter(None, found), None):
        yield violation
    elif found and len(batches := _of_each_rank(own)[own[0].stamp.rank]) > 1:
        message = f"the ranks were not seen to share rows in {len(batches)} batches"
        yield Observation("SHL704", "held", message, stamp=own[0].stamp)


def _same_batches(one: list[Record], other: list[Record]) -> Observation | None:
    loaded = [[r.data["loader"] for r in side if r.data["loader"]] for side in (one, other)]
    given = [[r.data["given"] for r in side if r.data["given"]] for side in (one, other)]
    same_inputs = _repeated(*([feed["digest"] for feed in side] for side in given))
    trail = noted(one[0].data["forward"], "the model is given them here")
    if len(loaded[0]) > 1:
        count = _repeated(*([feed["last"]["digest"] for feed in side] for side in loaded))
        # Each rank may cut its own share out of a common batch. Adding noise to it does not count.
        shapes = {tuple(shape[:2]) for feed in loaded[0] for shape in feed["last"]["shapes"]}
        uncut = any(tuple(shape[:2]) in shapes for feed in given[0] for shape in feed["shapes"])
        count = count if same_inputs or uncut else 0
        trail = [*_loader_trail(loaded[0][0]), *trail]
    elif all(feed["drawn"] for feed in given[0]):
        count = 0
    else:
        count = same_inputs or _one_stream(*([feed["digest"] for feed in side] for side in given))
    return _same(one[0], other[0], count, "rank", trail) if count else None


def _same_on_hosts(one: list[Record], other: list[Record]) -> Observation | None:
    counts = []
    for path, parts in one[0].data["fed"].items():
        own, its = (
            [str([digest for _, digest in r.data["fed"].get(path, ())]) for r in side]
            for side in (one, other)
        )
        indices = {index for index, _ in parts} - {""}
        if indices.intersection(index for index, _ in other[0].data["fed"].get(path, ())):
            continue  # the two hold the same part of it, as the hosts of one sharded model do
        if len(set(own)) > 1:
            counts.append(_repeated(own, its))
    trail = noted(one[0].data["step"], "the step is given them here")
    return (
        _same(one[0], other[0], min(counts), "process", trail) if counts and all(counts) else None
    )


def _repeated(one: list[str], other: list[str]) -> int:
    """How many batches there are, if all are equal. One that never changes is a benchmark's."""
    count = min(len(one), len(other))
    return count if one[:count] == other[:count] and len(set(one[:count])) > 1 else 0


def _one_stream(one: list[str], other: list[str]) -> int:
    """How many batches two ranks share that began alike, though one has drawn more, to evaluate."""
    unique = all(len(set(side)) == len(side) for side in (one, other))
    shared = len(set(one) & set(other))
    return shared if unique and one[:1] == other[:1] and shared >= _FEWEST_SHARED else 0


def _same(
    one: Record, other: Record, count: int, noun: str, trail: list[tuple[Place, str]]
) -> Observation:
    pair = [one.stamp.rank, other.stamp.rank]
    message = f"{noun} {pair[0]} and {noun} {pair[1]} trained on the same rows in {count} batches"
    place, details = trail[0][0] if trail else None, {"ranks": pair, "batches": count}
    return Observation("SHL704", "violated", message, None, place, details, one.stamp, trail)


def _overlap(one: list[Record], other: list[Record]) -> Observation | None:
    sides = [[r.data["loader"] for r in side if r.data["loader"]] for side in (one, other)]
    if not all(sides) or not (loader := sides[0][0])["share"]:
        return None
    if 2 * (loader["share"] - 1) > loader["whole"]:
        return None  # each rank may go through all the rows, in an order of its own
    own, its = (
        [
            row
            for feed in side
            if (feed["made"], feed["passes"]) == (side[0]["made"], side[0]["passes"])
            for row in feed["last"]["rows"]
        ]
        for side in sides
    )
    shared = len(set(own) & set(its))
    padding = -loader["whole"] % loader["share"]
    unique = len(set(own)) == len(own) and len(set(its)) == len(its)
    if not unique or shared < _FEWEST_SHARED + min(padding, len(own)):
        return None
    pair, trail = [one[0].stamp.rank, other[0].stamp.rank], _loader_trail(loader)
    message = (
        f"ranks {pair[0]} and {pair[1]} each load {loader['share']} of {loader['whole']} rows, but "
        f"{shared} of their first {len(own)} are the same: they did not split one order"
    )
    place, details = trail[0][0] if trail else None, {"ranks": pair, "shared_rows": shared}
    return Observation("SHL607", "violated", message, None, place, details, one[0].stamp, trail)


def _loader_trail(loader: dict[str, Any]) -> list[tuple[Place, str]]:
    made = noted(loader["made"], "the loader is made here")
    return [*made, *noted(loader["last"]["fetched"], "its batches are taken here")]
