"""The marks that a rank passes on its way from one collective to the next."""

from __future__ import annotations

from typing import NamedTuple

from shardlint.runtime.records.plan import Place

TEST, ARM, HANDLER, ENTRY, TURN = "test", "arm", "handler", "entry", "turn"
EVERY_ROW = 0, 0


class Mark(NamedTuple):
    """A test about to be made, an arm or handler taken, a loop entered, or a pass of it begun.

    It decides whether the rows from `first` to `last` run. With `EVERY_ROW`, it may exit.
    `skips` is true of an arm that goes on to the next pass of a `for` with no other way out.
    """

    kind: str
    row: int
    first: int
    last: int
    skips: bool
    filename: str

    @classmethod
    def of(cls, key: str) -> Mark:
        kind, row, first, last, skips, filename = key.split(" ", 5)
        return cls(kind, int(row), int(first), int(last), skips == "True", filename)

    @property
    def key(self) -> str:
        return " ".join(map(str, self))

    @property
    def place(self) -> Place:
        return Place(self.filename, self.row)

    def controls(self, place: Place) -> bool:
        inside = place.filename == self.filename and self.first <= place.row <= self.last
        return inside or (self.first, self.last) == EVERY_ROW
