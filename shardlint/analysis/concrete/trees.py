"""Units parsed on demand, with each node's parent, scope and place in its file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import libcst as cst

from shardlint.analysis.concrete.scopes import RECORDED, Scope
from shardlint.analysis.concrete.syntax import children, first_word
from shardlint.findings import Location
from shardlint.project.index import Index, UnitId
from shardlint.project.text import column_as_written

_SCOPES: dict[type, str] = {
    cst.FunctionDef: "function",
    cst.Lambda: "function",
    cst.ClassDef: "class",
}
_HOLD_A_VALUE = frozenset({cst.Attribute, cst.Arg, cst.Element, cst.Expr, cst.Index})


def _parse(text: str) -> cst.Module:
    """Without each node's check of its own fields, a quarter of the cost of parsing.

    Those checks are for nodes that a program builds; `ast` has accepted this text already.
    """
    check = vars(cst.CSTNode).get("__post_init__")
    if check is None:
        return cst.parse_module(text)
    cst.CSTNode.__post_init__ = tuple  # type: ignore[method-assign, assignment]
    try:
        return cst.parse_module(text)
    finally:
        cst.CSTNode.__post_init__ = check  # type: ignore[method-assign]


class Forest:
    def __init__(self, index: Index) -> None:
        self.index = index
        self.lines = 0
        self._trees: dict[UnitId, Tree] = {}

    def tree(self, unit: UnitId) -> Tree:
        self.index.unit(unit)  # a job depends on both, whoever parsed the tree
        self.index.aliases(unit.path)
        if unit not in self._trees:
            tree = self._trees[unit] = Tree(self.index, unit)
            self.lines += tree.lines
        return self._trees[unit]


class Tree:
    """`words` finds nodes by `x`, `.x`, `def x`, and `'x` for strings that start so."""

    def __init__(self, index: Index, unit: UnitId) -> None:
        self.id = unit
        self.path = unit.path
        self.unit = index.unit(unit)
        self.aliases = index.aliases(unit.path)
        text = index.text(unit)
        # Dedenting would change multi-line strings and columns; a header changes neither.
        self._header = "if 1:\n" if self.unit.kind != "module" and text[:1] in " \t" else ""
        self._text = self._header + text
        self.lines = text.count("\n")
        try:
            self.module = _parse(self._text)
        except (cst.ParserSyntaxError, cst.CSTValidationError, RecursionError):
            self.module = self._stand_in()
        self.words: dict[str, list[cst.CSTNode]] = {}
        self.targets: set[int] = set()
        self.memo: dict[Any, Any] = {}
        self._inner: dict[int, Scope] = {}
        self._places: dict[int, tuple[cst.CSTNode, Scope, int]] = {}
        is_module = self.unit.kind == "module"
        self.outside = Scope(self, self.module, "module" if is_module else "outside", None)
        self._index_nodes()
        self.top = self.outside if is_module else next(iter(self._inner.values()))

    def _stand_in(self) -> cst.Module:
        """For the rare code that Python accepts and LibCST does not: nothing is known of it."""
        forms = {"class": "class {}(...): ...", "function": "def {}(*a, **k): return a[0]()"}
        self._header, self._text = "", forms.get(self.unit.kind, "").format(self.unit.name)
        return cst.parse_module(self._text)

    def _index_nodes(self) -> None:
        places, words = self._places, self.words
        kind: type
        stack: list[tuple[Any, Any, Scope]] = [(self.module, self.module, self.outside)]
        while stack:
            node, parent, scope = stack.pop()
            places[id(node)] = (parent, scope, len(places))
            kind = type(node)
            # The commonest nodes come first, and skip the general search for children.
            if kind is cst.Name:
                words.setdefault(node.value, []).append(node)
                continue
            if kind is cst.Attribute:
                words.setdefault("." + node.attr.value, []).append(node)
            if kind in _HOLD_A_VALUE:
                stack.append((node.value, node, scope))
                continue
            if kind is cst.SimpleString or kind is cst.FormattedString:
                words.setdefault("'" + first_word(node), []).append(node)
            elif kind in RECORDED:
                scope.record(node)
            if kind in _SCOPES:
                inner = self._inner[id(node)] = Scope(self, node, _SCOPES[kind], scope)
                words.setdefault("def " + inner.name, []).append(node)
                stack.append((node.body, node, inner))
                stack += [(c, node, scope) for c in reversed(children(node)) if c is not node.body]
            else:
                for child in reversed(children(node)):
                    stack.append((child, node, scope))

    def parent(self, node: cst.CSTNode) -> cst.CSTNode:
        """The module is its own parent."""
        return self._places[id(node)][0]

    def scope(self, node: cst.CSTNode) -> Scope:
        return self._places[id(node)][1]

    def order(self, node: cst.CSTNode) -> int:
        return self._places[id(node)][2]

    def inner(self, definition: cst.CSTNode) -> Scope:
        return self._inner[id(definition)]

    def ancestors(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        """From the node's parent up to the definition or module whose scope it is in."""
        top = self.scope(node).node
        while node is not top:
            node = self.parent(node)
            yield node

    def within(self, node: cst.CSTNode, outer: cst.CSTNode) -> bool:
        while node is not outer and node is not self.module:
            node = self.parent(node)
        return node is outer

    def reads(self, word: str) -> list[cst.CSTNode]:
        return [node for node in self.words.get(word, ()) if id(node) not in self.targets]

    @cached_property
    def _ranges(self) -> tuple[Mapping[cst.CSTNode, Any], list[str], list[str], list[int]]:
        from libcst.metadata import MetadataWrapper, PositionProvider

        ranges = MetadataWrapper(self.module, unsafe_skip_copy=True).resolve(PositionProvider)
        rows = [0] * bool(self._header) + self.unit.rows()
        return ranges, self.module.code.split("\n"), self._text.split("\n"), rows

    def span(self, node: cst.CSTNode) -> tuple[Location, Location]:
        """Without the node's own parentheses."""
        found = self._ranges[0][node]
        return self._locate(found.start), self._locate(found.end)

    def _locate(self, position: Any) -> Location:
        _, printed, written, rows = self._ranges
        line = min(position.line, len(rows), len(written)) - 1
        column = column_as_written(printed[line], written[line], position.column)
        return Location(rows[line], column + 1)
