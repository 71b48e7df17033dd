"""The names that a test may leave unbound or None, and the uses that fail on them."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from shardlint.analysis import (
    flow,
    follow,
    guards,
    syntax,
)
from shardlint.analysis.refs import Ref
from shardlint.analysis.scopes import Binding

_SETTING = ("assign", "define", "import")
_ORDERINGS = (cst.LessThan, cst.LessThanEqual, cst.GreaterThan, cst.GreaterThanEqual)


def set_behind(test: Ref) -> Iterator[tuple[str, Binding]]:
    frame, branch = test.frame, test.parent.node
    for name, bindings in frame.scope.bindings.items():
        setting = (b for b in bindings if b.kind in _SETTING)
        if inside := next((b for b in setting if frame.tree.within(b.target, branch)), None):
            yield name, inside


def nones(test: Ref) -> list[Ref]:
    """Each None that the test chooses, or that it may leave in a name."""
    frame, tree = test.frame, test.frame.tree
    nodes = [node for node in tree.reads("None") if tree.within(node, test.parent.node)]
    nodes += [b.source for name, _ in set_behind(test) for b in frame.scope.bindings[name]]
    holders = (cst.Assign, cst.AnnAssign, cst.Return, cst.IfExp)
    chosen = (
        n for n in nodes if syntax.dotted(n) == "None" and isinstance(tree.parent(n), holders)
    )
    return list(dict.fromkeys(map(frame.anywhere, (*chosen, *_empty_exits(test)))))


def _empty_exits(test: Ref) -> list[cst.CSTNode]:
    """Where a function gives None, if the test chooses between that and a result."""
    scope, tree = test.frame.scope, test.frame.tree
    leaving = [node for node in scope.exits if isinstance(node, cst.Return)]
    empty = [node for node in leaving if not node.value or syntax.dotted(node.value) == "None"]
    is_chosen = any(tree.within(node, test.parent.node) for node in leaving)
    if not is_chosen or len(empty) == len(leaving) or not isinstance(scope.node, cst.FunctionDef):
        return []
    end = [scope.node.body] if flow.passes(scope, scope.node.body) else []
    return [*(node.value or node for node in empty), *end]


def exposed(test: Ref, name: str) -> Iterator[tuple[Ref, list[Ref]]]:
    """Each read that may see a binding behind the test or none at all, with the bindings."""
    frame, scope = test.frame, test.frame.scope
    if not scope.owns(name) or name in scope.parameters or name in scope.looped or "." in name:
        return
    if scope.kind != "function" and any(test.session.index.global_name(test.path, name)[:2]):
        return
    for read in map(frame.anywhere, frame.tree.reads(name)):
        reaches = flow.reaching(scope, read.node, name) if read.frame is frame else []
        if any(other and frame.tree.within(other.target, test.parent.node) for other, _ in reaches):
            if any(other is None for other, _ in reaches):
                yield read, [frame.ref(b.target) for b, _ in reaches if b and b.kind in _SETTING]


def refuses_none(use: Ref) -> bool:
    match holder := use.parent.node:
        case cst.Attribute(value=inner) | cst.Subscript(value=inner) | cst.Call(func=inner):
            return inner is use.node
        case cst.For() | cst.CompFor():
            return holder.iter is use.node
        case cst.Assign():
            return isinstance(holder.targets[0].target, (cst.Tuple, cst.List))
        case cst.BinaryOperation():
            return not isinstance(holder.operator, (cst.Modulo, cst.BitOr))  # formats, or types
        case cst.Comparison(comparisons=[first, *_]) | (cst.ComparisonTarget() as first):
            return isinstance(first.operator, _ORDERINGS)
        case cst.FormattedStringExpression():
            return bool(holder.format_spec) and not holder.conversion
    return False


def is_tested_alike(use: Ref, test: Ref, is_none: follow.Holds) -> bool:
    """Whether the same words that chose the None guard this use the other way."""
    facts = (fact for fact in use.facts if is_none(fact.value))
    ways = {guard.holds for fact in facts for guard in fact.guards if guard.test.node is test.node}
    alike = (guard for guard in guards.context(use) if guard.test.text == test.text)
    return any(ways == {not guard.holds} for guard in alike)
