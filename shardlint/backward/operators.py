"""Arithmetic and comparisons on abstract values."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import containers
from shardlint.backward.models import naming
from shardlint.backward.refs import Fact, Ref
from shardlint.backward.values import (
    Array,
    Clock,
    Const,
    Count,
    Lib,
    Map,
    Rank,
    Scalar,
    Seq,
    Unknown,
    Value,
    is_none,
    is_number,
    library_of,
)

RANKS = range(4)  # two on each of two hosts
IN_A_JOB = Rank((True,) * len(RANKS), "named")  # such as `dist.is_initialized()`

_CLOCK_NAMES = frozenset({"monotonic", "now", "perf_counter", "time"})
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Subtract": operator.sub,
    "Multiply": operator.mul,
    "Divide": operator.truediv,
    "FloorDivide": operator.floordiv,
    "Modulo": operator.mod,
    "Power": lambda a, b: a**b if abs(b) <= 64 and abs(a) <= 1 << 32 else None,
    "LeftShift": lambda a, b: a << b if b <= 64 else None,
    "BitAnd": operator.and_,
    "BitOr": operator.or_,
}
_SIGNS: dict[type, Callable[[Any], Any]] = {cst.Minus: operator.neg, cst.Plus: operator.pos}
COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    **dict.fromkeys((cst.Equal, cst.Is), operator.eq),
    **dict.fromkeys((cst.NotEqual, cst.IsNot), operator.ne),
    cst.LessThan: operator.lt,
    cst.LessThanEqual: operator.le,
    cst.GreaterThan: operator.gt,
    cst.GreaterThanEqual: operator.ge,
    cst.In: lambda item, group: item in group,
    cst.NotIn: lambda item, group: item not in group,
}


def combinations(operands: Sequence[Ref]) -> Iterator[tuple[Fact, tuple[Value, ...]]]:
    """Each way that the operands can be at once, with all that it assumes."""
    ways: list[tuple[Fact, tuple[Value, ...]]] = [(Fact(Unknown()), ())]
    for operand in operands:
        ways = [
            (joined._replace(trail=fact.trail + part.trail), (*values, part.value))
            for fact, values in ways
            for part in operand.facts
            for joined in fact.then([part], trail=False)
        ][:48]
    return iter(ways)


def on_rank(value: Value, rank: int) -> Any:
    """The sample of a Rank, Count or Const for one rank of the sample job."""
    if isinstance(value, Count):
        return value.samples[value.source.session.counts.index(2 if value.per_host else len(RANKS))]
    return value.samples[rank] if isinstance(value, Rank) else getattr(value, "value", None)


def computed(function: Callable[..., Any], values: Sequence[Value], at: Ref) -> Value | None:
    """The function applied to constants and samples; None if an operand is neither."""
    if not all(isinstance(value, (Const, Count, Rank)) for value in values):
        return None

    def attempt(*operands: Any) -> Any:
        try:
            return function(*operands)
        except (ArithmeticError, TypeError, ValueError):
            return None

    if ranks := [value for value in values if isinstance(value, Rank)]:
        samples = tuple(attempt(*(on_rank(value, rank) for value in values)) for rank in RANKS)
        return Rank(samples, ranks[0].kind)
    if counts := [value for value in values if isinstance(value, Count)]:
        columns = (
            [v.samples[i] if isinstance(v, Count) else on_rank(v, 0) for v in values]
            for i in range(len(counts[0].samples))
        )
        return replace(counts[0], samples=tuple(attempt(*column) for column in columns))
    outcome = attempt(*(on_rank(value, 0) for value in values))
    sites = tuple(site for value in values if isinstance(value, Const) for site in value.sites)
    return Unknown(at) if outcome is None else Const(outcome, sites[:4])


def binary(at: Ref, symbol: cst.CSTNode, left: Ref, right: Ref) -> list[Fact]:
    name = type(symbol).__name__.removesuffix("Assign")
    if _is_opaque(left, right):
        return [fact.of(Unknown(at, library_of(fact.value))) for fact in left.facts[:1]]
    return [
        fact.of(_binary(at, name, left, right, first, second))
        for fact, (first, second) in combinations([left, right])
        if not (is_none(first) or is_none(second))
    ]


def _is_opaque(left: Ref, right: Ref) -> bool:
    """Whether the outcome is unknown whatever the right operand is, which saves looking."""
    is_telling = isinstance(right.node, (cst.List, cst.Tuple)) or right.name in _CLOCK_NAMES
    return not is_telling and all(type(value) is Unknown for value in left.values)


def _binary(at: Ref, name: str, left: Ref, right: Ref, first: Value, second: Value) -> Value:
    if isinstance(first, Seq) or isinstance(second, Seq):
        return _of_sequence(at, name, left, right, first, second)
    if isinstance(first, Map) and isinstance(second, Map):
        return containers.merged(first, second)
    if is_number(first) and is_number(second):
        if name in _ARITHMETIC and (outcome := computed(_ARITHMETIC[name], (first, second), at)):
            is_per_host = name == "Modulo" and isinstance(second, Const)
            if is_per_host and isinstance(outcome, Rank) and outcome.kind == "global":
                return replace(outcome, kind="local")  # a larger job than the sample wraps round
            return outcome
        if Clock() in (first, second):
            return Clock()
        scalars = [value for value in (first, second) if isinstance(value, Scalar)]
        return min(scalars, key=lambda s: (s.certain, s.library == "python"), default=Scalar())
    is_array = any(isinstance(value, Array) or library_of(value) for value in (first, second))
    if Clock() in (first, second) and not is_array:
        return Clock()
    for array, other in ((first, second), (second, first)):
        if isinstance(array, Array) and array.kind != "devices":
            if is_number(other) or (array is first and array.kind in ("batch", "ragged")):
                return replace(array, tree=False)
            if name == "MatrixMultiply" and array is first and len(array.dims) > 1:
                return Array(array.library, array.dims[:1])
            if name in _ARITHMETIC and _broadcasts_into(other, array):
                return Array(array.library, array.dims)
    return Unknown(at, library_of(first) or library_of(second))


def _broadcasts_into(other: Value, array: Array) -> bool:
    """Whether an operand seems to have too few axes to change the array's rows."""
    if not isinstance(other, Array) or other.tree or array.tree:
        return False
    return other.closed and (len(other.dims) < len(array.dims) or not array.closed)


def _of_sequence(at: Ref, name: str, left: Ref, right: Ref, first: Value, second: Value) -> Value:
    if name in ("Subtract", "BitAnd", "BitOr") and getattr(first, "kind", "") in ("set", "view"):
        return Seq("set", (left.part("element"),))
    if name == "Add" and not (library_of(first) or library_of(second)):
        if not isinstance(first, Seq):
            return Seq("tuple", (left.part("element"), right.part("element")))
        tail = second if isinstance(second, Seq) else Seq(first.kind, (right.part("element"),))
        placed = first.placed + tail.placed * first.closed
        return Seq(first.kind, first.items + tail.items, placed, first.closed and tail.closed)
    sequence, times = (first, right) if isinstance(first, Seq) else (second, left)
    if (
        name == "Multiply"
        and isinstance(sequence, Seq)
        and not library_of(first) + library_of(second)
    ):
        copies = times.constant and times.constant.value
        if sequence.closed and isinstance(copies, int) and 0 < copies * len(sequence.items) <= 32:
            items = sequence.items * copies
            return Seq(
                sequence.kind, items, len(items), True, times if len(items) == copies else None
            )
        is_single = sequence.closed and len(sequence.items) == 1
        return Seq(sequence.kind, sequence.items, length=times if is_single else None)
    return Unknown(at)


def unary(at: Ref, node: cst.UnaryOperation) -> Iterator[Fact]:
    is_not = isinstance(node.operator, cst.Not)
    function = _SIGNS.get(type(node.operator))
    for fact in at.at(node.expression).facts:
        value = fact.value
        if is_not and isinstance(value, Const):
            yield fact.of(Const(not value.value))
        elif is_not:
            yield fact.of(computed(lambda x: x if x is None else not x, [value], at) or Unknown(at))
        elif function and (outcome := computed(function, [value], at)):
            yield fact.of(outcome)
        else:
            yield (
                fact
                if isinstance(value, (Scalar, Array))
                else fact.of(Unknown(at, library_of(value)))
            )


def comparison(at: Ref, node: cst.Comparison) -> Iterator[Fact]:
    if len(node.comparisons) > 1:
        yield at.unknown
        return
    symbol, right = node.comparisons[0].operator, at.at(node.comparisons[0].comparator)
    function = COMPARISONS[type(symbol)]
    if _is_opaque(at.at(node.left), right):
        yield Fact(Unknown(at, library_of(next(iter(at.at(node.left).values), Unknown()))))
        return
    for fact, (first, second) in combinations([at.at(node.left), right]):
        if isinstance(symbol, (cst.In, cst.NotIn)):
            if (
                second == Lib("os.environ")
                and syntax.string(node.left) in naming.LAUNCHER_VARIABLES
            ):
                yield fact.of(Rank((isinstance(symbol, cst.In),) * len(RANKS), "named"))
                continue
            second = _constants(second, first) or Unknown()
        if Clock() in (first, second) and not (is_none(first) or is_none(second)):
            yield fact.of(Rank((True, False, False, False), "clock"))
        elif is_none(second) and not isinstance(first, (Unknown, Const)):
            yield fact.of(Const(isinstance(symbol, (cst.IsNot, cst.NotEqual))))
        elif outcome := computed(function, (first, second), at):
            yield fact.of(Const(outcome.value) if isinstance(outcome, Const) else outcome)
        else:
            yield fact.of(Unknown(at, library_of(first) or library_of(second)))


def _constants(group: Value, sought: Value) -> Const | None:
    if isinstance(group, Map):
        keys = tuple(key for key, _ in group.entries)
        is_decided = getattr(sought, "value", ...) in keys or (group.closed and ... not in keys)
        return Const(keys) if is_decided and isinstance(sought, Const) else None
    if isinstance(group, Seq) and group.closed:
        members = [item.constant for item in group.items]
        if all(members):
            return Const(tuple(member.value for member in members if member))
    return None
