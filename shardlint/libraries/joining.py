"""The calls which show that a program is one of the processes of a job."""

from __future__ import annotations

from dataclasses import dataclass

from shardlint.analysis.events import Event
from shardlint.analysis.run import Run
from shardlint.analysis.values import Call
from shardlint.libraries.registry import table

_BY_HOST = "jax.distributed.initialize"
_ALWAYS = (
    *("torch.distributed.init_process_group", "torch.distributed.device_mesh.init_device_mesh"),
    *("deepspeed.init_distributed", "deepspeed.initialize", "horovod.torch.init"),
    *("colossalai.launch_from_torch", "torch.nn.parallel.DistributedDataParallel", _BY_HOST),
)
_IF_LAUNCHED = (
    *("accelerate.Accelerator", "accelerate.PartialState", "transformers.Trainer"),
    "transformers.TrainingArguments",
)
DISTINCTIVE = (_ALWAYS[0], _BY_HOST)  # what a file that joins a job mentions
_STARTING = ("lightning.Fabric.launch", "lightning.Trainer.fit")


@dataclass(slots=True, eq=False)
class Joined(Event):
    """`by_host` says that the job has a process for each host, and not for each device.

    A call that `is_optional` serves a lone process as well. One that `starts_others` has the first
    process get there before the rest exist.
    """

    by_host: bool
    is_optional: bool
    starts_others: bool


@table.observer(*_ALWAYS, *_IF_LAUNCHED, *_STARTING)
def _joined(run: Run, call: Call) -> None:
    name = call.name
    run.record(Joined(call.site, name == _BY_HOST, name not in _ALWAYS, name in _STARTING))
