"""The unit of work of the rules that are still on the backward analysis."""

from __future__ import annotations

from typing import NamedTuple

from shardlint.project.index import UnitId


class Job(NamedTuple):
    """The origins of one rule in one unit."""

    unit: UnitId
    code: str
    words: tuple[str, ...]

    @property
    def path(self) -> str:
        return self.unit.path

    @property
    def label(self) -> str:
        return " ".join((self.code, *self.unit, *self.words))
