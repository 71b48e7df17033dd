"""From the `ast` nodes that the interpreter reads to the LibCST nodes that rules get, and back."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.analysis.concrete.trees import Tree
from shardlint.analysis.contexts import Written
from shardlint.findings import Location

Span = tuple[Location, Location]
_NAMED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_KINDS: tuple[tuple[type | tuple[type, ...], type | tuple[type, ...]], ...] = (
    (ast.Starred, (cst.Arg, cst.StarredElement)),
    (ast.Slice, cst.Slice),
    (ast.expr, cst.BaseExpression),
    (ast.arg, cst.Param),
    (ast.ExceptHandler, cst.ExceptHandler),
    (ast.stmt, (cst.BaseSmallStatement, cst.BaseCompoundStatement)),
)


class NoNode(Exception):
    """LibCST has no node for a place, as in the rare code that it cannot parse."""


def span(node: ast.AST, lines: Sequence[str]) -> Span:
    """In characters, where `ast` counts bytes. Of a definition, its name."""
    if isinstance(node, Written):
        return node.span.start, node.span.end

    def at(row: int, offset: int) -> Location:
        line = lines[row - 1] if row <= len(lines) else ""
        before = line.encode(errors="surrogatepass")[:offset].decode(errors="ignore")
        return Location(row, (offset if line.isascii() else len(before)) + 1)

    fields = vars(node.iter if isinstance(node, ast.comprehension) else node)
    start = at(fields.get("lineno", 1), fields.get("col_offset", 0))
    if isinstance(node, _NAMED):
        line, keyword = lines[start.row - 1], "class" if isinstance(node, ast.ClassDef) else "def"
        column = line.find(node.name, line.find(keyword) + len(keyword)) + 1 or start.column
        return Location(start.row, column), Location(start.row, column + len(node.name))
    return start, at(fields.get("end_lineno", 1), fields.get("end_col_offset", 0))


def outer_span(tree: Tree, node: cst.CSTNode) -> Span:
    """The span that `ast` gives the same node."""
    if isinstance(node, (cst.FunctionDef, cst.ClassDef)):
        return tree.span(node.name)
    if isinstance(node, (cst.Tuple, cst.GeneratorExp)) and node.lpar:
        return tree.span(node.lpar[-1])[0], tree.span(node.rpar[0])[1]
    if isinstance(node, cst.GeneratorExp) and isinstance(
        call := tree.parent(tree.parent(node)), cst.Call
    ):
        return tree.span(call.func)[1], tree.span(call)[1]
    return tree.span(node)


def concrete(tree: Tree, node: ast.AST, lines: Sequence[str]) -> cst.CSTNode:
    if isinstance(node, ast.Module):
        return tree.module
    wanted = next((kind for abstract, kind in _KINDS if isinstance(node, abstract)), cst.CSTNode)
    if "spans" not in tree.memo:
        tree.memo["spans"] = [(outer_span(tree, each), each) for each in syntax.walk(tree.module)]
    start, end = span(node, lines)
    is_exact = isinstance(node, ast.expr)
    candidates: list[Any] = [
        each
        for (begin, last), each in tree.memo["spans"]
        if start <= begin < end and (last <= end or not is_exact) and isinstance(each, wanted)
    ]
    if not candidates:
        raise NoNode
    first: cst.CSTNode = candidates[0]
    return first
