"""What can this expression be here? The entry to the backward analysis."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import attributes, calls, containers, evidence, names, operators
from shardlint.backward.refs import Fact, Guard, Ref
from shardlint.backward.values import Class, Const, Function, Unknown, is_none


def facts_of(ref: Ref) -> Iterable[Fact]:
    if ref.via:
        return _part(ref)
    evaluate = _BY_TYPE.get(type(ref.node))
    return evaluate(ref, ref.node) if evaluate else [ref.unknown]


def _part(ref: Ref) -> Iterable[Fact]:
    how, *details = ref.via[-1]
    if how == "value":
        return [Fact(details[0])]
    if how == "opaque":
        return [ref.unknown]
    whole = ref.frame.ref(ref.node, ref.via[:-1])
    if how == "attribute":
        return attributes.of(whole, details[0], ref)
    project = containers.PROJECTIONS[how]
    return [part for fact in whole.facts for part in project(fact, ref, *details)]


def _number(ref: Ref, node: cst.Integer | cst.Float) -> Iterable[Fact]:
    return [Fact(Const(node.evaluated_value, (ref,)))] if len(node.value) < 40 else [ref.unknown]


def _string(ref: Ref, node: cst.SimpleString) -> Iterable[Fact]:
    text = syntax.string(node)
    return [ref.unknown if text is None else Fact(Const(text, (ref,)))]


def _name(ref: Ref, node: cst.Name) -> Iterable[Fact]:
    if node.value in _KEYWORDS:
        return [Fact(Const(_KEYWORDS[node.value], (ref,)))]
    return evidence.by_name(ref, lambda: names.lookup(ref.frame, node, node.value))


def _choice(ref: Ref, node: cst.IfExp) -> Iterable[Fact]:
    for branch, holds in ((node.body, True), (node.orelse, False)):
        for fact in ref.at(branch).facts:
            yield fact.under((Guard(ref.at(node.test), holds),))


def _boolean(ref: Ref, node: cst.BooleanOperation) -> Iterable[Fact]:
    left, goes_on = ref.at(node.left), type(node.operator) is cst.And
    for fact in left.facts:
        if not (isinstance(fact.value, Const) and bool(fact.value.value) == goes_on):
            yield fact.under((Guard(left, not goes_on),))
    if goes_on or any(type(v) is not Const or not v.value or is_none(v) for v in left.values):
        for fact in ref.at(node.right).facts:
            yield fact.under((Guard(left, goes_on),))


def _definition(ref: Ref, node: cst.FunctionDef | cst.Lambda | cst.ClassDef) -> Iterable[Fact]:
    frame = ref.session.frame_of(ref.frame.tree.inner(node), None, ref.frame)
    return [Fact(Class(frame) if isinstance(node, cst.ClassDef) else Function(frame))]


_KEYWORDS = {"None": None, "True": True, "False": False}
_BY_TYPE: dict[type, Callable[[Ref, Any], Iterable[Fact]]] = {
    cst.Integer: _number,
    cst.Float: _number,
    cst.SimpleString: _string,
    cst.FormattedString: lambda ref, node: [Fact(Unknown(ref))],
    cst.Name: _name,
    cst.Attribute: lambda ref, node: evidence.by_name(ref, lambda: attributes.read(ref, node)),
    cst.Call: lambda ref, node: evidence.by_name(ref, lambda: calls.result(ref)),
    cst.Decorator: lambda ref, node: calls.decorated(ref),
    cst.Subscript: lambda ref, node: evidence.by_name(ref, lambda: containers.subscript(ref, node)),
    cst.IfExp: _choice,
    cst.BooleanOperation: _boolean,
    cst.BinaryOperation: lambda ref, node: operators.binary(
        ref, node.operator, ref.at(node.left), ref.at(node.right)
    ),
    cst.UnaryOperation: lambda ref, node: operators.unary(ref, node),
    cst.Comparison: lambda ref, node: operators.comparison(ref, node),
    cst.NamedExpr: lambda ref, node: ref.at(node.value).facts,
    cst.Await: lambda ref, node: ref.at(node.expression).facts,
    **dict.fromkeys((cst.FunctionDef, cst.Lambda, cst.ClassDef), _definition),
    **dict.fromkeys(
        (cst.Tuple, cst.List, cst.Set, cst.Dict, *syntax.COMPREHENSIONS),
        lambda ref, node: containers.display(ref, node),
    ),
}
