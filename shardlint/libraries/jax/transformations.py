"""`jit`, `pmap`, `grad` and the other transformations, and the control flow of `jax.lax`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from shardlint.analysis.contexts import Way
from shardlint.analysis.events import Event
from shardlint.analysis.run import Run
from shardlint.analysis.values import Arg, Array, Bound, Call, Made, Number, Unknown, Value
from shardlint.libraries.registry import table

PMAP, SHARD_MAP, JIT = "jax.pmap", "jax.shard_map", "jax.jit"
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
table.objects(*ALL)


@dataclass(slots=True, eq=False)
class Transformed(Event):
    """A call of a transformed function. Inside it, the path has a WITH link with `made`."""

    made: Made
    call: Call


def function_of(made: Made) -> Arg | None:
    return made.call.arg(0, "fun", "f")


@table.function(*(f"{name}.__get__" for name in ALL))
def _as_method(run: Run, call: Call) -> Value:
    return Bound(call.receiver, call.args[0].value)


@table.function(*(f"{name}.__call__" for name in ALL))
def _apply(run: Run, call: Call) -> Value:
    made = call.receiver
    assert isinstance(made, Made)
    if not (function := function_of(made)):  # a decorator that was given its options
        return Made(run.clock, made.name, replace(made.call, args=call.args))
    run.record(Transformed(call.site, made, call))
    inner = call.with_args(*call.args)
    if made.name in MAPPERS:
        inner.args = tuple(Arg(_one_part(run, arg), arg.site) for arg in call.args)
        inner.keywords = {k: Arg(_one_part(run, arg), arg.site) for k, arg in call.keywords.items()}
    result = run.under(Way.WITH, call.site, made, lambda: run.call(function.value, inner))
    result = result or run.unknown(call.site)
    if made.name in COMPILERS:
        return result
    if made.name in DIFFERENTIATORS:
        gradient = Array(
            run.clock,
            call.site,
            (result, *call.values),
            True,
            "jax",
            tree=True,
            kind="gradient",
            origin=call,
        )
        if made.name == "jax.value_and_grad":
            return run.seq("tuple", (result, gradient))
        has_aux = run.truth(made.call.value(2, "has_aux") or run.seq("tuple", ()))
        return run.choice(
            has_aux, run.seq("tuple", (gradient, run.unknown(call.site, result))), gradient
        )
    if made.name != PMAP or made.call.arg(None, "out_axes", "devices"):
        return Unknown(run.clock, call.site, (result,), True, "jax")
    rows = Number(run.clock, call.site, cause="a size")
    return Array(
        run.clock,
        call.site,
        (result,),
        True,
        "jax",
        dims=(rows,),
        tree=True,
        kind="mapped",
        origin=call,
    )


def _one_part(run: Run, arg: Arg) -> Value:
    """What the function sees of an argument: an array of another shape, or the object itself."""
    is_data = isinstance(arg.value, Unknown) or len(run.options(arg.value)) > 1
    return Unknown(run.clock, arg.site, (arg.value,), True) if is_data else arg.value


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
