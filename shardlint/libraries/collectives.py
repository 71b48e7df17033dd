"""The event of a call that returns only when every rank has made it."""

from __future__ import annotations

from dataclasses import dataclass

from shardlint.analysis.events import Event
from shardlint.analysis.run import Run
from shardlint.analysis.values import Call


@dataclass(slots=True, eq=False)
class Collective(Event):
    """Ranks meet in collectives of one `name`."""

    name: str


def waits(run: Run, call: Call) -> None:
    """A model that only records the collective."""
    run.record(Collective(call.site, call.name.rpartition(".")[2]))
