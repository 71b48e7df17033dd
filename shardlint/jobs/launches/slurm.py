"""What `#SBATCH` lines, `sbatch`, `srun` and `mpirun` ask of a cluster."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from shardlint.jobs.launches.flags import count, flags_of, text_of
from shardlint.jobs.launches.words import Piece, Word

Starter = Literal["", "srun", "mpirun"]

_SLURM = {
    "N": "nodes",
    "nodes": "nodes",
    "n": "tasks",
    "ntasks": "tasks",
    **dict.fromkeys(("ntasks_per_node", "tasks_per_node"), "tasks_per_node"),
    **dict.fromkeys(("gres", "gpus_per_node"), "gpus_per_node"),
    "G": "gpus",
    "gpus": "gpus",
    "gpus_per_task": "gpus_per_task",
}
_MPI = {
    **dict.fromkeys(("n", "np", "num_proc"), "tasks"),
    **dict.fromkeys(("N", "npernode", "ppn"), "tasks_per_node"),
}
_HOST_LISTS = ("H", "host", "hosts", "hostfile", "machinefile")


@dataclass(frozen=True)
class Allocation:
    """With a `starter` the command runs once for each task. A number that is not known is None."""

    asked: Mapping[str, Word] = field(default_factory=dict)
    starter: Starter = ""

    def with_slurm(self, words: Sequence[Word], starter: Starter = "") -> Allocation:
        asked = dict(self.asked)
        for flag, value in flags_of(words, short="NnG").items():
            if flag in _SLURM and value and (flag != "gres" or "gpu" in value.head):
                asked[_SLURM[flag]] = value
        return Allocation(asked, starter or self.starter)

    def with_mpi(self, words: Sequence[Word]) -> Allocation:
        flags = flags_of(words)
        asked = {_MPI[flag]: value for flag, value in flags.items() if flag in _MPI and value}
        for hosts in filter(None, map(flags.get, _HOST_LISTS)):
            is_list = hosts.text and "hostfile" not in flags and "machinefile" not in flags
            many = str(len(set(text_of(hosts).split(",")))) if is_list else None
            asked["nodes"] = Word((Piece(many, hosts.origin.at),))
        return Allocation({**self.asked, **asked}, "mpirun")

    def _number(self, name: str) -> int | None:
        """GPUs may come with their type, as in `gpu:a100:8`."""
        entries = text_of(self.asked.get(name)).split(",")
        entry = next((each for each in entries if each.startswith("gpu")), entries[0])
        return count(entry.rpartition(":")[2])

    @property
    def nodes(self) -> int | None:
        if "nodes" in self.asked:
            return self._number("nodes")
        tasks, per_node = self._number("tasks"), self._number("tasks_per_node")
        if tasks and per_node:
            return -(-tasks // per_node)
        return 1 if "tasks" not in self.asked or (tasks and tasks <= 8) else None

    def _per_node(self, total: int | None) -> int | None:
        return total // self.nodes if total and self.nodes and total % self.nodes == 0 else None

    @property
    def tasks_per_node(self) -> int | None:
        if "tasks" in self.asked:
            return self._per_node(self._number("tasks")) or self._number("tasks_per_node")
        return self._number("tasks_per_node") if "tasks_per_node" in self.asked else 1

    @property
    def gpus_per_node(self) -> int | None:
        per_task = (self._number("gpus_per_task") or 0) * (self.tasks_per_node or 0)
        return (
            self._number("gpus_per_node")
            or self._per_node(self._number("gpus"))
            or per_task
            or None
        )

    def variables(self) -> dict[str, Word]:
        """Those that Slurm sets for the script."""
        if not self.asked:
            return {}
        nodes, tasks = self.nodes, self.tasks_per_node
        meanings = {
            "SLURM_NNODES SLURM_JOB_NUM_NODES": (nodes, "nodes"),
            "SLURM_NTASKS SLURM_NPROCS": (nodes and tasks and nodes * tasks, "tasks"),
            "SLURM_NTASKS_PER_NODE": (tasks, "tasks_per_node"),
            "SLURM_GPUS_ON_NODE SLURM_GPUS_PER_NODE": (self.gpus_per_node, "gpus_per_node"),
        }
        first = next(iter(self.asked.values()))
        return {
            name: Word(
                (Piece(str(number) if number else None, self.asked.get(key, first).origin.at),)
            )
            for names, (number, key) in meanings.items()
            for name in names.split()
        }
