"""The field's own names, which say what a value is where the source does not show it.

They apply to a root's parameter, an attribute, a key or an unseen function, and never to a local
variable. A finding that rests on one says so in its trail.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial

from shardlint.analysis.contexts import Site
from shardlint.analysis.run import Run
from shardlint.analysis.values import Call, Made, Move, Unknown, Value, noted
from shardlint.jobs.topologies import World
from shardlint.libraries.registry import table

SOURCE = "convention"

_OF_THE_RANK: dict[str, Callable[[World], object]] = {
    """rank global_rank world_rank dist_rank ddp_rank process_rank proc_rank get_rank
    get_global_rank get_world_rank get_dist_rank process_index""": lambda world: world.rank,
    "host_id": lambda world: world.host,
    "local_rank local_process_index get_local_rank": lambda world: world.local_rank,
    """is_main is_main_process is_main_proc is_main_rank is_main_worker is_master is_master_process
    is_master_proc is_primary is_chief is_global_zero is_rank0 is_rank_0 is_rank_zero
    is_world_process_zero main_process master_process""": lambda world: world.rank == 0,
    """is_local_main is_local_main_process is_local_master is_local_primary
    is_local_process_zero""": lambda world: world.local_rank == 0,
}
RANK_NAMES = tuple(name for names in _OF_THE_RANK for name in names.split())
# Those that are true on one rank, and no number.
LEADER_NAMES = frozenset(n for names in _OF_THE_RANK if names[:3] == "is_" for n in names.split())
_MEANINGS: dict[str, Callable[[World], object]] = {
    **_OF_THE_RANK,
    "world_size get_world_size num_processes": lambda world: world.devices,
    "distributed is_distributed use_ddp use_distributed ddp": lambda world: world.devices > 1,
}
# A bare `rank` may be that of a matrix or of an adapter.
_SIGNS_OF_A_JOB = ("distributed", "dist", "world_size", "local_rank", "accelerator", "hvd")
BATCHES = ("batch",)  # the parameter in which a framework hands a step its examples
# The parameters in which code that the run cannot see takes the number of examples in a batch.
BATCH_SIZES = tuple(
    f"{whose}{phase}batch_size"
    for whose in ("", "local_", "micro_", "per_device_", "per_gpu_", "per_host_", "per_replica_")
    for phase in ("", "train_", "eval_")
)
# The settings that hold the rows of one step of the whole job.
JOB_BATCH_SIZES = tuple(
    f"{whose}_{phase}batch_size"
    for whose in ("global", "total", "effective", "job")
    for phase in ("", "train_", "eval_")
)
# In the path of a file, these choose one of several parts of the data.
SHARES = (
    *("rank", "global_rank", "local_rank", "process_index", "worker", "worker_id"),
    *("shard", "shard_id", "shard_idx", "shard_index"),
)
# Settings, and attributes of a library's objects, that each rank may have a value of its own for.
MAY_BE_BY_RANK = ("gpu", "gpu_id", "machine_rank", "should_log", "should_save")


def _meant(sample: Callable[[World], object], run: Run, name: str, site: Site) -> Value | None:
    if name.strip("_").lower() == "rank":
        if not any(run.index.has_name(site.path, sign) for sign in _SIGNS_OF_A_JOB):
            return None
    return noted(run.sampled(sample, SOURCE), site, name, Move.CONVENTION)


for _names, _sample in _MEANINGS.items():
    table.conventions.update(dict.fromkeys(_names.split(), partial(_meant, _sample)))


def _uses_lightning(run: Run, site: Site) -> bool:
    packages = ("lightning", "pytorch_lightning")
    return any(run.index.imports_package(site.path, each) for each in packages)


def _accelerator(run: Run, name: str, site: Site) -> Value | None:
    """In Lightning the word is for the kind of device."""
    if _uses_lightning(run, site):
        return None
    made: Value = run.libraries.cells.setdefault(
        ("convention", "accelerator"), Made(0, "accelerate.Accelerator", Call(site))
    )
    return made


def _fabric(run: Run, name: str, site: Site) -> Value | None:
    if not run.index.imports_package(site.path, "lightning"):
        return None
    return Made(0, "lightning.Fabric", Call(site))


def _of_a_callback(kind: str, run: Run, name: str, site: Site) -> Value | None:
    """The parameters of Lightning's hooks. In a config the same words are for settings."""
    if isinstance(site.node, ast.arg) and _uses_lightning(run, site):
        return Made(0, kind, Call(site))
    return None


table.conventions |= {
    "accelerator": _accelerator,
    "fabric": _fabric,
    "trainer": partial(_of_a_callback, "lightning.Trainer"),
    "pl_module": partial(_of_a_callback, "lightning.LightningModule"),
}


def is_called_a_model(value: Unknown) -> bool:
    """Of a root's parameter, or of an attribute."""
    declared = value.at.node if value.at else None
    return (declared.arg if isinstance(declared, ast.arg) else value.name) == "model"
