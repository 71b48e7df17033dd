"""The batches and fixed sizes that reach a split."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import calls, evidence, guards, launches, quotients, splits
from shardlint.backward.refs import Call, Fact, Ref, Step
from shardlint.backward.splits import Split
from shardlint.backward.values import (
    Array,
    Const,
    Count,
    Seq,
    Unknown,
    library_of,
)

USUAL_COUNTS = (1, 2, 4, 8)
_HOST_COUNTS = frozenset({"process_count", "host_count"})
_DATA_SET = 10_000
_RESIZES = re.compile(
    r"(?i)pad|concat|repeat|tile|stack|gather|sample|init|create|split|shard|batch"
)


class FixedSize(NamedTuple):
    """`fails_on` holds the device counts, of those that can occur, that do not divide it."""

    size: int
    sites: tuple[Ref, ...]
    fact: Fact
    split: Split
    fails_on: tuple[int, ...]
    used_as: Ref  # the expression that gives the batch its rows

    @property
    def trail(self) -> list[Step]:
        how = "split over the devices" if self.split.strict else "the remainder is lost here"
        return [*self.fact.trail, Step(self.split.site, how)]


def batches(data: Ref, depth: int = 3) -> Iterator[Fact]:
    """The arrays in a pytree. What an opaque call makes of a batch has as many rows as it had."""
    for fact in data.part("leaf").facts:
        if isinstance(fact.value, Array) and fact.value.dims:
            yield fact
        elif isinstance(fact.value, Unknown) and fact.value.at and depth:
            yield from fact.then(_behind(fact.value.at, depth - 1))


def _behind(at: Ref, depth: int) -> Iterator[Fact]:
    """The batch that an unknown value is a field of, or was made from."""
    match at.node if not at.via else None:
        case cst.Attribute(value=whole) if at.name != "T":
            yield from batches(at.at(whole), depth)
        case cst.Subscript(value=whole) if at.name:
            yield from batches(at.at(whole), depth)
        case cst.Call() if _keeps_rows(at) and (first := calls.arguments(at).arg(0, "text")):
            for fact in first.facts:
                value = fact.value
                if isinstance(value, Seq) and value.length and value.kind == "list":
                    yield fact.of(Array("", (value.length,)))
                elif isinstance(value, Array) and value.kind != "keys":
                    yield fact


def _keeps_rows(site: Ref) -> bool:
    """Whether a call is of something unseen, such as a tokenizer, not named for resizing."""
    if _RESIZES.search(site.name):
        return False
    base = calls.receiver(site)
    is_on_array = base and any(isinstance(v, Array) or library_of(v) for v in base.values)
    is_unseen = all(isinstance(target.callee.value, Unknown) for target in calls.targets(site))
    return is_unseen and not is_on_array


def fixed_sizes(origin: Ref, *, divisions: bool = False) -> Iterator[FixedSize]:
    """Each size fixed in the source that reaches a split and does not always divide."""
    for split in splits.from_origin(origin, divisions=divisions):
        is_handled = guards.is_caught(split.site, "TypeError", "ValueError")
        for rows, fact in () if is_handled or _is_chosen_by_shape(split) else _sizes_at(split):
            size = fact.value
            if not (isinstance(size, Const) and type(size.value) is int and size.sites):
                continue
            if size.value > 0 and (
                split.strict or not split.of_size or _is_batch_like(fact, split)
            ):
                samples = zip(origin.session.counts, split.parts.samples, strict=True)
                uneven = [n for n, parts in samples if parts and size.value % parts]
                if uneven and _is_compared(size, split):
                    uneven = [n for n in uneven if n < size.value]
                if failing := tuple(n for n in uneven if can_run_on(n, fact, split.site)):
                    yield FixedSize(size.value, size.sites, fact, split, failing, rows)


def _is_chosen_by_shape(split: Split) -> bool:
    """Whether a test of the array's shape picks the sharding, and may spare this array."""
    tests = (guard.test for guard in split.fact.guards if guards.truth(guard.test) is None)
    return any(re.search("shape|ndim", syntax.code(test.node)) for test in tests)


def _is_compared(size: Const, split: Split) -> bool:
    """Whether the function asks if there are more devices than rows."""
    frame = split.site.frame
    for node in syntax.walk(frame.scope.node):
        match node:
            case cst.If(test=cst.Comparison(left, [cst.ComparisonTarget(symbol, right)])):
                if isinstance(symbol, (cst.LessThan, cst.GreaterThan)):
                    values = [*frame.anywhere(left).values, *frame.anywhere(right).values]
                    if size in values and any(isinstance(value, Count) for value in values):
                        return True
    return False


def _sizes_at(split: Split) -> Iterator[tuple[Ref, Fact]]:
    if split.of_size:
        yield from ((split.subject, fact) for fact in split.fact.then(split.subject.facts))
        return
    for batch in batches(split.subject):
        if isinstance(batch.value, Array) and batch.value.kind != "ragged":
            rows = batch.value.dims[0]
            sized = (
                f for f in batch.then(rows.facts) if split.always or _is_one_run(f, split.fact)
            )
            yield from ((rows, fact) for fact in split.fact.then(sized))


def _is_one_run(size: Fact, sharding: Fact) -> bool:
    """Where only some callers shard, a size from an unrelated caller may never meet a sharding."""
    first, second = (
        {call.site.frame.scope for _, call in {*a.picks} - {*b.picks} if isinstance(call, Call)}
        for a, b in ((size, sharding), (sharding, size))
    )
    return not (first and second and first.isdisjoint(second))


def can_run_on(count: int, fact: Fact, site: Ref) -> bool:
    """Whether the guards on the way, and the program's own device settings, allow a count."""
    if not launches.allows(count, site):
        return False
    # On a count that the code must run on, a check that stops it is a failure too.
    checks = _is_check if count in site.session.options.device_counts else None
    return guards.feasible(fact, site, world=guards.World(devices=count), apart_from=checks)


def _is_check(test: Ref) -> bool:
    holder = test.parent.node
    raises = isinstance(holder, cst.If) and any(
        type(n) is cst.Raise for n in syntax.walk(holder.body)
    )
    return "%" in syntax.code(test.node) and (raises or isinstance(holder, cst.Assert))


def names_of(fact: Fact, split: Split) -> set[str]:
    """What a size is called on its way."""
    noted = (re.findall(r"\w+(?=`)|(?<=--)\w+", step.note) for step in fact.trail)
    return {split.subject.name, *(step.at.name for step in fact.trail)}.union(*noted) - {""}


def _is_batch_like(fact: Fact, split: Split) -> bool:
    places = (*getattr(fact.value, "sites", ()), *(step.at for step in fact.trail))
    is_in_test = any(map(evidence.is_in_test, places))
    if split.parts.source.name in _HOST_COUNTS:
        tested = (name for guard in split.site.guards for name in syntax.names_in(guard.test.node))
        if is_in_test or not _HOST_COUNTS.isdisjoint(tested):
            return False  # a test is one process, and a check may allow no more
    keyword = getattr(split.site.parent.node, "keyword", None)
    names = names_of(fact, split) | syntax.names_in(split.subject.node)
    names.add(syntax.last_name(split.site.assigned_to or keyword))
    # A bare number, or one as large as a data set, needs a name that says what it is.
    if isinstance(split.subject.node, cst.Integer) or getattr(fact.value, "value", 0) > _DATA_SET:
        return any("batch" in name.lower() for name in names)
    return quotients.is_batch_like(names)


def listed(counts: Iterable[int]) -> str:
    *most, last = map(str, counts)
    return f"{', '.join(most)} and {last}" if most else last
