"""The names that a test may leave unbound or None, and the uses that fail on them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.analysis.concrete.scopes import Binding
from shardlint.backward import claims, flow, follow, guards, operators, ranks, reach
from shardlint.backward.refs import Ref, Step
from shardlint.backward.values import Const, Value

_SETTING = ("assign", "define", "import")
_ORDERINGS = (cst.LessThan, cst.LessThanEqual, cst.GreaterThan, cst.GreaterThanEqual)


class Absence(NamedTuple):
    """On `rank`, what `use` reads is "unbound" or "None"."""

    use: Ref
    state: str
    rank: int
    trail: tuple[Step, ...]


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


def _refuses_none(use: Ref) -> bool:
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


def _is_tested_alike(use: Ref, test: Ref, is_none: follow.Holds) -> bool:
    """Whether the same words that chose the None guard this use the other way."""
    facts = (fact for fact in use.facts if is_none(fact.value))
    ways = {guard.holds for fact in facts for guard in fact.guards if guard.test.node is test.node}
    alike = (guard for guard in guards.context(use) if guard.test.text == test.text)
    return any(ways == {not guard.holds} for guard in alike)


def unbound_reads(test: Ref, name: str, binding: Binding) -> Iterator[Absence]:
    setter = test.at(binding.target)
    same = {claim for guard in setter.guards if guard.test is test for claim in claims.of(guard)}
    for read, setters in exposed(test, name):
        if any(claim in same for guard in read.guards for claim in claims.of(guard)):
            continue
        reached = [ranks.presence(at.guards) for at in setters]
        missing = [r for r in operators.RANKS if all(there[r] is False for there in reached)]
        for rank in missing if len(missing) < len(operators.RANKS) else ():
            if reach.runs_on(read, rank, test):
                yield Absence(read, "unbound", rank, (Step(setter, "set here"),))


def none_uses(test: Ref, none: Ref) -> Iterator[Absence]:
    """The uses that fail on a value which is this None on some ranks only."""

    def holds(value: Value) -> bool:
        return isinstance(value, Const) and any(site.node is none.node for site in value.sites)

    none.session.refill()
    none.session.ration(1500)
    for use in follow.uses(none, holds):
        if use is not none and _refuses_none(use) and not _is_tested_alike(use, test, holds):
            worlds = [guards.World(rank=rank) for rank in operators.RANKS]
            possible = [
                [f for f in use.facts if guards.all_hold(f.guards, w) is not False] for w in worlds
            ]
            is_none = [
                bool(facts) and all(holds(f.value) and not f.loose for f in facts)
                for facts in possible
            ]
            for rank in operators.RANKS if not all(is_none) else ():
                if is_none[rank] and reach.runs_on(use, rank, test):
                    yield Absence(use, "None", rank, possible[rank][0].trail)
