"""Accelerate: its ranks, its collectives, and the wrappers that `prepare` puts on models."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from shardlint.analysis.events import Accessed
from shardlint.analysis.run import Run
from shardlint.analysis.values import Arg, Call, Holder, Items, Made, Native, Unknown, Value, noted
from shardlint.jobs.topologies import World
from shardlint.libraries import collectives
from shardlint.libraries.registry import table
from shardlint.libraries.torch import distributed, modules

ACCELERATOR, STATE = "accelerate.Accelerator", "accelerate.PartialState"
PREPARERS = (f"{ACCELERATOR}.prepare", f"{ACCELERATOR}.prepare_model")
_SHARING = (
    *(f"{ACCELERATOR}.{name}" for name in ("check_trigger", "gather", "reduce")),
    *(f"accelerate.utils.{name}" for name in ("broadcast", "gather", "gather_object", "reduce")),
    ".gather_for_metrics",
)
_WAITING = (
    *(f"{STATE}.{name}" for name in ("main_process_first", "local_main_process_first")),
    *(f"accelerate.utils.{name}" for name in ("pad_across_processes", "wait_for_everyone")),
    *(".pad_across_processes", ".wait_for_everyone"),
)
COLLECTIVES = (*_SHARING, *_WAITING, "accelerate.utils.broadcast_object_list")
_OF_THE_RANK: dict[str, Callable[[World], object]] = {
    "process_index": lambda world: world.rank,
    "local_process_index": lambda world: world.local_rank,
    "num_processes": lambda world: world.devices,
    "use_distributed": lambda world: world.devices > 1,
    "is_main_process": lambda world: world.rank == 0,
    "is_local_main_process": lambda world: world.local_rank == 0,
    "is_last_process": lambda world: world.rank == world.devices - 1,
}
_ONLY_ON = ("main_process", "local_main_process", "last_process")
# Their wrappers hand attributes on to the model.
_OTHER_ENGINES = (
    *("DeepSpeedPlugin", "DummyOptim", "FullyShardedDataParallelPlugin", "deepspeed_plugin"),
)

table.packages |= {"accelerate"}
table.aliases |= {
    "accelerate.accelerator.Accelerator": ACCELERATOR,
    "accelerate.state.AcceleratorState": STATE,
    "accelerate.state.PartialState": STATE,
    "accelerate.utils.operations": "accelerate.utils",
    "accelerate.utils.other": "accelerate.utils",
}
table.bases[ACCELERATOR] = (STATE,)
table.function(*_SHARING)(collectives.shares)
table.function(*_WAITING, f"{ACCELERATOR}.backward")(collectives.waits)


@table.function(ACCELERATOR, STATE, f"{ACCELERATOR}.__annotation__")
def _accelerator(run: Run, call: Call) -> Value:
    distributed.join_if_launched(run)
    return Made(run.clock, STATE if call.name == STATE else ACCELERATOR, call)


@table.attribute(f"{ACCELERATOR}.state")
def _state(run: Run, call: Call) -> Value:
    assert isinstance(call.receiver, Holder)
    state: Value = call.receiver.cells.setdefault(("state",), Made(0, STATE, call))
    return state


@table.attribute(*(f"{STATE}.{name}" for name in _OF_THE_RANK))
def _of_the_rank(run: Run, call: Call) -> Value:
    name = call.name.rpartition(".")[2]
    return noted(run.sampled(_OF_THE_RANK[name], call.name), call.site, f"Accelerate's `{name}`")


@table.function(*(f"{STATE}.on_{name}" for name in _ONLY_ON))
def _only_on(run: Run, call: Call) -> Value | None:
    function = call.value(0, "function")
    ranks = run.where(_OF_THE_RANK["is_" + call.name.rpartition(".on_")[2]])
    return function and Native(partial(distributed.call_on, ranks, function, call.site))


@table.function("accelerate.utils.broadcast_object_list")
def _broadcast_objects(run: Run, call: Call) -> Value | None:
    collectives.waits(run, call)
    objects = call.value(0, "object_list")
    distributed.share_objects(run, call, objects)
    return objects


@table.function(*PREPARERS)
def _prepare(run: Run, call: Call) -> Value:
    given = call.args[:1] if call.name.endswith("_model") else call.args
    has_own_engine = any(run.index.has_name(call.site.path, name) for name in _OTHER_ENGINES)
    results = [
        run.either(
            (cond, _prepared(run, call, Arg(value, arg.site), has_own_engine))
            for cond, value in run.options(arg.value)
        )
        for arg in given
    ]
    if any(modules.is_trained(value) for arg in given for _, value in run.options(arg.value)):
        collectives.waits(run, call)
    if call.more_args or not results:
        return run.unknown(call.site, *call.values)
    return results[0] if len(results) == 1 else run.seq("tuple", Items(tuple(results)), call.site)


def _prepared(run: Run, call: Call, given: Arg, has_own_engine: bool) -> Value:
    """A model is wrapped where there are several processes, and a loader is replaced."""
    value = given.value
    if not modules.is_trained(value):
        return run.unknown(call.site, value) if isinstance(value, (Made, Unknown)) else value
    if has_own_engine or call.arg(None, "evaluation_mode"):
        return value
    wrapper = modules.wrapper(run, modules.DDP, Call(call.site, (given,), name=call.name))
    return run.choice(run.where(lambda world: world.devices > 1), wrapper, value)


@table.function(".unwrap_model", "accelerate.utils.extract_model_from_parallel")
def _unwrap(run: Run, call: Call) -> Value | None:
    def bare(model: Value) -> Value:
        if not (isinstance(model, Made) and model.name in modules.WRAPPERS):
            return model
        run.record(Accessed(call.site, model, "module"))
        return run.each(run.load(model, "module"), call.site, bare)

    given = call.value(0, "model")
    return given and run.each(given, call.site, bare)
