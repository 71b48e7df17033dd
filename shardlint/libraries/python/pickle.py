"""`pickle` and its like: what is turned into bytes, where those go, and what is rebuilt."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from shardlint.analysis import limits
from shardlint.analysis.contexts import Site, Way
from shardlint.analysis.events import Event
from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    MISSING,
    NONE,
    Arg,
    Bound,
    Call,
    Class,
    Const,
    Either,
    Function,
    Instance,
    Made,
    Map,
    Seq,
    Value,
    is_none,
)
from shardlint.libraries.python.functions import PARTIAL, spread
from shardlint.libraries.python.objects import copied
from shardlint.libraries.registry import table

REDUCERS = ("__reduce_ex__", "__reduce__")
HOOKS = (*REDUCERS, "__getstate__")  # in the order in which Python looks for them
# Calls that give another part of their data each time that they are applied with a rank.
TAKE_A_SHARE = (
    *(".select", ".shard", ".skip", "itertools.islice", "torch.utils.data.Subset"),
    *("datasets.distributed.split_dataset_by_node", "jax.random.fold_in"),
)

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


@dataclass(slots=True, eq=False)
class LocalHook(Event):
    """A class inside a function defines a hook, which is then no root of its own."""

    hook: Function


@table.function(".__init_subclass__")
def _defined(run: Run, call: Call) -> None:
    cls = call.receiver
    if isinstance(cls, Class) and cls.parent and cls.parent.function:
        if (hook := hook_of(run, cls)) and hook.frame is cls:
            run.record(LocalHook(hook.site, hook))


def hook_of(run: Run, cls: Class) -> Function | None:
    """The first of the project's methods that a round trip runs."""
    members = (run.member(cls, name) for name in (*HOOKS, "__setstate__"))
    first = next((member for member in members if member is not MISSING), None)
    return first if isinstance(first, Function) else None


def reduced(run: Run, instance: Instance, site: Site) -> Value:
    """What is pickled: a callable, its arguments, and maybe a state."""
    if (own := run.member(instance.cls, "__reduce_ex__")) is not MISSING:
        return run.apply(Bound(own, instance), site, Const(4))
    return _by_default(run, instance, site, "__reduce_ex__")


def _by_default(run: Run, instance: Instance, site: Site, method: str) -> Value:
    """What `object` has for a hook."""
    if method == "__getstate__":
        return run.map(run.entries(instance), site)
    own = run.member(instance.cls, "__reduce__")
    if method == "__reduce_ex__" and own is not MISSING:
        return run.apply(Bound(own, instance), site)
    state = run.apply(run.attribute(instance, "__getstate__", site), site)
    made_of = run.seq("tuple", (instance.cls,))
    return run.seq("tuple", (run.lib("copyreg.__newobj__"), made_of, state))


@table.function(*(f".{hook}" for hook in HOOKS))
def _inherited_hook(run: Run, call: Call) -> Value | None:
    instance = call.receiver
    if not isinstance(instance, Instance):
        return None
    if call.name != ".__getstate__" and not all(isinstance(b, Class) for b in instance.cls.mro):
        return None  # a library's class may have its own
    return _by_default(run, instance, call.site, call.name[1:])


@table.function("copyreg.__newobj__", "copyreg._reconstructor")
def _blank(run: Run, call: Call) -> Value | None:
    cls = call.value(0)
    return Instance(run.clock, cls, call) if isinstance(cls, Class) else None


def rebuilt(run: Run, sent: Value, site: Site) -> Value:
    """The copy that is made of what `reduced` gave."""

    def of(option: Value) -> Value | None:
        parts = option.items.placed if isinstance(option, Seq) else ()
        if len(parts) < 2:
            return None
        copy = run.call(parts[0], spread(run, Call(site), Arg(parts[1], site)))
        if len(parts) > 2 and not is_none(parts[2]):
            state = copied(run, parts[2], 1)
            run.each(
                copy, site, lambda o: run.apply(run.attribute(o, "__setstate__", site), site, state)
            )
        return copy

    return run.each(sent, site, of)


@table.function(".__setstate__")
def _inherited_state(run: Run, call: Call) -> Value | None:
    """With slots, the state is a pair of dictionaries."""
    instance, state = call.receiver, call.value(0)
    if not isinstance(instance, Instance) or state is None:
        return None
    own = run.attribute(instance, "__dict__", call.site)
    for part in state.items.placed if isinstance(state, Seq) else (state,):
        if not is_none(part):
            run.apply(run.attribute(own, "update", call.site), call.site, part)
    return NONE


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
                if has_hook:
                    with run.undone():
                        reduced(run, value, site)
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
