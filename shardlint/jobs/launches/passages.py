"""Shell text that is put together from pieces, so that each character keeps its place.

A code block, a recipe and the string after `bash -c` are all read as such a passage.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from itertools import accumulate

from shardlint.findings import Location
from shardlint.jobs.launches.words import Piece
from shardlint.project.documents import Span

_UNKNOWN = "\ufffd"


def line_piece(path: str, row: int, text: str, column: int = 1) -> Piece:
    return Piece(text, Span(path, Location(row, column), Location(row, column + len(text))))


class Passage:
    """In `text`, a piece that is not known takes up one character."""

    def __init__(self, pieces: Iterable[Piece]) -> None:
        self.pieces = [piece for piece in pieces if piece.text != ""]
        texts = [piece.text or _UNKNOWN for piece in self.pieces]
        self.text = "".join(texts)
        self._starts = [0, *accumulate(map(len, texts))]

    @classmethod
    def of(cls, path: str, text: str) -> Passage:
        lines = enumerate(text.split("\n"), 1)
        return cls(line_piece(path, row, line + "\n") for row, line in lines)

    def between(self, start: int, end: int) -> list[Piece]:
        found = []
        index = bisect_right(self._starts, start) - 1
        while start < end and index < len(self.pieces) and (offset := self._starts[index]) < end:
            piece = self.pieces[index]
            found.append(piece.part(max(start - offset, 0), end - offset) if piece.text else piece)
            index += 1
        return found

    def span(self, start: int, end: int) -> Span:
        first, *others = (piece.at for piece in self.between(start, end) or self.pieces[-1:])
        ends = [at.end for at in others if at.path == first.path and at.end > first.end]
        return first._replace(end=ends[-1]) if ends else first

    def instead(self, match: re.Match[str], text: str | None) -> list[Piece]:
        """Other text, in the place of a match."""
        return [Piece(text, self.span(*match.span()))]

    def sub(
        self, pattern: re.Pattern[str], new: Callable[[re.Match[str]], Iterable[Piece]]
    ) -> Passage:
        pieces: list[Piece] = []
        done = 0
        for match in pattern.finditer(self.text):
            pieces += [*self.between(done, match.start()), *new(match)]
            done = match.end()
        return Passage([*pieces, *self.between(done, len(self.text))]) if pieces or done else self

    def replaced(self, pattern: re.Pattern[str], text: str | None) -> Passage:
        return self.sub(pattern, lambda match: self.instead(match, text))
