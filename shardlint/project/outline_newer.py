"""The statement structure of a file whose syntax is newer than the running Python."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping

import libcst as cst
from libcst.metadata import CodeRange, MetadataWrapper, PositionProvider


def statements_of(text: str) -> ast.Module | None:
    """As much of an `ast` tree as an outline needs, or None if LibCST rejects the text too."""
    try:
        module = cst.parse_module(text)
        spans = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
    except (cst.ParserSyntaxError, cst.CSTValidationError, RecursionError):
        return None
    return ast.Module([made for node in module.body for made in _lower(node, spans)], [])


def _lower(node: cst.CSTNode, spans: Mapping[cst.CSTNode, CodeRange]) -> Iterator[ast.stmt]:
    if isinstance(node, cst.BaseSmallStatement):
        made = _small(node)
    elif isinstance(node, cst.BaseCompoundStatement):
        inner = [made for child in node.children for made in _lower(child, spans)]
        if isinstance(node, (cst.FunctionDef, cst.ClassDef)):
            keyword = "class" if isinstance(node, cst.ClassDef) else "def"
            first_names = [p.name.value for p in getattr(node, "params", cst.Parameters()).params][
                :1
            ]
            made = ast.parse(f"{keyword} {node.name.value}({''.join(first_names)}): pass").body[0]
        else:
            made = ast.parse("if 1: pass").body[0]
        vars(made)["body"] = inner
    else:
        if not isinstance(node, cst.BaseExpression):
            for child in node.children:
                yield from _lower(child, spans)
        return
    first = next(iter(getattr(node, "decorators", ())), node)
    made.lineno, made.end_lineno = spans[first].start.line, spans[node].end.line
    yield made


def _small(node: cst.BaseSmallStatement) -> ast.stmt:
    if isinstance(node, (cst.Assign, cst.AnnAssign, cst.AugAssign)):
        node = node.with_changes(value=cst.Name("None"))
    try:
        return ast.parse(
            re.sub(r"^lazy\s+(?=import|from)", "", cst.Module([]).code_for_node(node))
        ).body[0]
    except SyntaxError:
        return ast.Pass()
