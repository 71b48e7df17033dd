"""What a preflight and its ranks tell each other while they run."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from shardlint.runtime.records.journal import Record

PULSE, RESTART, SEMAPHORE, REFUSED = "pulse", "restart", "semaphore", "refused"
EXIT, STOP = "exit", "stop"
BEAT = 0.25  # seconds from one pulse to the next
HOST_VARIABLE = "SHARDLINT_HOST"
Style = Literal["ranks", "hosts", "once", "joined"]
"""A process for each device, as torchrun starts them; one for each host, as JAX wants; one that
starts its own ranks; or one process of a job that the user's launcher has started."""


@dataclass(frozen=True)
class Rehearsal:
    """`files` takes what the program writes, and `scratch` holds its temporary files."""

    style: Style
    devices: int
    hosts: int
    steps: int
    simulated: bool
    network: bool
    files: str
    scratch: str
    port: int
    supervisor: int

    @property
    def per_host(self) -> int:
        return self.devices // self.hosts


@dataclass(frozen=True)
class Pulse:
    """A process's state. `waiting` counts the beats for which a library has kept it blocked.

    A `parked` process has done its steps and waits for the others. `over` is set as it exits.
    """

    steps: int
    waiting: int
    parked: bool
    over: bool
    place: str


@dataclass(frozen=True)
class Stop:
    """How the preflight ended the job. It is `complete` if all the ranks had done their steps.

    `cause` says why it reached no verdict, unless the ranks' records show a violation.
    """

    complete: bool = False
    deadlocked: list[int] = field(default_factory=list)
    crashed: list[int] = field(default_factory=list)
    cause: str | None = None
    steps: int = 0
    notes: list[str] = field(default_factory=list)

    @classmethod
    def among(cls, records: Sequence[Record]) -> Stop | None:
        return next((cls(**record.data) for record in records if record.kind == STOP), None)


def permit(parts: str, step: int) -> str:
    """The file whose presence lets the ranks take a step beyond those asked for."""
    return os.path.join(parts, f"step-{step}.permit")
