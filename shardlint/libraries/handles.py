"""The objects that serve only the process that made them, and the calls that copy one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from shardlint.analysis import limits
from shardlint.analysis.conditions import Cond
from shardlint.analysis.events import Event
from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    MISSING,
    Arg,
    Bound,
    Call,
    Instance,
    Made,
    Map,
    Seq,
    Unknown,
    Value,
)
from shardlint.libraries.python import pickle
from shardlint.libraries.python.functions import PARTIAL
from shardlint.libraries.python.multiprocessing import PROCESS, is_spawned, spawns
from shardlint.libraries.python.records import NAMESPACES
from shardlint.libraries.registry import table
from shardlint.libraries.torch import data

_DIST = "torch.distributed."
GROUP_MAKERS = (_DIST + "new_group", _DIST + "_get_default_group", ".get_group")
# A copy of these shares their devices, and a pickle would have to hold them.
HOLD_DEVICES = ("jax.sharding.Mesh", "jax.make_mesh", "jax.sharding.NamedSharding")
DEEP_COPIES = ("copy.deepcopy", "torch.optim.swa_utils.AveragedModel")
# With the position and the name of what is copied.
_COPIERS = {
    DEEP_COPIES[0]: (0, "x"),
    DEEP_COPIES[1]: (0, "model"),
    **dict.fromkeys(("pickle.dump", "pickle.dumps", "torch.save"), (0, "obj")),
    "joblib.dump": (0, "value"),
    _DIST + "broadcast_object_list": (0, "object_list"),
    _DIST + "all_gather_object": (1, "obj"),
}
_CONTAINERS = tuple(f"torch.nn.{name}" for name in ("ModuleDict", "ModuleList", "Sequential"))
_PLAIN_BASES = (
    "torch.nn.Module",
    "torch.nn.Linear",
    "torch.utils.data.",
    "abc.",
    "typing.",
    "object",
)
_LAYERS = ("layers",)
_SPAWNED = "multiprocessing.context.SpawnProcess"


class Part(NamedTuple):
    """Something of a library's that a copy must hold where `needs` does, as `owner`'s `name`."""

    value: Value
    needs: Cond
    owner: Instance | None = None
    name: str = ""


@dataclass(slots=True, eq=False)
class Serialised(Event):
    """`parts` are what the run cannot look into of all that is pickled, or copied `is_deep`."""

    given: Arg
    parts: list[Part]
    is_deep: bool


@table.observer(*_COPIERS)
def _copied(run: Run, call: Call) -> None:
    if given := call.arg(*_COPIERS[call.name]):
        _record(run, call, given, run.logic.true)


@table.observer(PROCESS, _SPAWNED)
def _sent(run: Run, call: Call) -> None:
    """A forked process gets its arguments as they are."""
    if spawned := is_spawned(run, [call.name]):
        for given in filter(None, (call.arg(1, "target"), call.arg(3, "args"))):
            _record(run, call, given, spawned)


@table.observer(data.DATA_LOADER)
def _sent_to_workers(run: Run, call: Call) -> None:
    dataset, workers = call.arg(0, "dataset"), call.value(5, "num_workers")
    if dataset and workers:
        spawned = spawns(run, call.value(None, "multiprocessing_context")) & run.truth(workers)
        _record(run, call, dataset, spawned)


def _record(run: Run, call: Call, given: Arg, when: Cond) -> None:
    is_deep = call.name in DEEP_COPIES
    if parts := list(_parts(run, Part(given.value, when), call, is_deep)):
        run.record(Serialised(call.site, given, parts, is_deep))


def _parts(run: Run, start: Part, call: Call, is_deep: bool) -> Iterator[Part]:
    pending, seen = [start], set[Value]()
    for whole in pending:
        for cond, value in run.options(whole.value):
            if value in seen or len(seen) > limits.SOURCES or not (needs := whole.needs & cond):
                continue
            seen.add(value)
            part = whole._replace(value=value, needs=needs)
            if isinstance(value, Instance):
                held = _state(run, value, call, is_deep).items()
                pending += [Part(each, needs, value, name) for name, each in held]
            elif inside := _inside(run, value):
                pending += [part._replace(value=each) for each in inside]
            if isinstance(value, (Unknown, Made)):
                yield part


def _inside(run: Run, value: Value) -> list[Value]:
    match value:
        case Bound():
            return [value.receiver]
        case Seq(items=items):
            return [*items.placed, *filter(None, [items.rest])]
        case Map():
            return list(run.entries(value).values())
        case Made() if value.name == PARTIAL:
            return list(value.call.values)
        case Made() if value.name in NAMESPACES:
            return list(run.entries(value).values())
        case Made() if "module" in value.cells:  # a wrapper leaves out its own group
            return [run.load(value, "module")]
        case Unknown() if _LAYERS in value.cells:
            return list(value.cells[_LAYERS])
    return []


@table.function(*_CONTAINERS)
def _container(run: Run, call: Call) -> Value:
    made = run.unknown(call.site, *call.values, *call.unplaced)
    made.cells[_LAYERS] = made.sources
    return made


def _state(run: Run, instance: Instance, call: Call, is_deep: bool) -> dict[str, Value]:
    """What its hooks give, where the run can tell. Another library's class may have hooks too."""
    cls = instance.cls
    if is_deep and run.member(cls, "__deepcopy__") is not MISSING:
        return {}
    if not all(base.startswith(_PLAIN_BASES) for base in cls.library_bases):
        return {}
    if any(run.member(cls, hook) is not MISSING for hook in pickle.HOOKS):
        events = len(run.events)
        with run.undone():
            sent = pickle.reduced(run, instance, call.site)
            parts = sent.items.placed if isinstance(sent, Seq) else ()
            found = run.entries(parts[2]) if parts[2:] and isinstance(parts[2], Map) else {}
        del run.events[events:]
    else:
        found = run.entries(instance)
    return {name: value for name, value in found.items() if isinstance(name, str)}
