"""Which repair fits which 0-d value."""

from __future__ import annotations

import ast

import libcst as cst

from shardlint.analysis import calls
from shardlint.analysis.contexts import Site
from shardlint.analysis.events import Iterated
from shardlint.analysis.refs import Ref, Session
from shardlint.analysis.values import Array, Call, Number, Seq, Value, possible
from shardlint.findings import Fix
from shardlint.fixes import edits, other_users
from shardlint.libraries import arrays
from shardlint.libraries.python.builtins import Measured

from . import callers, keep_axis, uses


def fix(use: Ref, value: Value, made: Array) -> Fix | None:
    """`value` is the 0-d array `made`, or the bare number that `tolist()` gave for it."""
    assert made.origin
    others = (*callers.seen_values(use), *use.for_any_caller.values)
    if any(isinstance(other, Array) and other.kind == arrays.NOTHING for other in others):
        return None
    if made.kind == arrays.ITERABLE:
        return _listed(made.origin, use)
    place, is_local = use, True
    while (wrapper := uses.call_at(use.session, place.site)) and _gives_back(wrapper, place):
        place = use.session.at(wrapper.args[0].site)
    if isinstance(value, Number):
        match value.at:
            case Site(path, ast.Call(func=ast.Attribute(value=listed, attr="tolist")) as listing):
                place = use.session.at(Site(path, listed))
                is_local = use.site == Site(path, listing)
            case _:
                return None
    is_meant = made.kind != arrays.REDUCED and (is_local or _only_iterated(place, made.origin))
    return keep_axis.given_axis(place, use, made.origin, is_meant=is_meant)


def _gives_back(call: Call, place: Ref) -> bool:
    """Whether a call stands for its argument, as `tqdm(...)` does."""
    given = possible(call.args[0].value) if call.args else []
    return any(value in given for value in callers.seen_values(place))


def _listed(conversion: Call, use: Ref) -> Fix | None:
    whole, argument = use.session.at(conversion.site), conversion.arg(0, "object", "a")
    if not argument or not calls.is_written_in(given := use.session.at(argument.site), whole):
        return None
    items = edits.expression(given)
    if isinstance(items, cst.GeneratorExp):
        listed: cst.BaseExpression = cst.ListComp(items.elt, items.for_in)
    elif edits.is_builtin(given, "list"):
        listed = cst.Call(cst.Name("list"), [cst.Arg(items)])
    else:
        listed = cst.List([cst.StarredElement(items)])
    is_sure = all(isinstance(value, Seq) for value in callers.every_value(given))
    safe = (
        is_sure
        and _only_iterated(whole, conversion)
        and not other_users.is_handled(use, "TypeError")
    )
    return edits.fix("Make a list of it first", edits.replace(given, listed), safe=safe)


def _only_iterated(start: Ref, origin: Call) -> bool:
    """Whether all that is done with a value from a place on is to hand it on or go through it."""
    session = start.session
    every = uses.of_result(session, origin.site)
    later = every[next((i for i, use in enumerate(every) if use.site == start.site), 0) :]
    consumed = session.once(_consumed)
    return all(use.site in consumed or _is_passed_on(use) for use in later)


def _consumed(session: Session) -> set[Site]:
    return {event.site for event in (*session.events(Iterated), *session.events(Measured))}


def _is_passed_on(use: Ref) -> bool:
    node, site = use.parent.node, calls.passed_to(use)
    if isinstance(node, cst.Return):
        return not callers.is_importable(use)
    if isinstance(target := use.assigned_to, cst.Attribute):
        return _are_reads_seen(use, target.attr.value)
    is_stored = isinstance(node, (cst.Assign, cst.AnnAssign, cst.IfExp))
    return is_stored or uses.attribute(use) == "tolist" or bool(site and calls.entered(site))


def _are_reads_seen(store: Ref, name: str) -> bool:
    """A method that the run never entered may do anything with an attribute."""
    session = store.session
    return all(
        node in session.seen
        for node in ast.walk(session.index.syntax(store.path))
        if isinstance(node, ast.Attribute) and node.attr == name and type(node.ctx) is ast.Load
    )
