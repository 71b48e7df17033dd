"""The names that a piece of code mentions."""

from __future__ import annotations

import ast
import re
from typing import Any

DEFINES = "def:"  # before the name of a function, where it is defined
MEMBER = "."  # before an attribute, or a name that is imported from a module
OF = "::"  # "a.b,c::.gather" asks for `.gather` in a file that names both `a` and `b`, or `c`
OPENS = "'"  # before the first word of a string that is more than a name

_FIRST_WORD = re.compile(r"[^\W_]\w*")
_DEFINITIONS = frozenset({ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef})
_NO_CHILDREN = frozenset({"ctx", "op", "ops", "attr", "name", "arg", "type_comment", "names"})
_NUMBERS = frozenset({"conversion", "is_async", "level", "module", "simple", "rest", "kwd_attrs"})
_LONGEST = 80


class _Fields(dict[type, tuple[str, ...]]):
    def __missing__(self, kind: type) -> tuple[str, ...]:
        every: tuple[str, ...] = getattr(kind, "_fields", ())
        self[kind] = tuple(name for name in every if name not in _NO_CHILDREN | _NUMBERS)
        return self[kind]


_FIELDS = _Fields()


def names_in(top: ast.AST, *, nested: bool, nodes: list[ast.AST] | None = None) -> set[str]:
    """Variables, attributes, parameters, keywords, and strings that are a name, as in "cuda:0".

    Without `nested`, the definitions inside are left out. `nodes` is filled with those it met.
    """
    found: set[str] = set()
    add, stack = found.add, [top]
    node: Any
    for node in stack:
        kind = type(node)
        if kind is ast.Name:
            add(node.id)
        elif kind is ast.Attribute:
            add(node.attr)
            add(MEMBER + node.attr)
            stack.append(node.value)
        elif kind is ast.Constant:
            if type(text := node.value) is str and len(text) < _LONGEST:
                words = (
                    text.partition(":")[0]
                    .strip("-/")
                    .replace("-", "_")
                    .replace("/", ".")
                    .split(".")
                )
                if all(map(str.isidentifier, words)):
                    found.update(words)
                    continue
            if type(text) is str and (first := _FIRST_WORD.match(text)):
                add(OPENS + first[0])
        elif nested or kind not in _DEFINITIONS or node is top:
            if kind is ast.FunctionDef or kind is ast.AsyncFunctionDef:
                add(DEFINES + node.name)
            elif kind is ast.Global or kind is ast.Nonlocal:
                found.update(node.names)
            elif kind is ast.ExceptHandler or (kind is ast.ClassDef and node is not top):
                add(node.name or "")
            if (kind is ast.keyword or kind is ast.arg) and node.arg:
                add(node.arg)
            for field in _FIELDS[kind]:
                child = getattr(node, field, None)
                if type(child) is list:
                    stack += child
                elif child is not None:
                    stack.append(child)
    if nodes is not None:
        nodes += stack
    return found
