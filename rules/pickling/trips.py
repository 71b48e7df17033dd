"""One round trip: the hook runs on an original, and a copy is rebuilt from what it gives."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from shardlint.analysis.conditions import Cond
from shardlint.analysis.contexts import Site
from shardlint.analysis.events import Raised, Refused, Skipped
from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    REST,
    Arg,
    Class,
    Either,
    Function,
    Instance,
    Made,
    Map,
    Member,
    Sampled,
    Seq,
    Value,
    possible,
)
from shardlint.libraries.python import pickle
from shardlint.libraries.python.functions import PARTIAL

from .experiments import Trace, experiment
from .originals import Original, Shard, is_uncaught

Path = tuple[str | int, ...]
ARGUMENTS, STATE = 1, 2  # the parts of what `__reduce__` returns, after the callable
_DEEPEST = 5


class Carried(NamedTuple):
    """`path` leads to it in what is pickled. `written` is where the hook reads it by name."""

    shard: Shard
    path: Path
    holder: Value
    written: Site | None

    @property
    def attribute(self) -> str:
        return self.shard.attribute


class Failure(NamedTuple):
    """Where the copy surely raises, and `when`. `refused` is there for a call that does not fit."""

    site: Site
    when: Cond
    error: str
    refused: Refused | None = None


@dataclass
class Trip:
    """`carried` has each shard attribute once, where it lies least deep in `sent`."""

    run: Run
    original: Original
    hook: Function
    trace: Trace
    sent: Value
    carried: list[Carried]
    restoring: int  # the time at which the copy began
    copy: Instance | None
    attributes: dict[str, Value]  # of the copy

    @property
    def cls(self) -> Class:
        return self.original.instance.cls

    @property
    def is_own(self) -> bool:
        return self.hook.frame is self.cls

    @property
    def is_reduced(self) -> bool:
        return self.hook.name in pickle.REDUCERS

    @property
    def is_cut_short(self) -> bool:
        """Whether the hook called something that the run did not enter."""
        skipped = (event for event in self.trace.events if isinstance(event, Skipped))
        return any(event.context.time <= self.restoring for event in skipped)

    @cached_property
    def failures(self) -> list[Failure]:
        """Not at the checks that the original might have failed too, which it has passed."""
        passed = {event.site for event in self.original.making.events if isinstance(event, Raised)}
        found = []
        for event in self.trace.events:
            if event.context.time <= self.restoring or event.site in passed:
                continue
            if isinstance(event, Refused) and not event.context.handles("TypeError", "Exception"):
                given = (arg.value for arg in event.arguments.values())
                when = self.run.logic.false
                for value in given:
                    for entry in self.carried:
                        when |= self.where(value, entry.shard.holds)
                found.append(
                    Failure(event.site, self.trace.surely(event.context, when), "TypeError", event)
                )
            elif isinstance(event, Raised) and is_uncaught(event, self.trace):
                found.append(Failure(event.site, self.trace.surely(event.context), event.error))
        return [failure for failure in found if failure.when]

    def where(self, value: Value, holds: Callable[[Value], bool]) -> Cond:
        found = self.run.logic.false
        for cond, option in self.run.options(value):
            found |= cond if holds(option) else found
        return found

    def keeps(self, shard: Shard) -> bool:
        """Whether the copy, in a job of several ranks, ends up with the original's value."""
        if self.copy is None:
            return False
        value = self.attributes.get(shard.attribute)
        several = self.run.where(lambda world: world.devices > 1)
        kept = value and self.trace.surely(self.trace.start, self.where(value, shard.holds))
        return bool(kept and kept & several)

    def without(self, shards: Sequence[Shard]) -> Trip:
        """Again, with some shard state out of every dictionary, and unknown in every tuple."""
        omission = _Omission(lambda _, value: any(shard.is_in(value) for shard in shards), False)
        return round_trip(self.run, self.original, self.hook, omission)

    def dropping(self, entries: Sequence[Carried]) -> Trip:
        """Again, as it would be if the hook left just these out."""
        paths = {entry.path for entry in entries}
        omission = _Omission(lambda path, _: path in paths, True)
        return round_trip(self.run, self.original, self.hook, omission)


class _Omission(NamedTuple):
    takes: Callable[[Path, Value], bool]
    shortens: bool


def round_trip(
    run: Run, original: Original, hook: Function, omission: _Omission | None = None
) -> Trip:
    cls, site = original.instance.cls, hook.site
    sent: Value = run.unknown(site)
    copy, attributes, found, restoring = None, {}, [], run.clock
    with experiment(run, cls, original.context) as trace:
        sent = pickle.reduced(run, original.instance, site)
        sent = _omitted(run, sent, omission) if omission else sent
        found = sorted(_parts(run, sent, ()), key=lambda part: len(part[0]))
        restoring = run.clock
        run.clock += 1
        made = [v for v in possible(pickle.rebuilt(run, sent, site)) if isinstance(v, Instance)]
        if len(made) == 1:
            copy, attributes = made[0], run.entries(made[0])
    carried = []
    for shard in original.shards if trace.finished else ():
        reads = (
            Site(seen.frame.path, seen.node)
            for seen in trace.seen
            if isinstance(seen.node, ast.Attribute) and seen.context.time <= restoring
            if shard.is_in(seen.value)
        )
        places = ((path, holder) for path, holder, value in found if shard.holds(value))
        if place := next(places, None):
            carried.append(Carried(shard, *place, next(reads, None)))
    return Trip(run, original, hook, trace, sent, carried, restoring, copy, attributes)


def _parts(run: Run, whole: Value, path: Path) -> Iterator[tuple[Path, Value, Value]]:
    """Each sampled number inside a value, with what holds it."""
    for holder in possible(whole) if len(path) < _DEEPEST else ():
        for key, value in _contents(run, holder).items():
            yield from (
                ((*path, key), holder, v) for v in possible(value) if isinstance(v, Sampled)
            )
            yield from _parts(run, value, (*path, key))


def _contents(run: Run, holder: Value) -> dict[str | int, Value]:
    match holder:
        case Seq(items=items):
            return dict(enumerate((*items.placed, *filter(None, [items.rest]))))
        case Map():
            return run.entries(holder)
        case Made(call=call) if holder.name == PARTIAL:
            keys: list[str | int] = [*range(len(call.args)), *call.keywords]
            return dict(zip(keys, call.values, strict=True))
    return {}


def _omitted(run: Run, value: Value, omission: _Omission, path: Path = ()) -> Value:
    if isinstance(value, Either):
        return run.either((cond, _omitted(run, o, omission, path)) for cond, o in value.options)
    parts = _contents(run, value) if len(path) < _DEEPEST else {}
    kept: dict[str | int, Value] = {}
    for key, part in parts.items():
        if not omission.takes((*path, key), part):
            kept[key] = _omitted(run, part, omission, (*path, key))
        elif not (omission.shortens or isinstance(value, Map) or isinstance(key, str)):
            kept[key] = Member(run.clock)  # unknown, and no convention takes it for a rank
    if kept == parts:
        return value
    match value:
        case Seq(items=items):
            placed = tuple(part for key, part in kept.items() if key != len(items.placed))
            return replace(value, cells={REST: items._replace(placed=placed)})
        case Made(call=call):
            given = {key: Arg(part, call.site) for key, part in kept.items()}
            args = tuple(arg for key, arg in given.items() if isinstance(key, int))
            keywords = {key: arg for key, arg in given.items() if isinstance(key, str)}
            return replace(value, call=replace(call, args=args, keywords=keywords))
    return run.map(kept)


def from_another_rank(trip: Trip) -> Trip:
    """Again, with each rank loading what another one has pickled."""
    run, instance = trip.run, trip.original.instance
    ranks = ([i for i, _ in run.worlds.within(mask)] for mask in run.worlds.masks.values())
    order = [index for indexes in ranks for index in reversed(indexes)]

    def swapped(value: Value) -> Value:
        if isinstance(value, Sampled):
            return replace(value, samples=tuple(value.samples[index] for index in order))
        if isinstance(value, Either):
            return Either(tuple((cond, swapped(option)) for cond, option in value.options))
        return value

    other = replace(instance, cells={key: swapped(cell) for key, cell in instance.cells.items()})
    return round_trip(run, replace(trip.original, instance=other), trip.hook)
