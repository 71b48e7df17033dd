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


class Worlds:
    """`usual` is what the project is taken to run on; `on_hosts` adds several hosts to that."""

    def __init__(self, device_counts: Sequence[int]) -> None:
        stated = [topology_of(count) for count in device_counts]
        each: list[World] = []
        self.masks: dict[Topology, int] = {}
        for topology in dict.fromkeys((*_ONE_HOST, *_SEVERAL_HOSTS, *stated)):
            hosts, per_host = topology
            ranks = sorted(
                r for r in {0, 1, per_host, hosts * per_host - 1} if r < hosts * per_host
            )
            self.masks[topology] = ((1 << len(ranks)) - 1) << len(each)
            each += [
                World(hosts, per_host, topology.devices, rank, *divmod(rank, per_host))
                for rank in ranks
            ]
        self.each = tuple(each)
        self.everything = (1 << len(each)) - 1
        usual = stated or [Topology(1, count) for count in USUAL_COUNTS]
        self.usual = sum(self.masks[topology] for topology in set(usual))
        counts = {topology.devices for topology in usual}
        self.on_hosts = self.where(lambda world: world.devices in counts)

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
def worlds_for(device_counts: tuple[int, ...]) -> Worlds:
    return Worlds(device_counts)
