"""The recipes of a Makefile, with its variables put in, as the shell gets them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from shardlint.jobs.launches import limits
from shardlint.jobs.launches.passages import Passage
from shardlint.jobs.launches.words import Piece, Word

_CONTINUATION = re.compile(r"\\\n[ \t]*")
_RECIPE = re.compile(r"^\t[ \t@+-]*(.*\n)", re.MULTILINE)
_ASSIGNMENT = re.compile(
    r"^ *(?P<export>export +)?(?:override +)?(?P<name>[\w.-]+)[ \t]*(?P<how>[?+!]|:*)="
    r"[ \t]*(?P<value>[^#\n]*)|^ *(?P<opens>ifn?(?:eq|def))\b|^ *(?P<closes>endif)\b",
    re.MULTILINE,
)
# A variable, or a function with at most one more inside it.
_REFERENCE = re.compile(r"\$(?:\$|[({]([\w.-]+)[)}]|\((?:[^()\n]|\([^()\n]*\))*\)|[^({\n])")


class Makefile:
    """A variable that is set in different ways under `ifeq` is unknown."""

    def __init__(self, path: str, text: str) -> None:
        self._whole = Passage.of(path, text).replaced(_CONTINUATION, " ")
        self._variables: dict[str, list[Piece]] = {}
        self._exported: list[str] = []
        self._expansions = 0
        depth = 0
        for line in _ASSIGNMENT.finditer(self._whole.text):
            depth += bool(line["opens"]) - bool(line["closes"])
            if line["name"]:
                self._assign(line, is_conditional=depth > 0)

    def _assign(self, line: re.Match[str], *, is_conditional: bool) -> None:
        name, how, start = line["name"], line["how"], line.start("value")
        value = self._whole.between(start, start + len(line["value"].rstrip()))
        old = self._variables.get(name)
        self._exported += [name] * bool(line["export"])
        if how == "?" and old is not None:
            return
        if how == "!" or (is_conditional and old is not None):
            value = self._whole.instead(line, None)
        elif how.startswith(":"):
            value = self._expanded(Passage(value)).pieces
        if how == "+" and old:
            value = [*old, *self._whole.instead(line, " "), *value]
        self._variables[name] = value

    def _expanded(self, passage: Passage, depth: int = 0) -> Passage:
        def value(match: re.Match[str]) -> list[Piece]:
            self._expansions += 1
            if self._expansions > limits.STATEMENTS:
                raise limits.TooLong
            pieces = self._variables.get(match[1])
            if pieces is None or depth > limits.NESTING or len(pieces) > limits.PIECES:
                return passage.instead(match, "$" if match[0] == "$$" else None)
            use = (match[1], passage.span(*match.span()))
            return [each.through(use) for each in self._expanded(Passage(pieces), depth + 1).pieces]

        return passage.sub(_REFERENCE, value)

    def environment(self) -> dict[str, Word]:
        values = {name: self._expanded(Passage(self._variables[name])) for name in self._exported}
        return {name: Word(tuple(value.pieces)) for name, value in values.items() if value.pieces}

    def recipes(self) -> Iterator[Passage]:
        """Each line has a shell of its own."""
        for line in _RECIPE.finditer(self._whole.text):
            yield self._expanded(Passage(self._whole.between(*line.span(1))))
