"""Lightning, Fabric, DeepSpeed and the Trainer of transformers: the calls that every rank makes."""

from __future__ import annotations

from functools import partial

from shardlint.analysis.run import Run
from shardlint.analysis.values import Call, Made, Native, Value, constant
from shardlint.libraries import collectives
from shardlint.libraries.registry import table
from shardlint.libraries.torch import distributed

FABRIC = "lightning.Fabric"
_TRAINER, _MODULE = "lightning.Trainer", "lightning.LightningModule"
_HF_TRAINER = "transformers.Trainer"
_ENGINE = "deepspeed.DeepSpeedEngine"
_SHARING = (
    *(f"{FABRIC}.{name}" for name in ("all_gather", "all_reduce", "broadcast")),
    f"{_MODULE}.all_gather",
)
_WAITING = (
    *(f"{FABRIC}.{name}" for name in ("barrier", "load", "rank_zero_first", "save")),
    *(f"{_HF_TRAINER}.{name}" for name in ("evaluate", "predict")),
    *(f"{_TRAINER}.save_checkpoint", f"{_ENGINE}.save_checkpoint"),
)
RANK_ZERO_ONLY = "lightning.utilities.rank_zero_only"
# What DeepSpeed's engine has and DDP has not, so that a helper may have a branch for it.
OF_AN_ENGINE = (
    *("backward", "get_global_grad_norm", "get_lr", "global_steps", "load_checkpoint"),
    *("gradient_accumulation_steps", "is_gradient_accumulation_boundary", "lr_scheduler"),
    *("micro_steps", "optimizer", "save_16bit_model", "save_checkpoint", "step", "tput_timer"),
    "zero_optimization_stage",
)

table.aliases |= {
    **dict.fromkeys(("lightning.fabric", "lightning.pytorch"), "lightning"),
    **dict.fromkeys(("lightning_fabric", "pytorch_lightning"), "lightning"),
    "lightning.utilities.rank_zero.rank_zero_only": RANK_ZERO_ONLY,
    "lightning_utilities.core.rank_zero.rank_zero_only": RANK_ZERO_ONLY,
    "transformers.Seq2SeqTrainer": _HF_TRAINER,
}
table.objects(_TRAINER, _HF_TRAINER)
table.function(*_SHARING)(collectives.shares)
table.function(*_WAITING)(collectives.waits)


@table.function(FABRIC, f"{FABRIC}.__annotation__")
def _fabric(run: Run, call: Call) -> Value:
    distributed.join_if_launched(run)
    return Made(run.clock, FABRIC, call)


@table.function(f"{FABRIC}.launch")
def _launch(run: Run, call: Call) -> Value | None:
    if not call.args:
        return None
    given = call.with_args(call.args[0]._replace(value=call.receiver), *call.args[1:])
    return run.call(call.args[0].value, given)


@table.function(f"{_TRAINER}.__annotation__", f"{_MODULE}.__annotation__")
def _any_object(run: Run, call: Call) -> Value:
    return Made(0, call.name.rpartition(".")[0], call)


@table.attribute(f"{_MODULE}.trainer")
def _own_trainer(run: Run, call: Call) -> Value:
    trainer: Value = run.libraries.cells.setdefault(_TRAINER, Made(0, _TRAINER, call))
    return trainer


@table.function(f"{_MODULE}.log", f"{_MODULE}.log_dict")
def _logged(run: Run, call: Call) -> None:
    if constant(call.value(None, "sync_dist")) is True and not call.arg(None, "rank_zero_only"):
        collectives.waits(run, call)


@table.function(RANK_ZERO_ONLY)
def _on_rank_zero(run: Run, call: Call) -> Value | None:
    function, first = call.value(0, "fn"), run.where(lambda world: world.rank == 0)
    return function and Native(partial(distributed.call_on, first, function, call.site))


@table.function("deepspeed.initialize")
def _engine(run: Run, call: Call) -> Value:
    distributed.start_job(run, call)
    others = [run.unknown(call.site) for _ in ("optimizer", "loader", "scheduler")]
    return run.seq("tuple", (Made(run.clock, _ENGINE, call), *others), call.site)
