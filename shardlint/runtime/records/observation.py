"""One thing that a watcher saw."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from shardlint.runtime.records.journal import Record, Stamp
from shardlint.runtime.records.plan import Place

KIND = "observation"
CALLER = "called from here"
Outcome = Literal["violated", "held", "undecided"]


@dataclass(frozen=True)
class Observation:
    """`target` is the key of the finding that it is about, or None if there is none.

    `trail` holds the other lines that had a part in it, each with a note.
    """

    code: str
    outcome: Outcome
    message: str
    target: str | None = None
    place: Place | None = None
    details: dict[str, Any] = field(default_factory=dict)
    stamp: Stamp | None = None
    trail: Sequence[tuple[Place, str]] = ()

    @classmethod
    def of(cls, record: Record) -> Observation:
        place = record.data["place"] and Place(*record.data["place"])
        trail = [(Place(*at), note) for at, note in record.data.get("trail", ())]
        return cls(**{**record.data, "place": place, "stamp": record.stamp, "trail": trail})


def noted(stack: Iterable[Sequence[Any]], note: str) -> list[tuple[Place, str]]:
    """A trail through the lines of a stack, the innermost of which gets the note."""
    return [(Place(*at), CALLER if depth else note) for depth, at in enumerate(stack)]
