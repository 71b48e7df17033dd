"""The arguments of a program, whether a launch or the program's own code spells them."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    Call,
    Const,
    Items,
    Seq,
    Text,
    Unknown,
    Value,
    constant,
    is_none,
    part_of,
)
from shardlint.jobs.launches.words import Word
from shardlint.libraries import launched
from shardlint.libraries.registry import table

_WORDS = {"true": True, "false": False, "null": None, "none": None}


class Argument(NamedTuple):
    """A word of the launch, or a string that the program passes to its parser."""

    source: Word | Value

    @property
    def text(self) -> str | None:
        if isinstance(self.source, Word):
            return self.source.text
        return text if isinstance(text := constant(self.source), str) else None

    @property
    def head(self) -> str:
        """Its text, as far as that is known."""
        return self.source.head if isinstance(self.source, Word) else self.text or ""

    @property
    def is_flag(self) -> bool:
        return self.head.startswith("-") and self.head[1:2] not in "0123456789."

    def option(self) -> tuple[str, Argument | None]:
        """The two sides of `--name=value` or `key=value`. With no `=`, the head and None."""
        name, equals, _ = self.head.partition("=")
        return name, self.after(len(name) + 1) if equals else None

    def after(self, length: int) -> Argument:
        if isinstance(self.source, Word):
            return Argument(self.source.after(length))
        assert isinstance(self.source, Const)
        return Argument(part_of(self.source, length, len(self.source.value)))

    def value(self, run: Run) -> Value:
        return launched.value_of(run, self.source) if isinstance(self.source, Word) else self.source


def of(run: Run, listed: Value | None = None) -> list[Argument]:
    """Those in a list that the program passes, or else those of the launch."""
    if listed is None or is_none(listed):
        return [Argument(word) for word in run.launch.arguments if not word.spreads]
    return list(map(Argument, listed.items.placed)) if isinstance(listed, Seq) else []


def as_list(run: Run, arguments: Sequence[Argument], call: Call, *first: Value) -> Value:
    """What a parser leaves over for the program."""
    if not (run.launch.at or run.launch.arguments or run.config_file or arguments):
        return run.unknown(call.site, run.outside)
    is_open = any(word.spreads for word in run.launch.arguments)
    values = (*first, *(argument.value(run) for argument in arguments))
    return run.seq("list", Items(values, Text(0, call.site, free=True) if is_open else None))


class Flags(NamedTuple):
    """`named` has what follows each `--name`, which goes without its dashes and with `_` inside.

    `every` keeps the repeated ones too, in order.
    """

    positional: list[Argument]
    every: list[tuple[str, list[Argument]]]

    @property
    def named(self) -> dict[str, list[Argument]]:
        return dict(self.every)


def flags(arguments: Sequence[Argument]) -> Flags:
    """For the parsers that take any `--name value` or `--name=value`."""
    found = Flags([], [])
    taking = found.positional
    for argument in arguments:
        if not argument.is_flag:
            taking.append(argument)
            continue
        name, value = argument.option()
        values = [value] if value else []
        found.every.append((name.lstrip("-").replace("-", "_"), values))
        taking = found.positional if value else values
    return found


def literal(run: Run, text: Value) -> Value:
    """What a word means where no type is declared: a number, a truth, None, a list or itself."""
    if not isinstance(text, Const) or not isinstance(text.value, str):
        return Unknown(0, text.at, free=True) if isinstance(text, Text) else text
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            node = ast.parse(text.value, mode="eval").body
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        return text
    if isinstance(node, ast.Tuple) and not text.value.startswith("("):
        return text
    return _literal(run, node, text)


def _literal(run: Run, node: ast.expr, whole: Const) -> Value:
    is_plain = whole.value.isascii() and "\n" not in whole.value
    text = part_of(whole, node.col_offset, node.end_col_offset or 0) if is_plain else whole
    match node:
        case ast.List(elts=items) | ast.Tuple(elts=items):
            kind = "list" if isinstance(node, ast.List) else "tuple"
            return run.seq(kind, [_literal(run, item, whole) for item in items])
        case ast.Dict(keys=keys, values=values):
            pairs = ((key, value) for key, value in zip(keys, values, strict=True) if key)
            return run.map(
                {constant(_literal(run, k, whole)): _literal(run, v, whole) for k, v in pairs}
            )
        case ast.Constant(value=int() | float() | str() | None as value):
            return Const(value, text.sites, text.trail)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return Const(-number, text.sites, text.trail)
        case ast.Name(id=word) if word.lower() in _WORDS:
            return Const(_WORDS[word.lower()], text.sites, text.trail)
    return text


@table.function("ast.literal_eval", "eval")
def _evaluated(run: Run, call: Call) -> Value | None:
    text = call.value(0)
    found = literal(run, text) if isinstance(text, Const) else None
    is_literal = found is not None and constant(found) != constant(text)
    return found if is_literal else None
