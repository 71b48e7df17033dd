"""Adds calls of the probes to a syntax tree. Every original node keeps its position."""

from __future__ import annotations

import ast
import copy
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, TypeVar

from shardlint.runtime.probes.sites import Site

PROBES = "__shardlint__"
_N = TypeVar("_N", bound=ast.AST)


def instrument(tree: ast.Module, sites: Iterable[Site]) -> ast.Module:
    _Rewriter(sites).visit(tree)
    first = next((i for i, node in enumerate(tree.body) if not _must_lead(node)), len(tree.body))
    probes = ast.ImportFrom("shardlint.runtime.probes", [ast.alias("calls", PROBES)], 0)
    tree.body.insert(first, _placed(probes, tree.body[min(first, len(tree.body) - 1)]))
    return tree


class _Rewriter(ast.NodeTransformer):
    def __init__(self, sites: Iterable[Site]) -> None:
        self._around: dict[ast.AST, list[tuple[str, tuple[str | int, ...]]]] = defaultdict(list)
        self._before: dict[ast.AST, list[ast.expr]] = defaultdict(list)
        self._guarded: set[ast.AST] = set()
        for site in sites:
            if site.result is None:
                probe = _probe("passed" if site.mark else "reached", (site.key,), *site.operands)
                self._before[site.statement].append(probe)
                continue
            self._guarded.add(site.statement)
            for slot, operand in enumerate(site.operands):
                if isinstance(getattr(operand, "ctx", None), ast.Store):
                    peek = _probe("operand", (site.key, slot), _loaded(operand))
                    self._before[site.statement].append(peek)
                else:
                    self._around[operand].append(("operand", (site.key, slot)))
            self._around[site.result].append(("result", (site.key,)))

    def visit(self, node: ast.AST) -> Any:
        self.generic_visit(node)
        if isinstance(node, ast.expr):
            return self._expression(node)
        return self._statement(node) if isinstance(node, ast.stmt) else node

    def _expression(self, node: ast.expr) -> ast.expr:
        wrapped = node
        for name, constants in self._around.get(node, ()):
            wrapped = _probe(name, constants, wrapped)
        if wrapped is node:
            return node
        # The compiler folds this away. It keeps the probes out of pytest's assertion messages.
        return _placed(ast.IfExp(ast.Constant(True), wrapped, ast.Constant(None)), node)

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        before: list[ast.stmt] = [ast.Expr(probe) for probe in self._before.get(node, ())]
        inner = node
        if node in self._guarded:
            handler = ast.ExceptHandler(None, None, [ast.Expr(_probe("raised", ())), ast.Raise()])
            inner = ast.Try([node], [handler], [], [])
        return [_placed(statement, node) for statement in (*before, inner)]


def _probe(name: str, constants: tuple[str | int, ...], *values: ast.expr) -> ast.expr:
    function = ast.Attribute(ast.Name(PROBES, ast.Load()), name, ast.Load())
    return ast.Call(function, [*map(ast.Constant, constants), *values], [])


def _loaded(target: ast.expr) -> ast.expr:
    loaded: Any = copy.deepcopy(target)
    loaded.ctx = ast.Load()
    return loaded  # type: ignore[no-any-return]


def _placed(new: _N, old: ast.AST) -> _N:
    return new if new is old else ast.fix_missing_locations(ast.copy_location(new, old))


def _must_lead(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(value=ast.Constant(value=str())) | ast.ImportFrom(module="__future__"):
            return True
    return False
