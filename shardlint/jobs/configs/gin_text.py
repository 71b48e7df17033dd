"""gin's files. Their values are Python literals, with `%macro` and `@reference` among them."""

from __future__ import annotations

import ast
import io
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass
from tokenize import TokenInfo
from typing import NamedTuple

from shardlint.findings import Location
from shardlint.jobs.configs.trees import ConfigError, Scalar, Tree
from shardlint.project.documents import Span

_LAYOUT = (tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT, tokenize.ENDMARKER)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


@dataclass(frozen=True, slots=True)
class Macro:
    name: str


@dataclass(frozen=True, slots=True)
class Reference:
    """`@scope/name`, or with `is_called` `@scope/name()`."""

    scope: str
    selector: str
    is_called: bool


class Binding(NamedTuple):
    """`scope/selector.parameter = value`. A macro has no selector."""

    scope: str
    selector: str
    parameter: str
    value: Tree


class Include(NamedTuple):
    name: str


class Import(NamedTuple):
    """A selector that starts with `alias` names something in `module`."""

    module: str
    alias: str


Statement = Binding | Include | Import


def parse(path: str, text: str) -> list[Statement]:
    found: list[Statement] = []
    block, row = "", 1
    try:
        for tokens in _lines(text):
            row, words = tokens[0].start[0], [token.string for token in tokens]
            if "=" in words:
                split = words.index("=")
                key = (block if tokens[0].start[1] else "") + "".join(words[:split])
                found.append(binding(key, _value(path, tokens[split + 1 :])))
            elif words[-1] == ":":
                block = "".join(words[:-1]) + "."
            elif words[0] == "include":
                found.append(Include(str(ast.literal_eval(words[1]))))
            else:
                found.append(_import(ast.parse(" ".join(words)).body[0]))
    except (tokenize.TokenError, SyntaxError, ValueError, IndexError, RecursionError):
        raise ConfigError(path, f"it is not valid gin from line {row}") from None
    return found


def _lines(text: str) -> Iterator[list[TokenInfo]]:
    line: list[TokenInfo] = []
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type == tokenize.NEWLINE and line:
            yield line
            line = []
        elif token.type not in _LAYOUT and token.string.strip():
            line.append(token)


def binding(key: str, value: Tree) -> Binding:
    scope, _, name = key.rpartition("/")
    selector, _, parameter = name.rpartition(".")
    return Binding(scope, selector, parameter, value) if selector else Binding("", "", key, value)


def _import(statement: ast.stmt) -> Import:
    match statement:
        case ast.Import(names=[name]):
            return Import(name.name, name.asname or name.name)
        case ast.ImportFrom(module=module, names=[name]):
            return Import(f"{module}.{name.name}", name.asname or name.name)
    raise SyntaxError


def _value(path: str, tokens: list[TokenInfo]) -> Tree:
    first, words = tokens[0].string, [token.string for token in tokens]
    if first == "%":
        return Macro("".join(words[1:]))
    if first == "@":
        written = "".join(words[1:])
        scope, _, selector = written.removesuffix("()").rpartition("/")
        return Reference(scope, selector, written.endswith("()"))
    if first in _CLOSERS:
        parts = _split(tokens[1:-1], ",")
        if first == "{":
            pairs = (_split(part, ":") for part in parts if part)
            return {_literal(key): _value(path, value) for key, value in pairs}
        items = [_value(path, part) for part in parts if part]
        return items[0] if first == "(" and len(parts) == 1 and items else items
    start, end = (Location(row, column + 1) for row, column in (tokens[0].start, tokens[-1].end))
    return Scalar(_literal(tokens), Span(path, start, end))


def _literal(tokens: list[TokenInfo]) -> object:
    words = [token.string for token in tokens]
    return ast.literal_eval(" ".join(words)) if words[0] not in "%@[{" else ...


def _split(tokens: list[TokenInfo], separator: str) -> list[list[TokenInfo]]:
    parts: list[list[TokenInfo]] = [[]]
    depth = 0
    for token in tokens:
        depth += (token.string in _CLOSERS) - (token.string in _CLOSERS.values())
        if token.string == separator and not depth:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts
