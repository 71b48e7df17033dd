"""`pickle` and its like: which objects are turned into bytes, and where those go."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from shardlint.analysis import limits
from shardlint.analysis.contexts import Site, Way
from shardlint.analysis.events import Event
from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    MISSING,
    Bound,
    Call,
    Either,
    Instance,
    Made,
    Map,
    Seq,
    Value,
)
from shardlint.libraries.python.functions import PARTIAL
from shardlint.libraries.registry import table

REDUCERS = ("__reduce_ex__", "__reduce__")
HOOKS = (*REDUCERS, "__getstate__")  # in the order in which Python looks for them

table.aliases |= dict.fromkeys(("_pickle", "cloudpickle", "dill"), "pickle")


class To(Enum):
    BYTES = auto()
    FILE = auto()
    WORKER = auto()  # another process of the same rank
    RANKS = auto()


@dataclass(slots=True, eq=False)
class Pickled(Event):
    """An instance, alone or inside something else. `attributes` are those that it had then.

    If it `has_hook`, its class decides which of them are sent, and what they hold has no event.
    """

    instance: Instance
    attributes: dict[str, Value]
    has_hook: bool
    to: To


def pickled(run: Run, site: Site, to: To, *values: Value | None) -> None:
    """Records each instance of the project's that goes with some values."""
    seen: set[Value] = set()

    def visit(value: Value | None) -> None:
        if value is None or value in seen or len(seen) > limits.SOURCES:
            return
        seen.add(value)
        inside: list[Value | None] = []
        match value:
            case Either():
                for cond, option in value.options:
                    with run.branch(cond, site, Way.CASE) as is_taken:
                        visit(option if is_taken else None)
            case Bound():
                inside = [value.receiver]
            case Seq(items=items):
                inside = [*items.placed, items.rest]
            case Map():
                inside = [*run.entries(value).values()]
            case Made() if value.name == PARTIAL:
                inside = [*value.call.values]
            case Instance():
                run.has_attribute(value, "", site)  # which constructs one that a caller made
                attributes = run.entries(value)
                has_hook = any(run.member(value.cls, hook) is not MISSING for hook in HOOKS)
                run.record(Pickled(site, value, attributes, has_hook, to))
                inside = [] if has_hook else [*attributes.values()]
        for each in inside:
            visit(each)

    for value in values:
        visit(value)


@table.function("pickle.dumps")
def _to_bytes(run: Run, call: Call) -> None:
    pickled(run, call.site, To.BYTES, call.value(0, "obj"))


@table.function("pickle.dump", "joblib.dump", "torch.save")
def _to_file(run: Run, call: Call) -> None:
    pickled(run, call.site, To.FILE, call.value(0, "obj", "value"))


@table.function(*(f"torch.distributed.{verb}_object_list" for verb in ("broadcast", "send")))
def _to_ranks(run: Run, call: Call) -> None:
    pickled(run, call.site, To.RANKS, call.value(0, "object_list"))


@table.function("torch.distributed.scatter_object_list")
def _scattered(run: Run, call: Call) -> None:
    pickled(run, call.site, To.RANKS, call.value(1, "scatter_object_input_list"))


@table.function("torch.multiprocessing.spawn", "torch.multiprocessing.start_processes")
def _to_new_ranks(run: Run, call: Call) -> None:
    pickled(run, call.site, To.RANKS, call.value(0, "fn"), call.value(1, "args"))
