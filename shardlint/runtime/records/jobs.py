"""The ranks of each job, and the calls by which they communicated.

A call is noted as it is entered, and counts as done only once every member of its group has
entered it too. That it returned says nothing: NCCL and JAX return as soon as it is queued.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from shardlint.runtime.records.journal import Record, Stamp
from shardlint.runtime.records.plan import Place
from shardlint.runtime.records.rehearsal import Stop

KIND, CALL = "member", "call"
DDP_STEP = "DistributedDataParallel step"
ANY_SOURCE = "recv from any rank"
End = Literal["left", "crashed", "stranded", "stopped"]
"""A stranded rank died of a collective that failed, or waited in one for good. A crashed one died
of something else, and a stopped one had done a preflight's steps."""


@dataclass(frozen=True)
class Collective:
    """One rank's `number`-th call on a `channel`: a group, or one direction between two ranks.

    The members' calls must agree in `operation` and `argument`. `name` and `via` say what it is to
    the user, and `source` which part of a library made it. `turns` gives the pass of each loop
    around `stack`, and `way` holds the marks that the rank passed since its previous call.
    """

    channel: str
    members: list[int] | None
    number: int
    operation: str
    argument: str
    name: str
    via: str
    source: str
    stack: list[Place]
    turns: list[int]
    way: list[str]

    @classmethod
    def of(cls, record: Record) -> Collective:
        fields = record.data["call"]
        return cls(**{**fields, "stack": [Place(*place) for place in fields["stack"]]})

    @property
    def place(self) -> Place | None:
        return self.stack[0] if self.stack else None

    @property
    def position(self) -> object:
        return self.stack, self.turns

    def __str__(self) -> str:
        return f"{self.name} in {self.via}()" if self.via else self.name


@dataclass
class Member:
    """One rank of a job. `visits` counts its runs of each probed statement.

    `way` holds the marks that it passed between its last call and its end.
    """

    meeting: str
    joined: float
    rank: int
    size: int
    visits: dict[str, int] = field(default_factory=dict)
    way: list[str] = field(default_factory=list)
    end: End | None = None
    stamp: Stamp | None = None
    calls: list[Collective] = field(default_factory=list)

    @cached_property
    def channels(self) -> dict[str, dict[int, int]]:
        """Where in `calls` each channel's calls stand, by number. A long run keeps its latest."""
        found: dict[str, dict[int, int]] = defaultdict(dict)
        for index, call in enumerate(self.calls):
            found[call.channel][call.number] = index
        return dict(found)

    def made(self, channel: str) -> int:
        return max(self.channels.get(channel, ()), default=0)

    def call(self, channel: str, number: int) -> Collective | None:
        index = self.channels.get(channel, {}).get(number)
        return None if index is None else self.calls[index]


def jobs(records: Sequence[Record]) -> list[list[Member]]:
    """The n-th time that each rank joined at one address makes one job."""
    times: Counter[object] = Counter()
    found: dict[object, list[Member]] = defaultdict(list)
    for member in sorted(_members(records), key=lambda member: member.joined):
        address = member.meeting, member.size, member.stamp and member.stamp.worker
        times[address, member.rank] += 1
        found[address, times[address, member.rank]].append(member)
    return [sorted(job, key=lambda member: member.rank) for job in found.values()]


def by_rank(records: Sequence[Record], kind: str) -> Iterable[tuple[list[Member], list[Record]]]:
    """Each job of several ranks, with its processes' records of a kind, stamped with their rank."""
    wanted = [record for record in records if record.kind == kind]
    for job in jobs(records) if wanted else ():
        members = {member.stamp.process: member for member in job if member.stamp}
        own = [
            Record(kind, record.data, record.stamp._replace(rank=member.rank))
            for record in wanted
            if (member := members.get(record.stamp.process))
            and record.data.get("joined") in (None, member.joined)
        ]
        if len(job) > 1 and own:
            yield job, own


def _members(records: Sequence[Record]) -> Iterable[Member]:
    calls: dict[object, list[Record]] = defaultdict(list)
    for record in records:
        if record.kind == CALL:
            calls[record.stamp.process, record.data["joined"]].append(record)
    stop = Stop.among(records)
    for record in records:
        if record.kind != KIND:
            continue
        made = calls[record.stamp.process, record.data["joined"]]
        member = Member(**record.data, stamp=record.stamp, calls=[*map(Collective.of, made)])
        if stop and member.rank in stop.crashed and member.end != "stranded":
            member.end = "crashed"
        elif stop and not member.end and member.rank in stop.deadlocked:
            member.end = "stranded"
        elif stop and not member.end and stop.complete:
            member.end = "stopped"
        yield member
