"""The codemod that SHL201 and SHL202 share: giving a 0-d array one axis."""

from __future__ import annotations

import libcst as cst
from libcst.helpers import parse_template_expression as template

from shardlint.analysis.concrete import syntax
from shardlint.backward import calls, slices
from shardlint.backward.fixes import array_kinds, edits, other_users
from shardlint.backward.fixes.array_kinds import ANY_ARRAY, ANYTHING, MODULES
from shardlint.backward.fixes.imports import Namer
from shardlint.backward.refs import Ref
from shardlint.backward.values import Scalar, Unknown
from shardlint.findings import Fix

_SUMMARY = "Give it an axis where it has none"


def given_axis(place: Ref, use: Ref, origin: Ref, *, is_meant: bool = True) -> Fix | None:
    """Changes `place`, which `use` iterates. Unless `is_meant`, one item may be the wrong answer.

    Each form leaves an array that has an axis as it is, and so every run that worked.
    """
    kinds, name = array_kinds.kinds(place), Namer(place)
    libraries, array = kinds & MODULES.keys(), edits.expression(place)
    can_test = all(edits.is_builtin(place, word) for word in ("getattr", "isinstance"))
    is_variable = bool(syntax.dotted(place.node)) and (can_test or ANYTHING not in kinds)
    doubtful = [made for made in _makers(place, origin) if not array_kinds.converts_numbers(made)]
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
        is_shown &= other_users.proved(place, lambda: _has_no_other_library(place))
    elif kinds == {ANY_ARRAY}:
        new = template("{x}.reshape(-1)", x=array)
    else:
        return None
    safe = is_meant and is_shown and is_unhandled(use)
    return edits.fix(_SUMMARY, edits.replace(place, new), name.edits, safe=safe)


def is_unhandled(use: Ref) -> bool:
    return other_users.proved(use, lambda: not other_users.is_handled(use, "TypeError"))


def _makers(place: Ref, origin: Ref) -> list[Ref]:
    """The calls that make the arrays which get to a place."""
    made = [v.origin for v in place.values if isinstance(v, Scalar)]
    made += [v.at for v in place.values if isinstance(v, Unknown)]
    return [ref.for_any_caller for ref in dict.fromkeys((origin, *made)) if ref]


def _has_no_other_library(array: Ref, depth: int = 8) -> bool:
    """Whether a chain of methods starts at a model that only known callers choose."""
    if depth and isinstance(array.node, cst.Name):
        sources = list(slices.assigned(array.frame, array.node, array.node.value))
        is_local = (
            array.frame.scope.owns(array.name) and array.name not in array.frame.scope.parameters
        )
        return is_local and all(not s.via and _has_no_other_library(s, depth - 1) for s in sources)
    if not depth or not isinstance(array.node, cst.Call):
        return False
    if (receiver := calls.receiver(array)) and array.name in array_kinds.SAME_LIBRARY:
        return _has_no_other_library(receiver, depth - 1)
    model = array.at(array.node.func)
    return array_kinds.is_always_layer(model) and not other_users.rests_on_importers(model)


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
