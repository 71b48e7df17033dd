"""One thing that a watcher saw."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from shardlint.runtime.records.journal import Record, Stamp
from shardlint.runtime.records.plan import Place

KIND = "observation"
Outcome = Literal["violated", "held", "undecided"]


@dataclass(frozen=True)
class Observation:
    """`target` is the key of the finding that it is about, or None if there is none."""

    code: str
    outcome: Outcome
    message: str
    target: str | None = None
    place: Place | None = None
    details: dict[str, Any] = field(default_factory=dict)
    stamp: Stamp | None = None

    @classmethod
    def of(cls, record: Record) -> Observation:
        place = record.data["place"]
        return cls(**{**record.data, "place": place and Place(*place), "stamp": record.stamp})
