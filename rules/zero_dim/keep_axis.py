"""The codemod that SHL201 and SHL202 share: giving a 0-d array one axis."""

from __future__ import annotations

import libcst as cst
from libcst.helpers import parse_template_expression as template

from shardlint.analysis.concrete import syntax
from shardlint.analysis.refs import Ref
from shardlint.analysis.values import Array, Call
from shardlint.findings import Fix
from shardlint.fixes import edits, other_users
from shardlint.fixes.imports import Namer

from . import array_kinds, callers, uses
from .array_kinds import ANY_ARRAY, ANYTHING, MODULES

_SUMMARY = "Give it an axis where it has none"


def given_axis(place: Ref, use: Ref, origin: Call, *, is_meant: bool = True) -> Fix | None:
    """Changes `place`, which `use` iterates. Unless `is_meant`, one item may be the wrong answer.

    Each form leaves an array that has an axis as it is, and so every run that worked.
    """
    kinds, name = array_kinds.kinds(place), Namer(place)
    libraries, array = kinds & MODULES.keys(), edits.expression(place)
    can_test = all(edits.is_builtin(place, word) for word in ("getattr", "isinstance"))
    is_variable = bool(syntax.dotted(place.node)) and (can_test or ANYTHING not in kinds)
    makers = _makers(place, origin)
    doubtful = [made for made in makers if not array_kinds.converts_numbers(place.session, made)]
    is_checkable = is_variable and not any(map(array_kinds.may_give_nan, doubtful))
    is_shown = bool(libraries) and not doubtful
    if doubtful and is_checkable and is_meant and libraries == {"numpy"}:
        new, is_shown = _if_numeric(array, name, is_array=ANYTHING not in kinds), True
    elif len(libraries) == 1 and (len(kinds) == 1 or not is_meant):
        new = _at_least_1d(array, min(libraries), name)
    elif is_variable:
        is_flat = "{x}.ndim == 0" if ANYTHING not in kinds else 'getattr({x}, "ndim", None) == 0'
        new = template("{x}[None] if " + is_flat + " else {x}", x=array)
    elif len(libraries) == 1:
        new = _at_least_1d(array, min(libraries), name)
        is_shown &= callers.has_known_callers(place) and array_kinds.seen_kinds(place) == libraries
    elif kinds == {ANY_ARRAY}:
        new = template("{x}.reshape(-1)", x=array)
    else:
        return None
    safe = is_meant and is_shown and not other_users.is_handled(use, "TypeError")
    return edits.fix(_SUMMARY, edits.replace(place, new), name.edits, safe=safe)


def _makers(place: Ref, origin: Call) -> list[Call]:
    """The calls that make the arrays which get to a place."""
    made = [
        value.origin
        if isinstance(value, Array)
        else uses.call_at(place.session, getattr(value, "at", None))
        for value in callers.seen_values(place)
    ]
    return list({call.site: call for call in (origin, *made) if call}.values())


def _at_least_1d(array: cst.BaseExpression, library: str, name: Namer) -> cst.BaseExpression:
    function = name.node(MODULES[library] + ".atleast_1d")
    return cst.Call(function, [cst.Arg(array.with_changes(lpar=(), rpar=()))])


def _if_numeric(array: cst.BaseExpression, name: Namer, *, is_array: bool) -> cst.BaseExpression:
    """An array of None has to fail as before, not become `[None]`."""
    parts = {
        "x": array,
        "kept": _at_least_1d(array, "numpy", name),
        "subtype": name.node("numpy.issubdtype"),
        "number": name.node("numpy.number"),
    }
    test = "{subtype}({x}.dtype, {number})"
    if not is_array:
        parts["ndarray"] = name.node("numpy.ndarray")
        test = "isinstance({x}, {ndarray}) and " + test
    return template("{kept} if " + test + " else {x}", cst.PartialParserConfig(), **parts)
