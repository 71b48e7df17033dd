"""How a codemod names a library function: by the file's own alias, or with a new import."""

from __future__ import annotations

import ast
from collections.abc import Iterator

import libcst as cst

from shardlint.analysis.concrete.scopes import Scope
from shardlint.analysis.refs import Ref
from shardlint.findings import Edit
from shardlint.fixes import namespace
from shardlint.fixes.import_place import Place, imports_above
from shardlint.project.outline import Import, bound_name, imports_of

_USUAL = {"numpy": "np", "jax.numpy": "jnp", "flax.jax_utils": "jax_utils"}


class Namer:
    """Spells names for code at one place. `edits` is None once a name could not be had."""

    def __init__(self, at: Ref) -> None:
        self._at, self._index, self._path = at, at.session.index, at.path
        self._row = at.frame.tree.span(at.node)[0].row
        self._place = Place(self._index, self._path, self._row)
        self.edits: list[Edit] | None = []

    def __call__(self, name: str) -> str:
        module, _, function = name.rpartition(".")
        if module == "jax.tree" and not self._calls_into(module):  # jax 0.4.24 has no `jax.tree`
            return self(f"jax.tree_util.tree_{function}")
        spellings = [found for entry in self._visible() if (found := _spelling(entry, name))]
        is_roundabout = module in _USUAL and all(s.count(".") > 1 for s in spellings)
        if spellings and not is_roundabout:
            return min(spellings, key=len)
        if imported := self._import(module if module in _USUAL else module.partition(".")[0], name):
            return imported
        if not spellings:
            self.edits = None
        return spellings[0] if spellings else name

    def node(self, name: str) -> cst.BaseExpression:
        return cst.parse_expression(self(name))

    def _import(self, module: str, name: str) -> str:
        """Adds an import, and spells a name by it. No star import carries a name like `_math`."""
        usual, package = _USUAL.get(module, module), module.partition(".")[0]
        local = next((n for n in (usual, "_" + usual) if self._is_free(n, module)), None)
        if not local or self.edits is None or self._is_hidden_by_project(package):
            return ""
        parent, _, last = module.rpartition(".")
        statement = (
            f"from {parent} import {last}" if parent and last == local else f"import {module}"
        )
        statement += f" as {local}" * (local != last)
        if not (edit := self._place.insertion(package, statement)):
            return ""
        self.edits.append(edit)
        return local + name[len(module) :]

    def _is_hidden_by_project(self, package: str) -> bool:
        """Whether a file of that name stands beside this one, and would be imported instead."""
        stem = self._index.find_module(self._path, package, 0)
        return bool(stem and self._index.module_file(stem) == f"{stem}.py")

    def _calls_into(self, module: str) -> bool:
        """Whether the file calls a function of a module, and so runs on versions that have it."""
        prefixes = tuple(f"{s}." for entry in self._visible() if (s := _spelling(entry, module)))
        nodes = (node for statement in self._place.body for node in ast.walk(statement))
        return any(
            ast.unparse(node.func).startswith(prefixes)
            for node in nodes
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
        )

    def _scopes(self) -> Iterator[Scope]:
        scope: Scope | None = self._at.frame.scope
        while scope and scope.kind != "module":
            yield scope
            scope = scope.parent

    def _is_local(self, name: str) -> bool:
        scopes = (self._at.frame.scope, *self._scopes())
        return any(name in scope.looped for scope in scopes) or any(
            scope.owns(name) or name in scope.declared for scope in self._scopes()
        )

    def _is_free(self, name: str, module: str) -> bool:
        """Whether binding a name to a module neither shadows anything nor is shadowed."""
        index, path = self._index, self._path
        if self._is_local(name) or namespace.own_meanings(index, path, name):
            return False
        starred = namespace.starred_meanings(index, path, name)
        is_brought = bool(starred - {"*"} if name.startswith("_") else starred)
        return not is_brought and not namespace.would_leak(index, path, name, module)

    def _is_intact(self, entry: Import) -> bool:
        """Whether an import's name means just that. No library rebinds `jax` or `np` by a star."""
        index, path, name = self._index, self._path, bound_name(entry)
        meaning = namespace.meaning(entry)
        others = namespace.own_meanings(index, path, name)
        others |= namespace.starred_meanings(index, path, name)
        is_conventional = name in (meaning, _USUAL.get(meaning))
        return others <= ({meaning, "*"} if is_conventional else {meaning})

    def _visible(self) -> Iterator[Import]:
        """Imports that have surely run, and that nothing shadows."""
        tree = self._at.frame.tree
        inner: list[Scope] = []
        for scope in self._scopes():
            for name, (first, *others) in scope.bindings.items():
                if first.imported and not others and not any(s.owns(name) for s in inner):
                    block = tree.parent(tree.parent(first.target))
                    is_earlier = tree.order(first.target) < tree.order(self._at.node)
                    if is_earlier and tree.within(self._at.node, block):
                        yield first.imported
            inner.append(scope)
        for node in imports_above(self._place.body, self._row):
            for entry in imports_of(node):
                if not self._is_local(bound_name(entry)) and self._is_intact(entry):
                    yield entry


def _spelling(entry: Import, name: str) -> str:
    meaning = namespace.meaning(entry)
    if name == meaning or name.startswith(meaning + "."):
        return bound_name(entry) + name[len(meaning) :]
    return ""
