"""The grids and parallel degrees that a run asks for, and where they do not fit."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice, product
from typing import NamedTuple

from shardlint.analysis.conditions import Cond
from shardlint.analysis.refs import Session
from shardlint.analysis.values import Const, Count, Value
from shardlint.libraries.grids import Arranged

from ..batches.remainders import samples
from ..batches.sizes import mask

_MOST_COMBINATIONS = 256
_Size = Const | Count


class Layout(NamedTuple):
    """Where `needs` holds, `sizes` are asked of the `devices`.

    It `fails` in some worlds, and leaves devices `idle` in others.
    """

    sizes: tuple[_Size, ...]
    devices: _Size
    needs: Cond
    fails: int
    idle: int = 0

    @property
    def chosen(self) -> list[_Size]:
        """The sizes that somebody wrote down, the most telling first."""
        written = [size for size in self.sizes if size.sites]
        return sorted(written, key=lambda size: -size.value if isinstance(size, Const) else 0)

    @property
    def least(self) -> int:
        """The number of devices that its fixed sizes ask for."""
        return math.prod(abs(size.value) for size in self.sizes if isinstance(size, Const))


def known(session: Session, *values: Value) -> Iterator[tuple[Cond, tuple[_Size, ...]]]:
    """The whole numbers that some values can be together."""

    def is_whole(value: Value) -> bool:
        return isinstance(value, Count) or (isinstance(value, Const) and type(value.value) is int)

    options = ([each for each in session.run.options(v) if is_whole(each[1])] for v in values)
    for combination in islice(product(*options), _MOST_COMBINATIONS):
        needs = session.run.logic.true
        for cond, _ in combination:
            needs &= cond
        if needs:
            yield needs, tuple(size for _, size in combination if isinstance(size, (Const, Count)))


def rows_of(session: Session, sizes: tuple[_Size, ...]) -> Iterator[list[int] | None]:
    """The numbers in each world; None where the program has stopped before."""
    for row in zip(*(samples(session, size) for size in sizes), strict=True):
        whole = [number for number in row if isinstance(number, int)]
        yield whole if len(whole) == len(row) else None


def _fails(event: Arranged, devices: int, *sizes: int) -> bool:
    asked = math.prod(sizes)
    if event.infers and sizes.count(-1) == 1:
        return not asked or devices % asked != 0
    return min(sizes) < 1 or asked > devices or (event.needs_all and asked < devices)


def of_grid(session: Session, event: Arranged) -> Iterator[Layout]:
    for needs, (devices, *sizes) in known(session, event.devices, *event.sizes):
        rows = list(rows_of(session, (devices, *sizes)))
        fails = mask(row and _fails(event, *row) for row in rows)
        idle = mask(row and 0 < math.prod(row[1:]) < row[0] for row in rows) & ~fails
        yield Layout(tuple(sizes), devices, needs, fails, idle)
