"""Where a new import goes: among its like, unless that would load a library before it is set up."""

from __future__ import annotations

import ast
import sys
import warnings
from collections.abc import Iterator, Sequence

from shardlint.findings import Edit, Location
from shardlint.project.index import Index
from shardlint.project.outline import imports_of

_LOADED_BY = {"jax": {"flax", "optax"}, "numpy": {"flax", "jax", "optax", "torch"}}
_SETTERS = ("environ", "putenv", "load_dotenv")


def statements(index: Index, path: str) -> list[ast.stmt]:
    """A file's top level; of one in syntax newer than this Python, the imports at its top."""
    lines = index.lines(path)
    starts = ("def ", "class ", "type ", "async ", "@")
    head = next((i for i, line in enumerate(lines) if line.startswith(starts)), len(lines))
    end = len(lines)
    while end > 0:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return ast.parse("\n".join(lines[:end])).body
        except SyntaxError as error:
            end = min(head, min(end, error.lineno or end) - 1)
    return []


def imports_above(body: Sequence[ast.stmt], row: int) -> list[ast.stmt]:
    return [n for n in body if isinstance(n, (ast.Import, ast.ImportFrom)) and n.lineno < row]


def _package(node: ast.stmt) -> str:
    first = imports_of(node)[0]
    return "" if first.level else first.module.partition(".")[0]


def _loading(body: Sequence[ast.stmt], row: int, package: str) -> ast.stmt | None:
    """The first import above a row that loads a package."""
    loaders = {package, *_LOADED_BY.get(package, ())}
    return next((node for node in imports_above(body, row) if _package(node) in loaders), None)


def _setting_rows(body: Sequence[ast.stmt]) -> Iterator[int]:
    """The rows that change the environment, or the path on which packages are sought."""
    for node in (inner for statement in body for inner in ast.walk(statement)):
        match node:
            case ast.Subscript(value=changed, ctx=ast.Store() | ast.Del()):
                names = {"environ"}
            case ast.AugAssign(target=changed):
                names = {"environ"}
            case ast.Call(func=ast.Attribute(changed, "setdefault" | "update" | "pop")):
                names = {"environ"}
            case ast.Call(func=ast.Attribute(changed, "insert" | "append")):
                names = {"path"}
            case ast.Call(func=changed):
                names = {"putenv", "load_dotenv"}
            case _:
                continue
        if getattr(changed, "attr", getattr(changed, "id", "")) in names:
            yield node.lineno


def _sets_up(index: Index, path: str, package: str) -> bool:
    """Whether a file changes the environment before it has loaded a package."""
    body = statements(index, path)
    return any(not _loading(body, row, package) for row in _setting_rows(body))


class Place:
    """For code on one row of a file."""

    def __init__(self, index: Index, path: str, row: int) -> None:
        self._index, self._path, self._row = index, path, row
        self._lines = index.lines(path)
        self.body = statements(index, path)

    def insertion(self, package: str, statement: str) -> Edit | None:
        is_standard = package in sys.stdlib_module_names
        if not self.body:
            return None
        if is_standard or _loading(self.body, self._row, package):
            # The joined cells do not show which are magics, or where a `%env` stands.
            is_notebook = self._path.endswith(".ipynb")
            return self._at_use(statement) if is_notebook else self._in_order(package, statement)
        if self._path.endswith(".ipynb") or self._is_set_up_somewhere(package):
            return None if self._is_set_up_after_use(package) else self._at_use(statement)
        return self._in_order(package, statement)

    def _is_set_up_somewhere(self, package: str) -> bool:
        index = self._index
        others = {unit.path for word in _SETTERS for unit in index.mentions_near(self._path, word)}
        paths = sorted({self._path, *others})
        return any(index.derived(_sets_up, path, package) for path in paths)

    def _is_set_up_after_use(self, package: str) -> bool:
        """Whether even an import just before its use comes too early."""
        block, position = self._block()
        if any(_setting_rows(block[position:])):
            return True
        index = self._index
        users = {unit.path for word in _SETTERS for unit in index.mentions_above(self._path, word)}
        return block is self.body and any(
            index.derived(_sets_up, path, package) for path in sorted(users - {self._path})
        )

    def _block(self) -> tuple[list[ast.stmt], int]:
        """The body of the innermost function around the row, or the file's, and the row's place."""
        block = self.body
        for node in (inner for statement in self.body for inner in ast.walk(statement)):
            if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
                first = node.body[0]
                starts_line = not self._lines[first.lineno - 1][: first.col_offset].strip()
                if starts_line and first.lineno <= self._row <= (node.end_lineno or 0):
                    block = node.body
        holding = (i for i, node in enumerate(block) if (node.end_lineno or 0) >= self._row)
        return block, next(holding, len(block) - 1)

    def _at_use(self, statement: str) -> Edit:
        """Above the statement that needs it and that statement's comments."""
        block, position = self._block()
        row = _first_row(block[position])
        indent = self._lines[row - 1].removesuffix(self._lines[row - 1].lstrip())
        top = max(3, (block[position - 1].end_lineno or 0) + 1 if position else 0)
        while row > top and self._lines[row - 2].startswith(indent + "#"):
            row -= 1
        return Edit(self._path, Location(row, 1), Location(row, 1), f"{indent}{statement}\n")

    def _in_order(self, package: str, statement: str) -> Edit:
        """Beside its package's other imports, else in order among those of its kind."""
        found = imports_above(self.body, self._row)
        is_standard = package in sys.stdlib_module_names
        others = [node for node in found if _package(node) != "__future__"]
        if kin := [node for node in others if _package(node) == package]:
            earlier = [n for n in kin if statement.startswith("from") or isinstance(n, ast.Import)]
            return (
                self._below(earlier[-1], statement) if earlier else self._above(kin[0], statement)
            )
        if loading := _loading(self.body, self._row, package):
            return self._below(loading, statement)
        peers = [n for n in others if (_package(n) in sys.stdlib_module_names) == is_standard]
        is_from = [isinstance(node, ast.ImportFrom) for node in peers]
        has_plain_first = is_from == sorted(is_from)
        for node in peers:
            if _package(node) > package or (has_plain_first and isinstance(node, ast.ImportFrom)):
                # The very top is for the standard library, which another edit may add to.
                is_top = node is others[0] and not is_standard
                return self._below(node, statement) if is_top else self._above(node, statement)
        if peers:
            return self._below(peers[-1], statement)
        if is_standard and others:
            return self._above(others[0], statement + "\n")
        has_docstring = ast.get_docstring(ast.Module(self.body, [])) is not None
        if last := found[-1] if found else self.body[0] if has_docstring else None:
            at = Location((last.end_lineno or 0) + 1, 1)
            return Edit(self._path, at, at, f"\n{statement}\n")
        return self._above(self.body[0], statement + "\n")

    def _above(self, node: ast.stmt, statement: str) -> Edit:
        at = Location(_first_row(node), 1)
        return Edit(self._path, at, at, statement + "\n")

    def _below(self, node: ast.stmt, statement: str) -> Edit:
        """At the end of its last line, and so ahead of a new group that starts below."""
        row = node.end_lineno or node.lineno
        at = Location(row, len(self._lines[row - 1]) + 1)
        return Edit(self._path, at, at, "\n" + statement)


def _first_row(node: ast.stmt) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
