"""The unit of work that is cached and handed to a worker."""

from __future__ import annotations

from typing import NamedTuple

from shardlint.findings import Finding
from shardlint.project.index import Query, UnitId


class Job(NamedTuple):
    """The origins of one rule in one unit."""

    unit: UnitId
    code: str
    words: tuple[str, ...]

    @property
    def label(self) -> str:
        return " ".join((self.code, *self.unit, *self.words))


class Result(NamedTuple):
    findings: list[Finding]
    asked: list[Query]
    failure: str = ""
