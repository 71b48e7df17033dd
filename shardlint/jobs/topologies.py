"""The machines that a job is checked on.

One run stands for all of them at once. A *world* is one rank of one topology, a number that depends
on the machine has a sample for each world, and a set of worlds is a bit mask.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

USUAL_COUNTS = (1, 2, 4, 8)
_LARGEST_HOST = 8


class Topology(NamedTuple):
    hosts: int
    per_host: int

    @property
    def devices(self) -> int:
        return self.hosts * self.per_host

    def __str__(self) -> str:
        devices = f"{self.per_host} device{'s' * (self.per_host > 1)}"
        return devices if self.hosts == 1 else f"{self.hosts} hosts of {devices}"


_ONE_HOST = tuple(Topology(1, count) for count in range(1, _LARGEST_HOST + 1))
_SEVERAL_HOSTS = (Topology(2, 2), Topology(2, 4), Topology(4, 2))


class World(NamedTuple):
    """PyTorch has a process for each `rank`, and JAX one for each `host`."""

    hosts: int
    per_host: int
    devices: int
    rank: int
    host: int
    local_rank: int


def topology_of(devices: int) -> Topology:
    is_spread = devices > _LARGEST_HOST and devices % _LARGEST_HOST == 0
    return Topology(devices // _LARGEST_HOST, _LARGEST_HOST) if is_spread else Topology(1, devices)


def of_settings(device_counts: Sequence[int], hosts: Sequence[int]) -> tuple[Topology, ...]:
    """Each count on each number of hosts that can share it. It is empty if neither is set."""
    if not device_counts:
        return tuple(Topology(many, count) for many in hosts for count in USUAL_COUNTS)
    found: list[Topology] = []
    for count in device_counts:
        shared = [Topology(many, count // many) for many in hosts if count % many == 0]
        found += shared or [topology_of(count)]
    return tuple(found)


class Worlds:
    """`usual` is what the job is taken to run on, and `on_hosts` adds several hosts to that.

    Those have one of the `spread` numbers of devices, which by default are the usual ones.
    """

    def __init__(self, stated: Sequence[Topology], spread: Sequence[int] | None = None) -> None:
        each: list[World] = []
        self.masks: dict[Topology, int] = {}
        # The last world is always a late rank of a later host, which tells most numbers apart.
        every = dict.fromkeys((*_ONE_HOST, *_SEVERAL_HOSTS, *stated))
        for topology in sorted(every, key=lambda each: each.hosts > 1 and 1 + (each.per_host > 1)):
            hosts, per_host = topology
            devices = topology.devices
            # The middle rank shares a group with rank 0 along the first dimension of a mesh.
            middle = 0 if devices % 4 else devices // 2
            ranks = sorted(r for r in {0, 1, per_host, middle, devices - 1} if r < devices)
            self.masks[topology] = ((1 << len(ranks)) - 1) << len(each)
            each += [
                World(hosts, per_host, topology.devices, rank, *divmod(rank, per_host))
                for rank in ranks
            ]
        self.each = tuple(each)
        self.everything = (1 << len(each)) - 1
        usual = stated or [Topology(1, count) for count in USUAL_COUNTS]
        self.usual = sum(self.masks[topology] for topology in set(usual))
        counts = [topology.devices for topology in usual] if spread is None else spread
        self.on_hosts = self.usual | self.where(lambda w: w.hosts > 1 and w.devices in counts)

    def where(self, holds: Callable[[World], object]) -> int:
        return sum(1 << index for index, world in enumerate(self.each) if holds(world))

    def within(self, mask: int) -> list[tuple[int, World]]:
        """The worlds of a mask, each with the index of its sample."""
        return [(index, world) for index, world in enumerate(self.each) if mask >> index & 1]

    def counts(self, mask: int) -> list[int]:
        return sorted({world.devices for _, world in self.within(mask)})

    def splits(self, mask: int) -> bool:
        """Whether a mask has some ranks of a topology and not the others."""
        return any(0 != mask & ranks != ranks for ranks in self.masks.values())


@cache
def worlds_for(stated: tuple[Topology, ...], spread: tuple[int, ...] | None = None) -> Worlds:
    return Worlds(stated, spread)
