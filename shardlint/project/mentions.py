"""The names that a piece of code mentions."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from typing import Any

DEFINES = "def:"  # before the name of a function, where it is defined
MEMBER = "."  # before an attribute, or a name that is imported from a module
FEEDS = "<"  # "step<pmap": what is assigned to the attribute or global `step` mentions `pmap`
TESTED = "?"  # before a name in a test or a comparison, or in what a variable there was given
RETURNS = "return"  # among the names of a function that gives a value
OPENS = "'"  # before the first word of a string that is more than a name

_FIRST_WORD = re.compile(r"[^\W_]\w*")
_DEFINITIONS = frozenset({ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef})
_NO_CHILDREN = frozenset({"ctx", "op", "ops", "attr", "name", "arg", "type_comment", "names"})
_NUMBERS = frozenset({"conversion", "is_async", "level", "module", "simple", "rest", "kwd_attrs"})
_TESTS = frozenset({ast.If, ast.IfExp, ast.While, ast.Compare})
_LONGEST = 80


class _Fields(dict[type, tuple[str, ...]]):
    def __missing__(self, kind: type) -> tuple[str, ...]:
        every: tuple[str, ...] = getattr(kind, "_fields", ())
        self[kind] = tuple(name for name in every if name not in _NO_CHILDREN | _NUMBERS)
        return self[kind]


_FIELDS = _Fields()


def names_in(
    top: ast.AST, *, nested: bool, is_test: bool = False, nodes: list[ast.AST] | None = None
) -> set[str]:
    """Variables, attributes, parameters, keywords, and strings that are a name, as in "cuda:0".

    Without `nested`, the definitions inside are left out. `nodes` is filled with those it met.
    """
    found: set[str] = set()
    add, stack = found.add, [top]
    given: list[ast.Assign] = []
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
            elif kind is ast.Return or kind is ast.Yield:
                found.update([RETURNS] if node.value else ())
            elif kind in _TESTS and not is_test:
                found.update(_tested(getattr(node, "test", node)))
            elif kind is ast.Assign:
                given.append(node)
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
    for node in reversed(given):
        if TESTED + getattr(node.targets[0], "id", "") in found:
            found.update(_tested(node.value))
    if nodes is not None:
        nodes += stack
    return found


def _tested(node: ast.AST) -> list[str]:
    names = names_in(node, nested=True, is_test=True)
    return [TESTED + name for name in names if name.isidentifier()]


def feeds(statements: Sequence[ast.AST], receiver: str | None) -> set[str]:
    """What goes into each attribute of `receiver`, or with None into each variable."""
    assignments = [
        (leaf, node.value)
        for node in statements
        if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        for leaf in getattr(
            target,
            "elts",
            [getattr(target, "value", target) if type(target) is ast.Subscript else target],
        )
    ]
    kept = [(name, value) for leaf, value in assignments if (name := _kept_as(leaf, receiver))]
    local: dict[str, list[ast.AST]] = {}
    for leaf, value in assignments if kept else ():
        local.setdefault(getattr(leaf, "id", ""), []).append(value)
    for node in statements if kept else ():
        if isinstance(node, ast.FunctionDef):
            local.setdefault(node.name, []).extend(node.decorator_list)
    found = set()
    for name, value in kept:
        sources = names_in(value, nested=True)
        for earlier in [each for source in sources for each in local.get(source, ())]:
            sources |= names_in(earlier, nested=True)
        found |= {name + FEEDS + source.lstrip(MEMBER) for source in sources}
    return found


def _kept_as(target: ast.expr, receiver: str | None) -> str:
    if isinstance(target, ast.Attribute) and getattr(target.value, "id", "") == receiver:
        return target.attr
    return target.id if isinstance(target, ast.Name) and receiver is None else ""
