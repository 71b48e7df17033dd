"""The words of a command, each with the places where its parts are written."""

from __future__ import annotations

from itertools import takewhile
from typing import NamedTuple

from shardlint.findings import Location
from shardlint.jobs.launches import limits
from shardlint.project.documents import Span


class Piece(NamedTuple):
    """Text that is written in one place, or None for what only the user or the machine knows.

    `uses` has each variable that it came through, with the place where that is expanded.
    """

    text: str | None
    at: Span
    uses: tuple[tuple[str, Span], ...] = ()

    def through(self, use: tuple[str, Span]) -> Piece:
        return Piece(self.text, self.at, (*self.uses[: limits.USES - 1], use))

    def part(self, first: int, last: int | None = None) -> Piece:
        """The place narrows with the text, if the text is written there letter for letter."""
        assert self.text is not None
        path, start, end = self.at
        text = self.text[first:last]
        if start.row != end.row or end.column - start.column != len(self.text):
            return self._replace(text=text)
        begin = start.column + first
        at = Span(path, Location(start.row, begin), Location(start.row, begin + len(text)))
        return Piece(text, at, self.uses)


class Word(NamedTuple):
    """One argument. One that `spreads`, such as `"$@"`, stands for any number of unknown ones."""

    pieces: tuple[Piece, ...]
    spreads: bool = False

    @property
    def text(self) -> str | None:
        texts = [piece.text for piece in self.pieces]
        return None if None in texts else "".join(filter(None, texts))

    @property
    def head(self) -> str:
        """Its text up to the first part that is not known."""
        known = takewhile(lambda piece: piece.text is not None, self.pieces)
        return "".join(piece.text or "" for piece in known)

    @property
    def tail(self) -> str:
        """Its text after the last part that is not known."""
        known = takewhile(lambda piece: piece.text is not None, reversed(self.pieces))
        return "".join(piece.text or "" for piece in reversed(list(known)))

    @property
    def origin(self) -> Piece:
        """The piece that a user would edit: the last that came through a variable, if any did."""
        return next((piece for piece in reversed(self.pieces) if piece.uses), self.pieces[-1])

    def after(self, length: int) -> Word:
        """Without the first characters of its `head`."""
        pieces = list(self.pieces)
        while length and (text := pieces[0].text) is not None:
            if length < len(text) or len(pieces) == 1:
                pieces[0] = pieces[0].part(length)
                break
            length -= len(text)
            del pieces[0]
        return Word(tuple(pieces))

    def option(self) -> tuple[str, Word | None]:
        """The two sides of `--name=value` or `key=value`. With no `=`, the head and None."""
        name, equals, _ = self.head.partition("=")
        return name, self.after(len(name) + 1) if equals else None
