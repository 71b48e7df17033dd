"""How a codemod names a library function: by the file's own alias, or with a new import."""

from __future__ import annotations

import ast
import sys
import warnings
from collections.abc import Iterator

import libcst as cst

from shardlint.analysis.refs import Ref
from shardlint.analysis.scopes import Scope
from shardlint.findings import Edit, Location
from shardlint.project.outline import Import, bound_name, imports_of

_USUAL = {
    "numpy": ("np", "import numpy as np"),
    "jax.numpy": ("jnp", "import jax.numpy as jnp"),
    "flax.jax_utils": ("jax_utils", "from flax import jax_utils"),
}


class Namer:
    """Spells names for code at one place. `edits` is None once a name could not be had."""

    def __init__(self, at: Ref) -> None:
        self._at = at
        self._row = at.frame.tree.span(at.node)[0].row
        self.edits: list[Edit] | None = []
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._body = ast.parse("\n".join(at.session.index.lines(at.path))).body
        except SyntaxError:  # newer than this Python; the imports at its top are not
            self._body = _leading_statements(at.session.index.lines(at.path))

    def __call__(self, name: str) -> str:
        module, _, function = name.rpartition(".")
        spellings = [found for entry in self._visible() if (found := _spelling(entry, name))]
        is_roundabout = module in _USUAL and all(s.count(".") > 1 for s in spellings)
        if spellings and not is_roundabout:
            return min(spellings, key=len)
        top = module.partition(".")[0]
        local, statement = _USUAL.get(module, (top, f"import {top}"))
        if self._is_taken(local) or self.edits is None or not self._body:
            if spellings:
                return spellings[0]
            self.edits = None
        else:
            self.edits.append(self._insertion(top, statement))
        return f"{local}.{function}" if module in _USUAL else name

    def node(self, name: str) -> cst.BaseExpression:
        return cst.parse_expression(self(name))

    def _scopes(self) -> Iterator[Scope]:
        scope: Scope | None = self._at.frame.scope
        while scope and scope.kind != "module":
            yield scope
            scope = scope.parent

    def _is_local(self, name: str) -> bool:
        return any(scope.owns(name) or name in scope.looped for scope in self._scopes())

    def _is_taken(self, name: str) -> bool:
        return self._is_local(name) or any(self._at.session.index.global_name(self._at.path, name))

    def _visible(self) -> Iterator[Import]:
        """Imports that have surely run, and that nothing shadows."""
        tree = self._at.frame.tree
        for scope in self._scopes():
            for bindings in scope.bindings.values():
                first = bindings[0]
                if len(bindings) == 1 and first.imported:
                    block = tree.parent(tree.parent(first.target))
                    is_earlier = tree.order(first.target) < tree.order(self._at.node)
                    if is_earlier and tree.within(self._at.node, block):
                        yield first.imported
        for node in self._imports():
            for entry in imports_of(node):
                name = bound_name(entry)
                found = self._at.session.index.global_name(self._at.path, name)
                if not (self._is_local(name) or found.assigned or found.definitions):
                    yield entry

    def _imports(self) -> list[ast.stmt]:
        kinds = (ast.Import, ast.ImportFrom)
        return [node for node in self._body if isinstance(node, kinds) and node.lineno < self._row]

    def _insertion(self, package: str, statement: str) -> Edit:
        """Beside its package's other imports, else in order among those of its kind."""
        found = [(node, imports_of(node)[0].module.partition(".")[0]) for node in self._imports()]
        is_standard = package in sys.stdlib_module_names
        others = [(node, top) for node, top in found if top != "__future__"]
        if kin := [node for node, top in others if top == package]:
            earlier = [n for n in kin if statement.startswith("from") or isinstance(n, ast.Import)]
            return (
                self._below(earlier[-1], statement) if earlier else self._above(kin[0], statement)
            )
        peers = [(n, top) for n, top in others if (top in sys.stdlib_module_names) == is_standard]
        for node, top in peers:
            if top > package or isinstance(node, ast.ImportFrom):
                # The very top is for the standard library, which another edit may add to.
                is_top = node is others[0][0] and not is_standard
                return self._below(node, statement) if is_top else self._above(node, statement)
        if peers:
            return self._below(peers[-1][0], statement)
        if is_standard and others:
            return self._above(others[0][0], statement + "\n")
        has_docstring = ast.get_docstring(ast.Module(self._body, [])) is not None
        if last := found[-1][0] if found else self._body[0] if has_docstring else None:
            at = Location((last.end_lineno or 0) + 1, 1)
            return Edit(self._at.path, at, at, f"\n{statement}\n")
        return self._above(self._body[0], statement + "\n")

    def _above(self, node: ast.stmt, statement: str) -> Edit:
        at = Location(min(n.lineno for n in (node, *getattr(node, "decorator_list", ()))), 1)
        return Edit(self._at.path, at, at, statement + "\n")

    def _below(self, node: ast.stmt, statement: str) -> Edit:
        """At the end of its last line, and so ahead of a new group that starts below."""
        row = node.end_lineno or node.lineno
        at = Location(row, len(self._at.session.index.lines(self._at.path)[row - 1]) + 1)
        return Edit(self._at.path, at, at, "\n" + statement)


def _spelling(entry: Import, name: str) -> str:
    if entry.level or entry.member == "*":
        return ""
    meaning = entry.module if entry.local else entry.module.partition(".")[0]
    meaning += "." + entry.member if entry.member else ""
    if name == meaning or name.startswith(meaning + "."):
        return bound_name(entry) + name[len(meaning) :]
    return ""


def _leading_statements(lines: list[str]) -> list[ast.stmt]:
    starts = ("def ", "class ", "type ", "async ", "@")
    end = next((i for i, line in enumerate(lines) if line.startswith(starts)), len(lines))
    while end:
        try:
            return ast.parse("\n".join(lines[:end])).body
        except SyntaxError as error:
            end = min(end, error.lineno or end) - 1
    return []
