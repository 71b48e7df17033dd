"""The constants that a Python config sets, by name. They only help to choose what is run."""

from __future__ import annotations

import ast

from shardlint.findings import Location
from shardlint.jobs.configs.trees import ConfigError, Scalar, Tree
from shardlint.project.documents import Span
from shardlint.project.index import Index


def parse(index: Index, path: str) -> Tree:
    tree = index.syntax(path)
    if problem := index.outlines[path].problem:
        raise ConfigError(path, f"it is not valid Python at line {problem.row}")
    found: dict[object, list[Scalar]] = {}
    for node in ast.walk(tree):
        for name, value in _settings(node):
            if name and isinstance(value, ast.Constant):
                at = Location(value.lineno, value.col_offset + 1)
                found.setdefault(name, []).append(Scalar(value.value, Span(path, at, at)))
    return found


def _settings(node: ast.AST) -> list[tuple[object, ast.expr | None]]:
    match node:
        case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target):
            return [(getattr(target, "id", getattr(target, "attr", None)), node.value)]
        case ast.keyword():
            return [(node.arg, node.value)]
        case ast.Dict():
            return [
                (getattr(k, "value", None), v) for k, v in zip(node.keys, node.values, strict=True)
            ]
    return []
