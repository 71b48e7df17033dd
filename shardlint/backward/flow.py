"""Which bindings reach a place, and under which conditions. Syntax only."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import libcst as cst

from shardlint.analysis.concrete.scopes import Binding, Scope
from shardlint.analysis.concrete.syntax import COMPREHENSIONS, dotted

Condition = tuple[cst.BaseExpression, bool]
Path = tuple[Condition, ...]
Reach = tuple[Binding | None, Path]  # None stands for what the name held on entry
_Effect = tuple[list[Reach], Path | None]  # what is bound, and how control passes with no binding

_BLOCKS = frozenset(
    {cst.IndentedBlock, cst.SimpleStatementSuite, cst.SimpleStatementLine, cst.Module}
)
_LEAVES = frozenset({cst.Return, cst.Raise, cst.Break, cst.Continue})
_STOPS = frozenset({"exit", "quit", "sys.exit", "os._exit", "self.skipTest", "pytest.skip"})
_MOST = 40  # ways to reach one place
LOOPS = (cst.For, cst.While)


def reaching(scope: Scope, node: cst.CSTNode, key: str) -> list[Reach]:
    """The bindings of a name or dotted path that a read at `node` may see."""
    memo = (id(node), key if key in scope.bindings else "")
    if memo not in scope.tree.memo:
        scope.tree.memo[memo] = _with_entry(_flow(scope, memo[1]).before(node, scope.node))
    found: list[Reach] = scope.tree.memo[memo]
    return found


def at_exit(scope: Scope, key: str) -> list[Reach]:
    flow = _flow(scope, key)
    body = scope.node if scope.kind == "module" else getattr(scope.node, "body", scope.node)
    found = _with_entry(flow.through(body))
    for leave in scope.exits:
        if type(leave) is cst.Return:
            found += reaching(scope, leave, key)
    return found


def conditions(scope: Scope, node: cst.CSTNode) -> Path:
    """What must hold for `node` to run: the tests around it, and the exits before it."""
    return next((path for _, path in reaching(scope, node, "")), ())


def passes(scope: Scope, statement: cst.CSTNode) -> bool:
    """Whether control may run off the end of a statement or block."""
    return _flow(scope, "").through(statement)[1] is not None


def loops_around(scope: Scope, node: cst.CSTNode) -> list[cst.For | cst.While]:
    """Innermost first."""
    chain = [node, *scope.tree.ancestors(node)]
    pairs = pairwise(chain)
    return [outer for inner, outer in pairs if isinstance(outer, LOOPS) and inner is outer.body]


def _with_entry(effect: _Effect) -> list[Reach]:
    found, passing = effect
    return found[:_MOST] if passing is None else [*found[:_MOST], (None, passing)]


def _flow(scope: Scope, key: str) -> _Flow:
    if (scope, key) not in scope.tree.memo:
        scope.tree.memo[scope, key] = _Flow(scope, key)
    flow: _Flow = scope.tree.memo[scope, key]
    return flow


def _then(first: _Effect, second: _Effect) -> _Effect:
    later, passing = second
    if passing is None:
        return second
    earlier = [(binding, path + passing) for binding, path in first[0]]
    return later + earlier, None if first[1] is None else first[1] + passing


def _either(effects: Sequence[_Effect]) -> _Effect:
    passing = [path for _, path in effects if path is not None]
    shared = [c for c in passing[0] if all(c in path for path in passing[1:])] if passing else None
    found = {binding: path for reached, _ in effects for binding, path in reached}
    return list(found.items()), None if shared is None else tuple(shared)


def _under(condition: Condition, effect: _Effect) -> _Effect:
    found, passing = effect
    guarded = [(binding, (condition, *path)) for binding, path in found]
    return guarded, None if passing is None else (condition, *passing)


class _Flow:
    """The effect of statements on one name. A loop is taken to run at least once."""

    def __init__(self, scope: Scope, key: str) -> None:
        self.scope = scope
        self.tree = scope.tree
        self.bindings = scope.bindings.get(key, [])
        self.own: dict[int, Binding] = {}  # by the statement or header that makes it
        self.holders: set[int] = set()
        self.effects: dict[int, _Effect] = {}
        self.plain = _flow(scope, "") if key else self
        statements = (cst.BaseSmallStatement, cst.BaseCompoundStatement)
        for binding in self.bindings:
            chain = [binding.target, *self.tree.ancestors(binding.target)]
            self.holders.update(map(id, chain))
            holders = (
                n for n in chain if isinstance(n, (*statements, cst.ExceptHandler, cst.MatchCase))
            )
            holder = id(next(holders, scope.node))
            if holder not in self.own or binding.kind not in ("mutate", "opaque"):
                self.own[holder] = binding

    def header(self, node: cst.CSTNode) -> _Effect:
        binding = self.own.get(id(node))
        return ([(binding, ())], None) if binding else ([], ())

    def block(self, statements: Sequence[cst.CSTNode]) -> _Effect:
        effect: _Effect = ([], ())
        for statement in reversed(statements):
            earlier = self.through(statement)
            if earlier != ([], ()):
                effect = _then(earlier, effect)
                if effect[1] is None:
                    break
        return effect

    def through(self, node: Any) -> _Effect:
        if id(node) not in self.holders and self.plain is not self:
            return self.plain.through(node)
        if id(node) not in self.effects:
            self.effects[id(node)] = self._through(node)
        return self.effects[id(node)]

    def _through(self, node: Any) -> _Effect:
        kind = type(node)
        if kind in _BLOCKS:
            return self.block(node.body)
        if kind in _LEAVES:
            return [], None
        if kind is cst.Assert:
            failing = dotted(node.test) == "False"
            return ([], None) if failing else _then(self.header(node), ([], ((node.test, True),)))
        if kind is cst.Expr and type(node.value) is cst.Call and dotted(node.value.func) in _STOPS:
            return [], None
        if kind is cst.If:
            body = _under((node.test, True), self.through(node.body))
            other = _under((node.test, False), self._optional(node.orelse))
            return _then(self.header(node), _either([body, other]))
        if kind in (cst.Else, cst.Finally, cst.With, cst.ExceptHandler, cst.MatchCase):
            return _then(self.header(node), self.through(node.body))
        if kind is cst.Try:
            whole = _then(self.through(node.body), self._optional(node.orelse))
            caught = [_then(self._partly(node.body), self.through(h)) for h in node.handlers]
            return _then(_either([whole, *caught]), self._optional(node.finalbody))
        if kind is cst.Match:
            cases = [self.through(case) for case in node.cases]
            total = type(node.cases[-1].pattern) is cst.MatchAs
            return _either(cases if total else [*cases, ([], ())])
        if kind in LOOPS and id(node) in self.holders:
            found, passing = _then(self.header(node), self._one_round(node))
            return _either([(found, passing and ()), (self._optional(node.orelse)[0], None)])
        return self.header(node)

    def _optional(self, node: cst.CSTNode | None) -> _Effect:
        return self.through(node) if node else ([], ())

    def _partly(self, block: cst.CSTNode) -> _Effect:
        """A block that may have been left anywhere."""
        return [(b, ()) for b in self.bindings if self.tree.within(b.target, block)], ()

    def _one_round(self, loop: cst.For | cst.While, *, again: bool = False) -> _Effect:
        kinds = (cst.Continue,) if again else (cst.Continue, cst.Break)
        jumps = [
            self.before(jump, loop)
            for jump in self.scope.exits
            if isinstance(jump, kinds) and loops_around(self.scope, jump)[:1] == [loop]
        ]
        return _either([self.through(loop.body), *jumps])

    def before(self, node: cst.CSTNode, top: cst.CSTNode) -> _Effect:
        """The effect of all that runs between entering `top` and reaching `node`."""
        effect: _Effect = ([], ())
        child = node
        while effect[1] is not None and child is not top:
            parent = self.tree.parent(child)
            if parent is top and type(top) is not cst.Module:
                break
            effect = _then(self._entering(parent, child, node), effect)
            child = parent
        return effect

    def _entering(self, parent: Any, child: cst.CSTNode, node: cst.CSTNode) -> _Effect:
        kind = type(parent)
        if kind in _BLOCKS:
            position = next(i for i, other in enumerate(parent.body) if other is child)
            return self.block(parent.body[:position])
        if (kind is cst.If or kind is cst.IfExp) and child is not parent.test:
            return _then(self.header(parent), ([], ((parent.test, child is parent.body),)))
        if kind is cst.BooleanOperation and child is parent.right:
            return [], ((parent.left, type(parent.operator) is cst.And),)
        if kind in COMPREHENSIONS and child is not parent.for_in:
            return [], tuple((clause.test, True) for clause in parent.for_in.ifs)
        if kind in LOOPS and child is not getattr(parent, "iter", None):
            repeated = self._one_round(parent, again=True)[0] if id(parent) in self.holders else []
            tested = kind is cst.While and child is parent.body
            test: _Effect = ([], ((parent.test, True),) if tested else ())
            return _then(_then((repeated, ()), self.header(parent)), test)
        if kind is cst.Try and child is not parent.body:
            if child is parent.orelse:
                return self.through(parent.body)
            found = self._partly(parent if child is parent.finalbody else parent.body)[0]
            return [
                (b, path) for b, path in found if b and not self.tree.within(b.target, child)
            ], ()
        if (binding := self.own.get(id(parent))) is None:
            return [], ()
        if kind in (cst.With, cst.ExceptHandler, cst.MatchCase) and child is parent.body:
            return self.header(parent)
        walrus = self.tree.parent(binding.target)
        earlier = type(walrus) is cst.NamedExpr and not self.tree.within(node, walrus)
        return self.header(parent) if earlier else ([], ())
