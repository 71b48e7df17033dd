"""`jit`, `pmap`, `grad` and the other transformations, and the control flow of `jax.lax`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from shardlint.analysis.contexts import Way
from shardlint.analysis.events import Event
from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    Arg,
    Array,
    Bound,
    Call,
    Const,
    Made,
    Number,
    Seq,
    Unknown,
    Value,
    constant,
    is_none,
    noted,
)
from shardlint.libraries.jax import arguments, replicas, trees
from shardlint.libraries.jax.arguments import (
    FILTER_PMAP,
    JIT,
    PMAP,
    SHARD_MAP,
    Argument,
    function_of,
)
from shardlint.libraries.registry import table

__all__ = ["FILTER_PMAP", "JIT", "PMAP", "SHARD_MAP", "Transformed", "function_of"]

GRADIENT = "gradient"  # a kind of array
COMPILERS = (JIT, "jax.checkpoint", "jax.remat", "jax.named_call")
MAPPERS = (PMAP, SHARD_MAP, "jax.vmap")
DIFFERENTIATORS = ("jax.grad", "jax.value_and_grad")
ALL = (*COMPILERS, *MAPPERS, *DIFFERENTIATORS)

table.aliases |= {
    **dict.fromkeys(("jax.experimental.pjit.pjit", "flax.nnx.jit", "equinox.filter_jit"), JIT),
    **dict.fromkeys(("equinox.filter_grad", "flax.nnx.grad"), "jax.grad"),
    **dict.fromkeys(
        ("equinox.filter_value_and_grad", "flax.nnx.value_and_grad"), "jax.value_and_grad"
    ),
    "flax.nnx.pmap": PMAP,
    "jax.experimental.shard_map.shard_map": SHARD_MAP,
    "jax.tree_util.Partial": "functools.partial",
}


@dataclass(slots=True, eq=False)
class Wrapped(Event):
    """A function is given to `pmap` or `shard_map`."""

    made: Made


@dataclass(slots=True, eq=False)
class Transformed(Event):
    """A call of a transformed function. Inside it, the path has a WITH link with `made`.

    `arguments` are those of a `pmap`, a `shard_map`, or a `jit` with `in_shardings`. `result` is
    what the function itself returned, and `events` how many were recorded inside it.
    """

    made: Made
    call: Call
    arguments: tuple[Argument, ...] = ()
    result: Value | None = None
    events: int = 0


@dataclass(slots=True, eq=False)
class Differentiated(Event):
    """The gradient of a loss with respect to some arguments."""

    loss: Value
    parameters: tuple[Value, ...]
    gradient: Array


@table.function(*ALL, FILTER_PMAP)
def _transformation(run: Run, call: Call) -> Made:
    made = Made(run.clock, PMAP if call.name == FILTER_PMAP else call.name, call)
    if made.name in (PMAP, SHARD_MAP) and function_of(made):
        run.record(Wrapped(call.site, made))
    return made


@table.function(*(f"{name}.__get__" for name in ALL))
def _as_method(run: Run, call: Call) -> Value:
    return Bound(call.receiver, call.args[0].value)


@table.function(*(f"{name}.__call__" for name in ALL))
def _apply(run: Run, call: Call) -> Value:
    made = call.receiver
    assert isinstance(made, Made)
    if not (function := function_of(made)):  # a decorator that was given its options
        return _transformation(run, replace(made.call, args=call.args))
    event = Transformed(call.site, made, call, arguments.traced(run, made, call))
    run.record(event)
    first = len(run.events)
    inner = _one_part(run, event) if made.name in MAPPERS else call.with_args(*call.args)
    result = run.under(Way.WITH, call.site, made, lambda: run.call(function.value, inner))
    result = event.result = result or run.unknown(call.site)
    event.events = len(run.events) - first
    if made.name in COMPILERS:
        return result
    if made.name in DIFFERENTIATORS:
        return _differentiated(run, made, call, result)
    if made.name == PMAP and not made.call.arg(None, "out_axes", "devices"):
        return _gathered(run, event, result)
    return trees.mapped(run, result, call.site, lambda leaf, _: _reshaped(run, leaf, call))


def _reshaped(run: Run, leaf: Value, call: Call) -> Value:
    return Unknown(run.clock, call.site, (leaf,), True, "jax") if trees.is_data(leaf) else leaf


def _one_part(run: Run, event: Transformed) -> Call:
    """What a mapped function sees: the same structures, with arrays of other shapes."""
    call, made = event.call, event.made
    whole: set[int | str] = {*(arguments.static_positions(made) or ())}
    if made.name == PMAP:
        whole |= {each.where for each in event.arguments if is_none(each.spec)}

    def part(where: int | str, arg: Arg) -> Arg:
        def of(leaf: Value, _: object) -> Value:
            is_divided = isinstance(leaf, Unknown) and trees.is_data(leaf)
            return Unknown(run.clock, arg.site, (leaf,), True) if is_divided else leaf

        is_kept = where in whole
        return arg if is_kept else Arg(trees.mapped(run, arg.value, arg.site, of), arg.site)

    inner = call.with_args(*(part(*each) for each in enumerate(call.args)))
    inner.keywords = {keyword: part(keyword, arg) for keyword, arg in call.keywords.items()}
    return inner


def _gathered(run: Run, event: Transformed, result: Value) -> Value:
    """What `pmap` returns has a row for each that it was given."""
    sizes = (
        leaf.value.dims[0]
        for argument in event.arguments
        for leaf in argument.leaves
        if constant(leaf.spec) == 0 and leaf.when is run.logic.true
        if isinstance(leaf.value, Array) and replicas.is_device_sized(run, leaf.value)
    )
    rows = next(sizes, None) or Number(run.clock, event.site, cause="a size")

    def of(leaf: Value, _: object) -> Value:
        if not trees.is_data(leaf):
            return leaf
        made = replicas.stacked(run, leaf, rows, replicas.MAPPED, event.call)
        return noted(made, event.site, "`pmap` returns a row for each device")

    return trees.mapped(run, result, event.site, of)


def _differentiated(run: Run, made: Made, call: Call, result: Value) -> Value:
    """A gradient's first source is the loss, without what was returned beside it."""
    has_aux = run.truth(made.call.value(2, "has_aux") or Const(False))
    is_pair = isinstance(result, Seq) and len(result.items.placed) == 2
    loss, aux = (
        result.items.placed
        if isinstance(result, Seq) and is_pair
        else (result, run.unknown(call.site, result))
    )
    gradient = Array(
        *(run.clock, call.site, (loss, *call.values), True, "jax"),
        tree=True,
        kind=GRADIENT,
        origin=call,
    )
    chosen = constant(made.call.value(1, "argnums") or Const(0))
    parameters = call.values[chosen : chosen + 1] if isinstance(chosen, int) else call.values
    run.record(Differentiated(call.site, loss, parameters, gradient))
    if made.name == "jax.value_and_grad":
        return run.seq("tuple", (result, gradient))
    return run.choice(has_aux, run.seq("tuple", (gradient, aux)), gradient)


_CALLBACKS = {  # the positions of the functions, and how many arguments each is given
    "jax.lax.scan": ((0,), 2),
    "jax.lax.map": ((0,), 1),
    "jax.lax.fori_loop": ((2,), 2),
    "jax.lax.while_loop": ((1,), 1),
    "jax.lax.cond": ((1, 2), None),
}


@table.function(*_CALLBACKS)
def _control_flow(run: Run, call: Call) -> Value:
    positions, count = _CALLBACKS[call.name]
    data = [arg.value for arg in call.args[positions[-1] + 1 :]]
    args = [Unknown(run.clock, call.site, tuple(data), True) for _ in range(count or len(data))]
    functions = filter(None, (call.value(position, "f", "body_fun") for position in positions))
    results = [run.apply(function, call.site, *args) for function in functions]
    return Unknown(run.clock, call.site, (*results, *data), True, "jax")
