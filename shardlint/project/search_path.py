"""The folders that a script adds to `sys.path`."""

from __future__ import annotations

import ast
from posixpath import join


def added_folder(statement: ast.AST) -> str:
    """What is written out of it, which starts at the script's folder or at the project's."""
    match statement:
        case ast.Expr(
            ast.Call(
                ast.Attribute(ast.Attribute(ast.Name("sys"), "path"), "append" | "insert"),
                [*_, given],
            )
        ):
            return _written(given)
    return ""


def _written(node: ast.expr) -> str:
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.Call(ast.Attribute(attr="join"), parts):
            return join("", *map(_written, parts))
        case ast.Call(ast.Name("str") | ast.Attribute(attr="abspath" | "realpath"), [inner]):
            return _written(inner)
        case ast.BinOp(op=ast.Div(), right=ast.Constant(str(text))):
            return text
    return ""
