"""How many rows a slice or a gather takes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import slices
from shardlint.backward.refs import Fact, Ref
from shardlint.backward.values import Array, Const, Seq, Unknown, is_none, library_of


def rows(base: Fact, at: Ref, node: cst.Subscript) -> Iterator[Fact]:
    value, first = base.value, node.slice[0].slice
    library = library_of(value)
    unknown = base.of(Unknown(at, library))
    if is_none(value):
        return
    if isinstance(first, cst.Index):
        picked = [
            f for f in at.at(first.value).facts if isinstance(f.value, Array) and f.value.dims
        ]
        for fact in picked:
            assert isinstance(fact.value, Array)
            kind = fact.value.kind if fact.value.kind in ("batch", "ragged") else ""
            yield fact.of(Array(library, fact.value.dims[:1], kind=kind, origin=fact.value.origin))
        if not picked:
            yield unknown
    elif not isinstance(first, cst.Slice) or first.step:
        yield base.of(Seq(value.kind, value.items)) if isinstance(value, Seq) else unknown
    elif not (first.lower or first.upper):
        if isinstance(value, Array):
            yield base.of(replace(value, dims=value.dims[:1], closed=False))
        else:
            yield base if isinstance(value, Seq) else unknown
    elif isinstance(value, Seq):
        yield base.of(_part_of(value, at, first))
    elif isinstance(value, Const) or (size := _size(at, first)) is None:
        yield unknown
    elif isinstance(value, Array) and value.kind == "devices":
        yield base.of(Array(library, (size,), closed=True, kind="devices"))
    elif first.lower is None:
        yield Fact(Array(library, (size,)))
    else:
        yield Fact(Array(library, (size,), kind="batch", origin=at))
        if _runs_to_the_end(at.at(first.lower), size):
            short = Fact(Array(library, (size,), kind="ragged", origin=at))
            yield short.noting(at, "the last slice is shorter")


def _part_of(whole: Seq, at: Ref, taken: cst.Slice) -> Seq:
    ends = [at.at(end).constant if end else Const(None) for end in (taken.lower, taken.upper)]
    bounds = [end.value for end in ends if end and isinstance(end.value, int | None)]
    if len(bounds) == 2 and whole.closed:
        items = whole.items[slice(*bounds)]
        return Seq(whole.kind, items, len(items), True, at.holding(Const(len(items), (at,))))
    if len(bounds) == 2 and bounds[0] and bounds[0] > 0:
        return Seq(whole.kind, whole.items[min(bounds[0], whole.placed) :])
    return Seq(whole.kind, whole.items, length=_size(at, taken))


def _same(first: cst.CSTNode, second: cst.CSTNode) -> bool:
    return syntax.code(first).strip("()") == syntax.code(second).strip("()")


def _size(at: Ref, taken: cst.Slice) -> Ref | None:
    """The `n` of `[:n]`, `[i : i + n]` and `[i * n : (i + 1) * n]`."""
    lower, upper = taken.lower, taken.upper
    if lower is None or upper is None:
        return at.at(upper) if upper else None
    if isinstance(upper, cst.BinaryOperation):
        for start, size in ((upper.left, upper.right), (upper.right, upper.left)):
            if isinstance(upper.operator, cst.Add) and _same(start, lower):
                return at.at(size)
            if isinstance(upper.operator, cst.Multiply) and isinstance(lower, cst.BinaryOperation):
                is_next = isinstance(start, cst.BinaryOperation) and syntax.code(start.right) == "1"
                if is_next and (_same(size, lower.left) or _same(size, lower.right)):
                    return at.at(size)
    return None


def _runs_to_the_end(start: Ref, size: Ref) -> bool:
    """Whether `start` counts through `range(0, len(data), size)`."""
    for source in slices.assigned(start.frame, start.node, syntax.dotted(start.node)):
        match source.node:
            case cst.Call(func=cst.Name("range"), args=[_, stop, step]):
                is_length = (
                    isinstance(stop.value, cst.Subscript) or syntax.last_name(stop.value) == "len"
                )
                return is_length and _same(step.value, size.node)
    return False
