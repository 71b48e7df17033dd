"""Questions that a LibCST node answers by itself."""

from __future__ import annotations

import dataclasses
import re
import warnings
from collections.abc import Iterator
from functools import cache

import libcst as cst

_LAYOUT = frozenset(
    [
        "asynchronous",
        "colon",
        "comma",
        "conversion",
        "default_indent",
        "default_newline",
        "dot",
        "encoding",
        "end",
        "equal",
        "first_colon",
        "footer",
        "format_spec",
        "has_trailing_newline",
        "header",
        "indent",
        "indicator",
        "lbrace",
        "lbracket",
        "leading_lines",
        "lines_after_decorators",
        "lpar",
        "operator",
        "posonly_ind",
        "rbrace",
        "rbracket",
        "relative",
        "rpar",
        "second_colon",
        "semicolon",
        "star",
        "start",
        "trailing_whitespace",
        "type_parameters",
    ]
)
_NOT_EXPRESSIONS = {
    cst.Arg: "keyword",
    cst.Attribute: "attr",
    cst.ClassDef: "name",
    cst.FunctionDef: "name",
    cst.Param: "name",
    cst.Name: "value",
    cst.Integer: "value",
    cst.Float: "value",
    cst.Imaginary: "value",
    cst.SimpleString: "value",
    cst.FormattedStringText: "value",
    cst.Import: "names",
    cst.ImportFrom: "names module",
    cst.Global: "names",
    cst.Nonlocal: "names",
}
_WORD = re.compile(r"[\w-]+")
_BLANK = cst.Module([])
COMPREHENSIONS = (cst.ListComp, cst.SetComp, cst.DictComp, cst.GeneratorExp)


@cache
def _fields(kind: type[cst.CSTNode]) -> tuple[str, ...]:
    skipped = _LAYOUT.union(_NOT_EXPRESSIONS.get(kind, "").split())
    names = [field.name for field in dataclasses.fields(kind)]
    return tuple(name for name in names if name not in skipped and "whitespace" not in name)


def children(node: cst.CSTNode) -> list[cst.CSTNode]:
    """The children that carry meaning. Ten times as fast as `node.children`."""
    found: list[cst.CSTNode] = []
    for name in _fields(node.__class__):
        child = getattr(node, name)
        kind = type(child)
        if kind is tuple or kind is list:
            found += child
        elif child is not None and kind is not cst.MaybeSentinel and kind is not str:
            found.append(child)
    return found


def walk(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    stack = [node]
    while stack:
        node = stack.pop()
        yield node
        stack += reversed(children(node))


def code(node: cst.CSTNode) -> str:
    if isinstance(node, cst.Decorator):
        node = node.decorator
    return dotted(node) or _BLANK.code_for_node(node)


def dotted(node: cst.CSTNode | None) -> str:
    """`a.b.c` for such an expression, else nothing."""
    if type(node) is cst.Name:
        return node.value
    if type(node) is cst.Attribute and (base := dotted(node.value)):
        return f"{base}.{node.attr.value}"
    return ""


def last_name(node: cst.CSTNode | None) -> str:
    """`c` for `c`, `a.c`, `a["c"]` and a call of any of them."""
    if type(node) is cst.Name:
        return node.value
    if type(node) is cst.Attribute:
        return node.attr.value
    if type(node) is cst.Call:
        return last_name(node.func)
    if type(node) is cst.Subscript:
        return string(index(node)) or ""
    return ""


def names_in(node: cst.CSTNode) -> set[str]:
    return {last_name(inner) for inner in walk(node)} - {""}


def index(node: cst.Subscript) -> cst.BaseExpression | None:
    """The `i` of `a[i]`."""
    if len(node.slice) == 1 and type(inner := node.slice[0].slice) is cst.Index:
        return inner.value
    return None


def string(node: cst.CSTNode | None) -> str | None:
    if type(node) is not cst.SimpleString:
        return None
    if "\\" not in node.value and node.value[0] in "'\"":
        return node.value.strip(node.value[0])
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            value = node.evaluated_value
    except (SyntaxError, ValueError):
        return None
    return value if isinstance(value, str) else None


def first_word(node: cst.SimpleString | cst.FormattedString) -> str:
    """`cuda` for "cuda:0", and `--batch-size` for that option."""
    if isinstance(node, cst.SimpleString):
        text = node.raw_value
    else:
        text = getattr(node.parts[0], "value", "") if node.parts else ""
    found = _WORD.match(text)
    return found[0] if found else ""


def keyword(call: cst.Call, name: str) -> cst.Arg | None:
    return next((arg for arg in call.args if arg.keyword and arg.keyword.value == name), None)
