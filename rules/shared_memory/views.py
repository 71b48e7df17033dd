"""The array views of a segment: their shapes, and what shares their memory."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from shardlint.analysis.conditions import Cond
from shardlint.analysis.events import Called
from shardlint.analysis.refs import Ref, Session
from shardlint.analysis.values import Arg, Lib, Made, Unknown, Value, possible
from shardlint.libraries.python.shared_memory import NDARRAY, Opened, Viewed, segment_of

_RESHAPES = (".reshape", ".view")
_SHARING = ("T", "from_numpy", "ravel", "reshape", "squeeze", "transpose", "view")


class Shape(NamedTuple):
    """`reshape` is the later call that gives it, if the view's own does not."""

    written: Ref
    values: tuple[Value, ...]
    reshape: Called | None = None


def buffer_of(view: Viewed) -> Arg:
    found = view.call.arg(2 if view.call.name == NDARRAY else 0, "buffer")
    assert found
    return found


def openings(session: Session, view: Viewed) -> Iterator[tuple[Cond, Made, Opened]]:
    """Each buffer that a view may be of, when it is that one, and how its segment was opened."""
    by_segment = session.once(_by_segment)
    for fact in session.facts(view.buffer, view.context):
        if (opened := by_segment.get(segment_of(fact.value))) and isinstance(fact.value, Made):
            yield fact.needs, fact.value, opened


def _by_segment(session: Session) -> dict[Made | None, Opened]:
    return {event.segment: event for event in session.events(Opened)}


def shape_of(origin: Ref, view: Viewed) -> Shape | None:
    """None where the view takes its size from the segment."""
    call = view.call
    if given := call.arg(0, "shape") if call.name == NDARRAY else call.arg(2, "count"):
        return Shape(origin.holding(given), (given.value,))
    for event in origin.session.events(Called):
        sizes = event.call.args
        if event.call.name in _RESHAPES and sizes and _is(event.call.receiver, view):
            if isinstance(sizes[0].value, Lib):  # a dtype
                return None
            written = origin.holding(sizes[0]) if len(sizes) == 1 else origin.session.of(event)
            return Shape(written, event.call.values, event)
    return None


def _is(value: Value, view: Viewed) -> bool:
    return isinstance(value, Unknown) and value.cells is view.result.cells


def shares_memory(view: Viewed, value: Value) -> bool:
    """Whether a value is the view, or a slice or a reshape of it."""
    return any(_is(whole, view) for whole in wholes(value))


def wholes(value: Value, depth: int = 4) -> list[Unknown]:
    """An array, and those that it is a slice or a reshape of."""
    if not isinstance(value, Unknown):
        return []
    if not (depth and value.at and value.sources):
        return [value]
    match value.at.node:
        case ast.Subscript(slice=ast.Slice() | ast.Tuple(elts=[ast.Slice(), *_])):
            pass
        case ast.Attribute(attr="T"):
            pass
        case ast.Call(func=ast.Attribute(attr=name)) if name in _SHARING:
            pass
        case _:
            return [value]
    return [value, *(w for source in possible(value.sources[0]) for w in wholes(source, depth - 1))]
