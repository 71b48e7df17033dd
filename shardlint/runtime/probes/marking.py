"""Marks the project's branches and loops, so that the ways of two ranks can be compared."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from types import UnionType

from shardlint.runtime.probes.syntax import Syntax, called_name
from shardlint.runtime.records.marks import ARM, ENTRY, EVERY_ROW, HANDLER, TEST, TURN, Mark
from shardlint.runtime.records.plan import Place

_PASSES_KEPT = 32  # of one mark between two collectives; a hot loop must not fill the memory
_EXITS = frozenset({"exit", "quit", "_exit"})
_Loop = ast.For | ast.While
_Scope = ast.FunctionDef | ast.AsyncFunctionDef | ast.Module


class Way:
    """The marks passed since the last collective, and the pass that each loop is in."""

    def __init__(self) -> None:
        self._passed: list[str] = []
        self._counts: dict[str, int] = {}
        self._turns: dict[Place, int] = {}
        self._loops: dict[str, dict[Place, Mark]] = defaultdict(dict)
        self._effects: dict[str, tuple[Place, bool]] = {}

    def expect(self, mark: Mark) -> None:
        if mark.kind in (ENTRY, TURN):
            self._effects[mark.key] = mark.place, mark.kind == TURN
        if mark.kind == TURN:
            self._loops[mark.filename][mark.place] = mark

    def passed(self, key: str) -> None:
        if effect := self._effects.get(key):
            loop, is_turn = effect
            self._turns[loop] = self._turns.get(loop, 0) + 1 if is_turn else 0
        if (count := self._counts.get(key, 0)) < _PASSES_KEPT:
            self._counts[key] = count + 1
            self._passed.append(key)

    def take(self) -> list[str]:
        passed, self._passed, self._counts = self._passed, [], {}
        return passed

    def turns_around(self, stack: list[Place]) -> list[int]:
        return [
            self._turns.get(loop, 0)
            for place in stack
            for loop, mark in self._loops.get(place.filename, {}).items()
            if mark.controls(place)
        ]


def marks(syntax: Syntax, scope: ast.AST) -> Iterator[tuple[Mark, ast.stmt]]:
    """Each mark of a function or a module's own code, with the statement that it goes before."""

    def mark(kind: str, row: int, rows: tuple[int, int], skips: bool = False) -> Mark:
        return Mark(kind, row, *rows, skips, syntax.name)

    for node in own_nodes(scope):
        match node:
            case ast.If():
                rows, skips = _reach(syntax, node)
                yield mark(TEST, node.lineno, rows), node
                yield mark(ARM, node.lineno, rows, skips), node.body[0]
            case ast.For() | ast.While():
                yield mark(ENTRY, node.lineno, _rows(node)), node
                yield mark(TURN, node.lineno, _rows(node)), node.body[0]
            case ast.Try():
                for handler in node.handlers:
                    yield mark(HANDLER, handler.lineno, *_reach(syntax, node)), handler.body[0]
            case ast.Match():
                for arm in node.cases:
                    yield mark(ARM, arm.pattern.lineno, *_reach(syntax, node)), arm.body[0]


def scopes(syntax: Syntax) -> list[ast.AST]:
    return [node for node in ast.walk(syntax.tree) if isinstance(node, _Scope)]


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """What is inside a node, less the functions and classes that it defines."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, _Scope | ast.ClassDef):
            yield child
            yield from own_nodes(child)


def _reach(syntax: Syntax, branch: ast.stmt) -> tuple[tuple[int, int], bool]:
    """The rows whose running a branch decides, and whether it skips a pass for good."""
    inside = list(own_nodes(branch))
    if any(called_name(node) in _EXITS for node in inside):
        return EVERY_ROW, False
    if any(isinstance(node, ast.Return | ast.Raise) for node in inside):
        return _rows(_around(syntax, branch, _Scope) or branch), False
    loop = _around(syntax, branch, _Loop)
    jumps = (node for node in inside if isinstance(node, ast.Break | ast.Continue))
    if loop and any(_around(syntax, jump, _Loop) is loop for jump in jumps):
        ways_out = (node for node in own_nodes(loop) if isinstance(node, ast.Break | ast.Return))
        return _rows(loop), isinstance(loop, ast.For) and not any(ways_out)
    return _rows(branch), False


def _around(syntax: Syntax, node: ast.AST, kinds: UnionType) -> ast.AST | None:
    parent = syntax.parent(node)
    return parent if parent is None or isinstance(parent, kinds) else _around(syntax, parent, kinds)


def _rows(node: ast.AST) -> tuple[int, int]:
    last = node.body[-1] if isinstance(node, ast.Module) else node
    return getattr(node, "lineno", 1), getattr(last, "end_lineno", 1)
