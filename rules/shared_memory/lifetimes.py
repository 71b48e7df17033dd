"""How long a segment stays mapped, and how long a view of it is kept."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from shardlint.analysis import surroundings
from shardlint.analysis.contexts import Site
from shardlint.analysis.refs import Session
from shardlint.analysis.run import Seen
from shardlint.analysis.surroundings import site_of
from shardlint.analysis.values import (
    Frame,
    Function,
    Instance,
    Made,
    Map,
    Seq,
    Value,
    possible,
)
from shardlint.libraries.python.shared_memory import Closed, Opened, Viewed, is_handle

from . import views

_METADATA = ("dtype", "itemsize", "nbytes", "ndim", "shape", "size")


def uses(session: Session, view: Viewed) -> list[tuple[int, Seen]]:
    """The evaluations of a view and of what shares its memory, in order."""
    positions = session.once(_by_memory).get(id(view.result.cells), ())
    return [(position, Seen._make(session.run.seen[position])) for position in positions]


def _by_memory(session: Session) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {}
    for position, entry in enumerate(session.run.seen):
        for key in {id(w.cells) for value in possible(entry[1]) for w in views.wholes(value)}:
            found.setdefault(key, []).append(position)
    return found


def use_after_close(session: Session, view: Viewed, segment: Made) -> tuple[Closed, Seen] | None:
    """A `close()` that always runs between the view and a use of it."""
    closes = [event for event in session.events(Closed) if event.segment is segment]
    for position, use in session.once(uses, view) if closes else ():
        for close in closes:
            if close.position <= position and _is_in_effect(close, use) and _reads(session, use):
                return close, use
    return None


def _is_in_effect(close: Closed, use: Seen) -> bool:
    closing, using = surroundings.stack(close.context), surroundings.stack(use.context)
    # A generator is run to its end when it is made, so its last lines come too early.
    if any(frame.yields for frame in closing if frame not in using):
        return False
    written = close.site.node
    is_direct = getattr(getattr(written, "func", None), "attr", "") == "close"
    is_beside = is_direct and closing[:1] == using[:1] and close.context.start is use.context.start
    return (close.lasts or is_beside) and not use.context.when & ~close.when


def _reads(session: Session, use: Seen) -> bool:
    match surroundings.parent(session, site_of(use)):
        case ast.Attribute(attr=name):
            return name not in _METADATA
        case ast.Compare(ops=[ast.Is() | ast.IsNot()]):
            return False
    return True


def outliving(session: Session, view: Viewed, opened: Opened) -> Seen | None:
    """Where a view leaves the function whose return drops the last reference to its handle."""
    opening = surroundings.stack(opened.context)
    frame = next((each for each in surroundings.stack(view.context) if each in opening), None)
    if frame is None or frame.yields:
        return None
    inside = (use for _, use in session.once(uses, view) if use.frame is frame)
    leaving = next((use for use in inside if _leaves(session, use, view)), None)
    handles = surroundings.sightings(session, lambda value: is_handle(value, opened.segment))
    if leaving and not any(_keeps(session, handle, frame) for _, handle in handles):
        return leaving
    return None


def _leaves(session: Session, use: Seen, view: Viewed) -> bool:
    match surroundings.parent(session, site_of(use)):
        case ast.Return():
            return True
        case ast.Assign(targets=[ast.Attribute(), *_]) | ast.AnnAssign(target=ast.Attribute()):
            return True
        case ast.Assign(targets=[ast.Subscript(), *_]):
            return _is_returned(session, use, view)
        case ast.Call() | ast.keyword() | ast.Tuple() | ast.List() | ast.Dict():
            return _is_returned(session, use, view)
    return False


def _is_returned(session: Session, use: Seen, view: Viewed) -> bool:
    held = (part for _, result in use.frame.results for part in _parts(session, result))
    return any(views.shares_memory(view, part) for part in held)


def _parts(session: Session, whole: Value, depth: int = 2) -> Iterator[Value]:
    for value in possible(whole):
        yield value
        inside: list[Value] = []
        if isinstance(value, Seq):
            inside = [*value.items.placed, *filter(None, [value.items.rest])]
        elif isinstance(value, (Map, Instance)):
            inside = [*session.run.entries(value).values()]
        for part in inside if depth else ():
            yield from _parts(session, part, depth - 1)


def _keeps(session: Session, handle: Seen, frame: Frame) -> bool:
    """Whether an evaluation hands the handle to something that outlasts a frame."""
    site = site_of(handle)
    match holder := surroundings.parent(session, site):
        case ast.Attribute(attr="close" | "unlink"):  # a bound method holds its object
            call = surroundings.parent(session, Site(site.path, holder))
            return getattr(call, "func", None) is not holder
        case ast.Attribute() | ast.Compare() | ast.Expr() | ast.If() | ast.IfExp():
            return False
        case ast.Return():
            return handle.frame is frame
        case ast.Assign(targets=targets):
            return not all(_is_local(target, handle.frame) for target in targets)
        case ast.AnnAssign(target=target) | ast.withitem(optional_vars=target):
            return target is not None and not _is_local(target, handle.frame)
        case ast.Call():
            is_passed_on = set(possible(handle.value)) & set(
                surroundings.values_at(session, holder)
            )
            callees = surroundings.values_at(session, holder.func)
            finished = session.run.finished
            is_seen = all(isinstance(f, Function) and f.node in finished for f in callees)
            return not (is_passed_on or is_seen)
    return True


def _is_local(target: ast.expr, frame: Frame) -> bool:
    """Whether it is a variable that goes with its call, since no inner function holds it."""
    if not isinstance(target, ast.Name) or not frame.function or target.id in (frame.shared or {}):
        return False
    function = frame.function.node
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
    inner = (
        node for node in ast.walk(function) if isinstance(node, kinds) and node is not function
    )
    return not any(getattr(n, "id", "") == target.id for each in inner for n in ast.walk(each))
