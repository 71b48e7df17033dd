"""The batches and fixed sizes that reach a split, and the checks on their way."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import libcst as cst

from shardlint.analysis import calls, guards, splits, stores, syntax
from shardlint.analysis.refs import Fact, Ref, Step
from shardlint.analysis.splits import Split
from shardlint.analysis.values import Array, Const, Count, Rank, Scalar, Seq, Unknown, Value
from shardlint.project.index import Index, UnitId

USUAL_COUNTS = (1, 2, 4, 8)
_RESIZES = re.compile(
    r"(?i)pad|concat|repeat|tile|stack|gather|sample|init|create|split|shard|batch"
)
_FIXED_DEVICES = re.compile(
    r"""device_count=(\d+)|(?:num_cpu_devices["'],|cpu_devices\(|host_device_count\()\s*(\d+)"""
)


class FixedSize(NamedTuple):
    """`fails_on` holds the device counts, of those that can occur, that do not divide it."""

    size: int
    sites: tuple[Ref, ...]
    fact: Fact
    split: Split
    fails_on: tuple[int, ...]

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
    node = at.node
    if at.via and (at.via[-1][0] in ("attribute", "mapped") or at.via[-1] == ("item", ...)):
        return
    if (isinstance(node, cst.Attribute) and not at.via and node.attr.value != "T") or (
        isinstance(node, cst.Subscript) and not at.via and syntax.string(syntax.index(node))
    ):
        yield from batches(at.at(node.value), depth)
    elif isinstance(node, cst.Call) and not at.via and not _RESIZES.search(at.name):
        is_opaque = all(isinstance(target.callee.value, Unknown) for target in calls.targets(at))
        if is_opaque and (first := calls.arguments(at).arg(0, "text")):
            base = calls.receiver(at)
            if base and any(isinstance(v, Array) or getattr(v, "library", "") for v in base.values):
                return
            for fact in first.facts:
                value = fact.value
                if isinstance(value, Seq) and value.length and value.kind == "list":
                    yield fact.of(Array("", (value.length,)))
                elif isinstance(value, Array) and value.kind != "keys":
                    yield fact


def fixed_sizes(origin: Ref, *, divisions: bool = False) -> Iterator[FixedSize]:
    session = origin.session
    for split in splits.from_origin(origin, divisions=divisions):
        if split.of_size:
            found: Iterable[Fact] = split.subject.facts
        else:
            found = (
                size
                for batch in batches(split.subject)
                if isinstance(array := batch.value, Array) and array.kind != "ragged"
                for size in batch.then(array.dims[0].facts)
            )
        for fact in split.fact.then(found):
            size = fact.value
            if (
                isinstance(size, Const)
                and type(size.value) is int
                and size.value > 0
                and size.sites
            ):
                if split.of_size and not split.strict and not _is_batch_like(fact, split):
                    continue
                samples = zip(session.counts, split.parts.samples, strict=True)
                uneven = [n for n, parts in samples if parts and size.value % parts]
                failing = tuple(n for n in uneven if can_run_on(n, fact, split.site))
                if failing:
                    yield FixedSize(size.value, size.sites, fact, split, failing)


def can_run_on(devices: int, fact: Fact, site: Ref) -> bool:
    """Whether the guards on the way, and the files' own device settings, allow a device count."""
    index = site.session.index
    for word in (
        "xla_force_host_platform_device_count",
        "jax_num_cpu_devices",
        "set_n_cpu_devices",
    ):
        for unit in index.mentions(site.path, word):
            if fixed := _FIXED_DEVICES.search(index.code(unit)):
                if int(fixed[1] or fixed[2]) != devices:
                    return False
    return guards.feasible(fact, site, world=guards.World(devices=devices))


def _names(fact: Fact, split: Split) -> set[str]:
    """What the size is called on its way."""
    quoted = {
        name
        for step in fact.trail
        for name in re.findall(r"(\w+)`|--(\w+)", step.note)
        for name in name
    }
    return {*quoted, *(step.at.name for step in fact.trail), split.subject.name} - {""}


def _is_batch_like(fact: Fact, split: Split) -> bool:
    holder = next(
        (
            n
            for n in split.site.frame.tree.ancestors(split.site.node)
            if isinstance(n, (cst.Assign, cst.Arg))
        ),
        None,
    )
    target = (
        holder.targets[0].target
        if isinstance(holder, cst.Assign)
        else getattr(holder, "keyword", None)
    )
    names = {*_names(fact, split), *syntax.names_in(split.subject.node), syntax.last_name(target)}
    if isinstance(split.subject.node, cst.Integer):  # needs a name that says what it is
        return any("batch" in name.lower() for name in names)
    return splits.is_batch_like(names)


def units_on_the_way(fact: Fact, site: Ref) -> list[UnitId]:
    frames = [step.at.frame for step in fact.trail] + [site.frame]
    frames += [frame.call.site.frame for frame in frames if frame.call]
    return list(dict.fromkeys(frame.tree.id for frame in frames))


def remainder_tests(fact: Fact, split: Split, sites: tuple[Ref, ...] = ()) -> Iterator[Ref]:
    """Each `%`, `divmod` or comparison with the count that may concern a size or a batch."""
    session, index = split.site.session, split.site.session.index
    direct = units_on_the_way(fact, split.site)
    direct += [site.frame.tree.id for site in sites]
    names = _names(fact, split) if sites else set()
    others = [u for name in sorted(names) for u in stores.nearest(split.site, name, 60) or ()]
    calling = direct + others[:12]
    for _ in range(2):
        calling = [callee for unit in dict.fromkeys(calling) for callee in _callees(index, unit)][
            :80
        ]
        others += calling
    for unit in dict.fromkeys(direct + others):
        if (
            re.search(r"[\w)\]] *% *[\w(]|divmod|[!=]= ", index.code(unit))
            if unit in direct
            else re.search(r"[\w)\]] *% *[\w(]|divmod", index.code(unit))
        ):
            for test in (t for word in ("%", "==", "divmod") for t in session.mentions(unit, word)):
                if _concerns(test, sites, names, on_the_way=unit in direct):
                    yield test


def _callees(index: Index, unit: UnitId) -> Iterator[UnitId]:
    for name in index.called(unit):
        if len(defined := index.definitions_near(unit.path, name)) <= 2:
            yield from defined


def _concerns(test: Ref, sites: tuple[Ref, ...], names: set[str], *, on_the_way: bool) -> bool:
    def is_the_size(value: Value) -> bool:
        return isinstance(value, Const) and any(
            a.node is b.node for a in value.sites for b in sites
        )

    match node := test.node:
        case cst.BinaryOperation(left=cst.BaseString()):
            return False
        case cst.BinaryOperation():
            left, right = test.at(node.left), test.at(node.right)
        case cst.Comparison():
            sides = [test.at(node.left), test.at(node.comparisons[0].comparator)]
            if (
                not any(isinstance(side.node, cst.BinaryOperation) for side in sides)
                and not on_the_way
            ):
                return False
            values = [value for side in sides for value in side.values]
            return any(map(is_the_size, values)) and any(isinstance(v, Count) for v in values)
        case _:
            call = calls.called_at(test)
            if not call or len(args := calls.arguments(call).args) != 2:
                return False
            left, right = args
    if all(isinstance(value, Const) for value in right.values):
        return False
    is_counted = any(isinstance(value, Count) for value in right.values)
    if any(map(is_the_size, left.values)) or names & syntax.names_in(left.node):
        return is_counted or not any(isinstance(value, Const) for value in right.values)
    is_other = all(
        isinstance(v, Rank) or (isinstance(v, Const) and sites) or v == Scalar(cause="a loop index")
        for v in left.values
    )
    return (
        is_counted
        and not is_other
        and (on_the_way or bool({"len", "shape"} & syntax.names_in(left.node)))
    )


def only_raises(test: Ref) -> bool:
    """Whether a remainder is merely rejected, and not dealt with."""
    for node in test.frame.tree.ancestors(test.node):
        if isinstance(node, cst.Assert):
            return True
        if isinstance(node, cst.If):
            return any(isinstance(inner, cst.Raise) for inner in syntax.walk(node.body))
        if isinstance(node, cst.BaseStatement):
            break
    return False


def listed(counts: Iterable[int]) -> str:
    *most, last = map(str, counts)
    return f"{', '.join(most)} and {last}" if most else last
