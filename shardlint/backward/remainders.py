"""Whether code checks or deals with the remainder of a split, and the batches that leave one."""

from __future__ import annotations

import re
from collections.abc import Iterator

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import calls, guards, operators, sizes, slices, stores
from shardlint.backward.refs import Fact, Ref
from shardlint.backward.splits import Split
from shardlint.backward.values import Array, Const, Count, Rank, Scalar, Value
from shardlint.project.index import Index, UnitId

_REMAINDER = re.compile(r"[\w)\]] *% *[\w(]|divmod|is_divisible")
_TESTS = ("%", "==", "divmod", ".assert_is_divisible", "assert_is_divisible")
_PADS = re.compile(
    r"(?i)(?<![a-z])pad(?!(?<=_pad)dings?\b|ded_(?:batch|shapes)|ding\w*\s*=|_token)"
)
_DEVICES = re.compile(r"(?i)device|mesh|gpu|shard")
_LENGTHS = {"len", "shape", "size"}
_MOST_UNITS = 80


def units_on_the_way(fact: Fact, site: Ref) -> list[UnitId]:
    frames = [step.at.frame for step in fact.trail] + [site.frame]
    frames += [frame.call.site.frame for frame in frames if frame.call]
    return list(dict.fromkeys(frame.tree.id for frame in frames))


def tests(fact: Fact, split: Split, sites: tuple[Ref, ...] = ()) -> Iterator[Ref]:
    """Each `%`, `divmod` or comparison with the count that may concern a batch or a size.

    They are sought on the value's way, wherever its names occur, and two calls down from there.
    """
    yield from explanations(split.site)
    yield from _leftovers(split)
    yield from _last_takes_the_rest(split)
    session, index = split.site.session, split.site.session.index
    direct = [*units_on_the_way(fact, split.site), *(site.frame.tree.id for site in sites)]
    names = sizes.names_of(fact, split) if sites else set()
    others = [unit for name in sorted(names) for unit in stores.nearest(split.site, name, 60) or ()]
    calling = direct + others[:12]
    for _ in range(2):
        calling = [callee for unit in dict.fromkeys(calling) for callee in _callees(index, unit)]
        others += (calling := calling[:_MOST_UNITS])
    for unit in dict.fromkeys(direct + others):
        if unit in direct or _REMAINDER.search(index.code(unit)):
            for test in (t for word in _TESTS for t in session.mentions(unit, word)):
                if _concerns(test, sites, names, on_the_way=unit in direct):
                    yield test


def explanations(site: Ref) -> list[Ref]:
    """Each `size % n` in a handler around a split that raises the split's error again."""
    tree = site.frame.tree
    tests = (site.frame.anywhere(node) for node in tree.reads("%"))
    return [test for test in tests if (body := _explained(test)) and tree.within(site.node, body)]


def _explained(test: Ref) -> cst.BaseSuite | None:
    """The body of the `try` whose handler holds a test and ends in a bare `raise`."""
    tree = test.frame.tree
    is_format = isinstance(getattr(test.node, "left", None), cst.BaseString)
    for node in () if is_format else tree.ancestors(test.node):
        match node:
            case cst.ExceptHandler(cst.IndentedBlock([*_, cst.SimpleStatementLine([last])])):
                if isinstance(last, cst.Raise) and not last.exc:
                    return cst.ensure_type(tree.parent(node), cst.Try).body
    return None


def _is_product(node: cst.CSTNode) -> bool:
    return isinstance(node, cst.BinaryOperation) and isinstance(node.operator, cst.Multiply)


def _leftovers(split: Split) -> Iterator[Ref]:
    """Each `size - share * n` beside a division of that size."""
    frame = split.site.frame
    for node in syntax.walk(frame.scope.node) if split.of_size else ():
        match node:
            case cst.BinaryOperation(left, cst.Subtract(), right) if _is_product(right):
                if syntax.code(left) == syntax.code(split.subject.node):
                    yield frame.anywhere(node)


def _last_takes_the_rest(split: Split) -> Iterator[Ref]:
    """Each `rank == n - 1` beside a division by `n`."""
    division, frame = split.site.node, split.site.frame
    if split.of_size and isinstance(division, cst.BinaryOperation):
        for node in syntax.walk(frame.scope.node):
            match node:
                case cst.ComparisonTarget(comparator=cst.BinaryOperation(n, cst.Subtract(), less)):
                    if syntax.code(less) == "1" and syntax.names_in(n) == syntax.names_in(
                        division.right
                    ):
                        yield frame.anywhere(node).parent


def _callees(index: Index, unit: UnitId) -> Iterator[UnitId]:
    for name in index.called(unit):
        if len(defined := index.definitions_near(unit.path, name)) <= 2:
            yield from defined


def _operands(test: Ref) -> tuple[Ref, ...]:
    match test.node:
        case cst.BinaryOperation(left=cst.BaseString()):
            return ()
        case cst.BinaryOperation(left=left, right=right):
            return test.at(left), test.at(right)
        case cst.Comparison(left=left, comparisons=[first, *_]):
            return test.at(left), test.at(first.comparator)
    site = calls.called_at(test)
    return calls.arguments(site).args if site and isinstance(site.node, cst.Call) else ()


def _concerns(test: Ref, sites: tuple[Ref, ...], names: set[str], *, on_the_way: bool) -> bool:
    def is_the_size(value: Value) -> bool:
        return isinstance(value, Const) and any(
            a.node is b.node for a in value.sites for b in sites
        )

    def is_something_else(value: Value) -> bool:
        is_other_size = isinstance(value, Const) and bool(sites)
        return is_other_size or isinstance(value, Rank) or value == Scalar(cause="a loop index")

    if len(operands := _operands(test)) != 2:
        return False
    left, right = operands
    if isinstance(test.node, cst.Comparison):  # `per_device * count == size`
        plain = [side for side in operands if not _is_product(side.node)]
        is_product = len(plain) < 2
        sides = (plain or operands) if is_product or on_the_way else ()
        values = [value for side in sides for value in side.values]
        is_counted = is_product or any(isinstance(value, Count) for value in values)
        return is_counted and any(map(is_the_size, values))
    is_by_count = any(isinstance(value, (Count, Rank)) for value in right.values)
    if not is_by_count and any(isinstance(value, Const) for value in right.values):
        return False
    if (
        not is_by_count
        and "shape" in syntax.names_in(right.node)
        and not _DEVICES.search(right.text)
    ):
        return False  # by the rows of another array
    words = syntax.names_in(left.node)
    if names & words or any(map(is_the_size, left.values)):
        return True
    is_relevant = on_the_way or bool(_LENGTHS & words)
    return is_by_count and is_relevant and not all(map(is_something_else, left.values))


def only_raises(test: Ref) -> bool:
    """Whether a remainder is merely rejected, and not dealt with."""
    if _explained(test):
        return True
    kinds = (cst.Assert, cst.BaseStatement)
    holder = next((n for n in test.frame.tree.ancestors(test.node) if isinstance(n, kinds)), None)
    if isinstance(holder, cst.If):
        return any(isinstance(node, cst.Raise) for node in syntax.walk(holder.body))
    return isinstance(holder, cst.Assert)


def short_batches(split: Split) -> Iterator[tuple[Fact, Ref]]:
    """The last batches that reach a split as they are, each with what made it."""
    for fact in () if split.of_size else split.fact.then(sizes.batches(split.subject)):
        batch = fact.value
        if isinstance(batch, Array) and batch.kind == "ragged" and batch.origin:
            is_safe = _comes_out_even(batch, batch.origin) or _is_handled(fact, batch.origin, split)
            if not is_safe and guards.feasible(fact, split.site):
                yield fact, batch.origin


def _is_handled(fact: Fact, loader: Ref, split: Split) -> bool:
    index = loader.session.index
    # Where batches are made, padding is of the sequences in them.
    later = {*units_on_the_way(fact, split.site)} - {loader.frame.tree.id}
    if any(_PADS.search(index.code(unit)) for unit in sorted({*later, split.site.frame.tree.id})):
        return True
    conditions = (*fact.guards, *guards.context(split.site))
    if any(source.name in _LENGTHS for test, _ in conditions for source in slices.sources(test)):
        return True
    collate = _argument(loader, None, "collate_fn")
    if collate and "pad" in collate.text.lower():
        return True
    return any(not only_raises(t) or "len" in syntax.names_in(t.node) for t in tests(fact, split))


def _argument(loader: Ref, position: int | None, name: str) -> Ref | None:
    is_loader = isinstance(loader.node, cst.Call) and loader.name == "DataLoader"
    return calls.arguments(loader).arg(position, name) if is_loader else None


def _comes_out_even(batch: Array, loader: Ref) -> bool:
    """Whether the data's length is known, and what is left of it divides on every count."""
    size = batch.dims[0]
    if size.constant and size.constant.value == 1:
        return True
    node = loader.node
    data = (
        loader.at(node.value)
        if isinstance(node, cst.Subscript)
        else _argument(loader, 0, "dataset")
    )
    session, total = loader.session, data and data.part("length")
    if not total or len(total.values) != 1 or len(size.values) != 1:
        return False
    operands = (total.values[0], size.values[0], Count(session.counts, loader))
    left = operators.computed(lambda rows, each, devices: rows % each % devices, operands, loader)
    wanted = session.options.device_counts or sizes.USUAL_COUNTS
    return isinstance(left, Count) and all(
        left.samples[session.counts.index(n)] == 0 for n in wanted
    )
