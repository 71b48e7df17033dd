"""DeepSpeed's engine. Its collectives in `deepspeed.comm` are PyTorch's."""

from __future__ import annotations

from shardlint.analysis.run import Run
from shardlint.analysis.values import TRUE, Call, Const, Value
from shardlint.libraries import collectives
from shardlint.libraries.registry import table
from shardlint.libraries.torch import data, distributed, modules, sharding, strategies
from shardlint.libraries.torch.modules import ENGINE

INITIALIZE, _GATHERED = "deepspeed.initialize", "deepspeed.zero.GatheredParameters"
DISTINCTIVE = (_GATHERED, f"{ENGINE}.save_16bit_model")
# What the engine has and DDP has not, so that a helper may have a branch for it.
OF_AN_ENGINE = (
    *("backward", "get_global_grad_norm", "get_lr", "global_steps", "load_checkpoint"),
    *("gradient_accumulation_steps", "is_gradient_accumulation_boundary", "lr_scheduler"),
    *("micro_steps", "optimizer", "save_16bit_model", "save_checkpoint", "step", "tput_timer"),
    "zero_optimization_stage",
)

table.aliases |= {
    "deepspeed.runtime.engine.DeepSpeedEngine": ENGINE,
    "deepspeed.runtime.zero": "deepspeed.zero",
    "deepspeed.zero.partition_parameters": "deepspeed.zero",
}
table.function(f"{ENGINE}.save_checkpoint", f"{ENGINE}.step")(collectives.waits)


@table.function(INITIALIZE)
def _initialize(run: Run, call: Call) -> Value:
    distributed.start_job(run, call)
    collectives.waits(run, call)
    stage = strategies.stage_in(run, call.value(None, "config", "config_params"), call)
    is_zero3 = strategies.is_stage_three(run, stage, call.site)
    strategies.choose(run, strategies.Strategy(run.logic.false, run.logic.true, is_zero3))
    model = call.arg(1, "model")
    engine = modules.wrapper(
        run, ENGINE, Call(call.site, (model,) if model else (), name=call.name)
    )
    sharding.shard(run, run.load(engine, "module"), where=is_zero3)
    loader = data.shared_out(run, call.site, call.value(4, "training_data") or run.outside)
    optimizer, scheduler = run.unknown(call.site), run.unknown(call.site)
    return run.seq("tuple", (engine, optimizer, loader, scheduler), call.site)


@table.function(f"{ENGINE}.__annotation__")
def _any_engine(run: Run, call: Call) -> Value:
    return modules.wrapper(run, ENGINE, call)


@table.function(f"{ENGINE}.backward")
def _backward(run: Run, call: Call) -> None:
    modules.backward(run, call, call.value(0, "loss"))


@table.function(f"{ENGINE}.save_16bit_model", f"{ENGINE}.load_checkpoint")
def _of_sharded_weights(run: Run, call: Call) -> None:
    strategies.waits(run, call, strategies.current(run).zero3)


@table.function(f"{ENGINE}.zero_optimization_stage")
def _stage(run: Run, call: Call) -> Value:
    lower = run.any_of(map(Const, range(3)))
    return run.choice(strategies.current(run).zero3, Const(3), lower)


@table.function(_GATHERED)
def _gathered(run: Run, call: Call) -> Value:
    is_enabled = run.truth(call.value(3, "enabled") or TRUE)
    return sharding.gathered(run, call, is_enabled & strategies.current(run).zero3)
