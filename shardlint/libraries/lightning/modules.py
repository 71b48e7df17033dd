"""What a LightningModule and a data module inherit."""

from __future__ import annotations

from shardlint.analysis.conditions import Cond
from shardlint.analysis.contexts import Way
from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    FALSE,
    NONE,
    REST,
    Call,
    Function,
    Holder,
    Made,
    Map,
    Number,
    Value,
    ancestry,
    constant,
)
from shardlint.libraries import collectives, torchmetrics
from shardlint.libraries.lightning import DATA_MODULE, MODULE, TRAINER, ranks
from shardlint.libraries.registry import table
from shardlint.libraries.torch import modules

_COUNTERS = ("current_epoch", "global_step")

table.bases[MODULE] = (modules.MODULE,)


@table.function(f"{MODULE}.__annotation__")
def _any_module(run: Run, call: Call) -> Value:
    return Made(0, MODULE, call)


@table.attribute(f"{MODULE}.trainer", f"{DATA_MODULE}.trainer")
def _any_trainer(run: Run, call: Call) -> Value:
    """For a hook that is run with no `fit` in sight."""
    trainer: Value = run.libraries.cells.setdefault(TRAINER, Made(0, TRAINER, call))
    return trainer


@table.attribute(*(f"{owner}.{name}" for owner in (MODULE, TRAINER) for name in _COUNTERS))
def _counter(run: Run, call: Call) -> Value:
    found: Value = run.libraries.cells.setdefault(
        (TRAINER, call.name.rpartition(".")[2]), Number(0, call.site, free=True)
    )
    return found


@table.function(f"{MODULE}.save_hyperparameters", f"{DATA_MODULE}.save_hyperparameters")
def _save_hyperparameters(run: Run, call: Call) -> Value:
    """`hparams` holds the constructor's arguments, or the one object that it is given."""
    owner, constructor = call.receiver, run.frame.function
    given = call.value(0)
    if not isinstance(owner, Holder):
        return NONE
    if given is None or isinstance(constant(given), str):
        given = run.map(_arguments(run, constructor) if constructor else {}, call.site)
        given.cells.setdefault(REST, run.unknown(call.site))
    run.store(owner, "hparams", given)
    return NONE


def _arguments(run: Run, constructor: Function) -> dict[object, Value]:
    declared = constructor.node.args
    more = run.load(run.frame, declared.kwarg.arg) if declared.kwarg else None
    found: dict[object, Value] = run.entries(more) if isinstance(more, Map) else {}
    names = (parameter.arg for parameter in (*declared.args[1:], *declared.kwonlyargs))
    return found | {name: run.present(run.load(run.frame, name)) for name in names}


def _has_a_metric(run: Run, logged: Value) -> Cond:
    found = run.logic.false
    for part in ancestry(logged, lambda each: not isinstance(each, Map)):
        if torchmetrics.is_metric(part):
            found |= torchmetrics.syncs(run, part)
    return found


@table.function(f"{MODULE}.log", f"{MODULE}.log_dict")
def _log(run: Run, call: Call) -> Value:
    """A number is reduced if the call asks for that, and a metric always is."""
    is_synced = run.truth(call.value(None, "sync_dist") or FALSE)
    is_synced &= ~run.truth(call.value(None, "rank_zero_only") or FALSE)
    logged = call.value(int(call.name.endswith(".log")), "value", "dictionary")
    is_synced |= _has_a_metric(run, logged or NONE)
    if is_synced and not call.arg(None, "sync_dist_group"):
        event = collectives.made_by(call)
        hooks = (link.detail.function for link in run.context.links(Way.CALL))
        is_training = any(hook and hook.name == "training_step" for hook in hooks)
        on_step = constant(call.value(None, "on_step"))
        event.is_deferred = not (on_step if isinstance(on_step, bool) else is_training)
        collectives.record(run, event, is_synced & ranks.is_spread(run, call.receiver))
    return NONE


@table.function(f"{MODULE}.manual_backward")
def _manual_backward(run: Run, call: Call) -> None:
    modules.backward(run, call, call.value(0, "loss"), ranks.is_spread(run, call.receiver))
