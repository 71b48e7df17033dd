"""torchmetrics: `compute` gathers the state of all ranks, unless it has the answer already."""

from __future__ import annotations

from functools import partial

from shardlint.analysis.conditions import Cond
from shardlint.analysis.interpreter.attributes import library_object
from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    FALSE,
    NONE,
    TRUE,
    Call,
    Class,
    Function,
    Holder,
    Made,
    Native,
    Value,
    ancestry,
)
from shardlint.libraries import collectives
from shardlint.libraries.registry import table
from shardlint.libraries.torch import distributed, groups, modules

METRIC = "torchmetrics.Metric"
COMPUTE = f"{METRIC}.compute"
_IS_COMPUTED = ("computed",)


def _canonical(name: str) -> str:
    """Each class of the package is a metric or a collection of them, and they all behave alike."""
    _, *parts = name.split(".")
    classes = [part for part in parts if part[:1].isupper()]
    is_metric = parts and classes == parts[-1:] and parts[0] not in ("functional", "utilities")
    return METRIC if is_metric else name


table.namings["torchmetrics"] = _canonical
table.bases[METRIC] = (modules.MODULE,)
table.objects(METRIC)


def is_metric(value: Value) -> bool:
    return METRIC in table.kinds(value) and not isinstance(value, Class)


def syncs(run: Run, metric: Value) -> Cond:
    """When a metric, or one of those in a collection, gathers its state."""
    made = library_object(run, metric)
    if made is None:
        return run.logic.true
    parts = [part for given in made.call.values for part in ancestry(given) if is_metric(part)]
    if made.call.is_open or made.call.arg(None, "dist_sync_fn", "distributed_available_fn"):
        return run.logic.false
    found = (
        run.logic.false if parts else run.truth(made.call.value(None, "sync_on_compute") or TRUE)
    )
    for part in parts:
        found |= syncs(run, part)
    if isinstance(metric, Holder) and "_to_sync" in metric.cells:
        found &= run.truth(run.present(run.load(metric, "_to_sync"), TRUE))
    return found


@table.function(COMPUTE)
def _compute(run: Run, call: Call) -> Value:
    metric = call.receiver
    assert isinstance(metric, Holder)
    is_new = ~run.truth(run.load(metric, _IS_COMPUTED))
    where = syncs(run, metric) & run.truth(distributed.is_in_job(run))
    # An answer that only some ranks have is not a second reason for them to part.
    where &= run.logic.true if is_new.splits else is_new
    made = library_object(run, metric)
    for cond, group in groups.of(run, (made and made.call.value(None, "process_group")) or NONE):
        collectives.record(run, collectives.made_by(call, group), where & cond)
    run.store(metric, _IS_COMPUTED, TRUE)
    return collectives.shared(run, call, metric)


@table.function(*(f"{METRIC}.{name}" for name in ("__call__", "forward", "reset", "update")))
def _changed(run: Run, call: Call) -> None:
    assert isinstance(call.receiver, Holder)
    run.store(call.receiver, _IS_COMPUTED, FALSE)


@table.function(f"{METRIC}.clone")
def _clone(run: Run, call: Call) -> Value | None:
    made = library_object(run, call.receiver)
    return made and Made(run.clock, METRIC, made.call)


@table.function(f"{METRIC}.__init_subclass__")
def _heir(run: Run, call: Call) -> None:
    """The base class wraps an heir's own `compute` and `update`."""
    cls = call.receiver
    assert isinstance(cls, Class)
    for name in ("compute", "update"):
        if isinstance(own := run.load(cls, name), Function):
            run.store(cls, name, Native(partial(_wrapped, own)))


def _wrapped(own: Function, run: Run, call: Call) -> Value:
    metric = call.value(0)
    shared = None
    if metric and is_metric(metric):
        shared = run.ask(metric, own.name, call.with_args(*call.args[1:]))
    result = run.call(own, call)
    return shared or result
