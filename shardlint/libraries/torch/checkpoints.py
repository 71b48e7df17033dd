"""Distributed checkpoints and sharded tensors: the calls in which every rank takes part."""

from __future__ import annotations

from shardlint.analysis.run import Run
from shardlint.analysis.values import FALSE, TRUE, Call, Made, Value, constant, possible
from shardlint.libraries import collectives
from shardlint.libraries.registry import table
from shardlint.libraries.torch.distributed import is_whole_world
from shardlint.libraries.torch.modules import FSDP

_DCP = "torch.distributed.checkpoint."
_OPTIONS = _DCP + "state_dict.StateDictOptions"
_FILES = tuple(
    _DCP + name for name in ("async_save", "load", "load_state_dict", "save", "save_state_dict")
)
# Each with the option under which it communicates.
_STATES = {
    f"{_DCP}state_dict.{verb}_{part}state_dict": option
    for verb, option in (("get", "full_state_dict"), ("set", "broadcast_from_rank0"))
    for part in ("", "model_", "optimizer_")
}
_ALWAYS = (
    *(".full_tensor", ".consolidate_state_dict", "torch.distributed.tensor.distribute_tensor"),
    *(f"{FSDP}.{name}" for name in ("state_dict", "optim_state_dict", "full_optim_state_dict")),
    f"{FSDP}.clip_grad_norm_",
)
DISTINCTIVE = (_OPTIONS, *_ALWAYS[:3], _DCP + "FileSystemWriter", _DCP + "FileSystemReader")
FULLY_SHARD = "torch.distributed.fsdp.fully_shard"

table.aliases |= {
    _DCP + "state_dict_loader": _DCP[:-1],
    _DCP + "state_dict_saver": _DCP[:-1],
    "torch.distributed._composable.fsdp": "torch.distributed.fsdp",
    "torch.distributed._tensor": "torch.distributed.tensor",
}
table.objects(_OPTIONS)
table.function(*_ALWAYS)(collectives.waits)


@table.function(*_FILES)
def _saved(run: Run, call: Call) -> None:
    if constant(call.value(None, "no_dist") or FALSE) is False and is_whole_world(call, None):
        collectives.waits(run, call)


@table.function(FULLY_SHARD)
def _sharded(run: Run, call: Call) -> Value | None:
    run.libraries.cells[FULLY_SHARD] = TRUE
    return call.value(0, "module")


@table.function(*_STATES)
def _state(run: Run, call: Call) -> None:
    """A whole state is gathered only from a model that is sharded."""
    option, given = _STATES[call.name], call.value(None, "options")
    is_sharded = FULLY_SHARD in run.libraries.cells or not run.is_program
    chosen = (
        made.call.value(None, option) for made in possible(given or FALSE) if isinstance(made, Made)
    )
    if any(constant(value) is True for value in chosen):
        if is_sharded or option != "full_state_dict":
            collectives.waits(run, call)
    elif any(isinstance(m, Made) and m.name == FSDP for m in possible(call.value(0) or FALSE)):
        collectives.waits(run, call)
