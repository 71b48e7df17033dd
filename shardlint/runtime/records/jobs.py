"""How far each rank of a job got through its collectives, and where the ranks parted."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from shardlint.runtime.records.journal import Record, Stamp
from shardlint.runtime.records.plan import Place

KIND = "progress"
EVERYONE = "all"
DDP_STEP = "DistributedDataParallel step"
Status = Literal["waiting", "failed", "done"]
End = Literal["left", "crashed", "stranded"]
"""A stranded rank died of a collective that failed; a crashed one died of something else."""


class Step(NamedTuple):
    """A rank's latest collective in one group. `members` is None for all ranks."""

    number: int
    name: str
    place: Place | None
    status: Status
    members: list[int] | None


@dataclass
class Progress:
    """`visits` counts how often the rank ran each probed statement."""

    meeting: str
    joined: float
    rank: int
    size: int
    steps: dict[str, Step] = field(default_factory=dict)
    visits: dict[str, int] = field(default_factory=dict)
    end: End | None = None
    stamp: Stamp | None = None

    @classmethod
    def of(cls, record: Record) -> Progress:
        steps = {
            group: Step(number, name, place and Place(*place), status, members)
            for group, (number, name, place, status, members) in record.data["steps"].items()
        }
        return cls(**{**record.data, "steps": steps, "stamp": record.stamp})


@dataclass(frozen=True)
class Parting:
    """Some ranks entered a collective and the others did not.

    It is `proven` when the others never would have: they had left, or were in another collective.
    It is `fatal` when it is proven or a rank died of it.
    """

    step: Step
    arrived: list[Progress]
    absent: list[Progress]
    proven: bool
    fatal: bool


def jobs(records: Iterable[Record]) -> list[list[Progress]]:
    """The n-th time that each rank joined at one address makes one job."""
    states = (Progress.of(record) for record in records if record.kind == KIND)
    times: Counter[object] = Counter()
    found: dict[object, list[Progress]] = defaultdict(list)
    for state in sorted(states, key=lambda state: state.joined):
        address = state.meeting, state.size, state.stamp and state.stamp.worker
        times[address, state.rank] += 1
        found[address, times[address, state.rank]].append(state)
    return [sorted(job, key=lambda state: state.rank) for job in found.values()]


def partings(job: list[Progress]) -> Iterator[Parting]:
    for group in sorted({group for state in job for group in state.steps}):
        latest = [state.steps[group] for state in job if group in state.steps]
        step = max(latest, key=lambda step: (step.number, step.status == "failed"))
        members = [state for state in job if step.members is None or state.rank in step.members]
        arrived = [state for state in members if _is_in(state.steps.get(group), step)]
        absent = [state for state in members if state not in arrived]
        if not absent or any(state.end == "crashed" for state in absent):
            continue
        if step.name == DDP_STEP and all(state.end == "left" for state in arrived):
            continue  # a forward pass with no backward pass waits for nobody
        stranded = step.status == "failed" or any(state.end == "stranded" for state in arrived)
        gone = all(state.end == "left" or _is_stuck(state, group, step) for state in absent)
        proven = gone and (stranded or step.status == "waiting")
        left = all(state.end == "left" for state in absent)
        yield Parting(step, arrived, absent, proven, proven or stranded or left)


def _is_in(own: Step | None, step: Step) -> bool:
    if own is None or own.number != step.number:
        return False
    return own.name == step.name or "done" in (own.status, step.status)


def _is_stuck(state: Progress, group: str, step: Step) -> bool:
    """A rank that is merely behind is not: it may have been about to catch up."""
    own = state.steps.get(group)
    elsewhere = own is not None and own.number == step.number
    return elsewhere or state.end == "stranded"
