"""The array functions and methods that numpy, jax and torch share.

An array is an `Array` where something is known of its shape, and else an `Unknown` of a library.
A 0-d array has no `dims` and is `closed`.
"""

from __future__ import annotations

from shardlint.analysis.contexts import Site
from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    Array,
    Call,
    Const,
    Items,
    Number,
    Seq,
    Unknown,
    Value,
    changed,
    constant,
    is_none,
    is_number,
    noted,
    possible,
)
from shardlint.libraries.registry import table

MODULES = ("numpy", "jax.numpy", "torch")
REDUCTIONS = (
    *("amax", "amin", "argmax", "argmin", "count_nonzero", "max", "mean", "median", "min", "prod"),
    *("std", "sum", "var"),
)
CONVERSIONS = (
    *("numpy.array", "numpy.asarray", "numpy.asanyarray", "jax.numpy.array", "jax.numpy.asarray"),
    *("torch.tensor", "torch.as_tensor", "torch.from_numpy"),
)
_DTYPES = "bfloat16 float16 float32 float64 int32 int64 uint32"
_ELEMENTWISE = "abs clip cos exp log maximum minimum ones_like sin sqrt tanh zeros_like"
_SAME_SHAPE = """
    _numpy abs astype bfloat16 block_until_ready bool ceil clamp clip clone contiguous copy cpu cuda
    detach double exp float floor half int log long numpy relu round sigmoid sqrt tanh to type_as
"""
_SHAPE_AT = {
    **{f"{m}.{name}": 0 for m in MODULES for name in ("empty", "full", "ones", "zeros")},
    **{f"{m}.broadcast_to": 1 for m in MODULES},
    **{f"jax.random.{name}": 1 for name in ("bits", "normal", "randint", "uniform")},
    **{f"jax.random.{name}": 1 for name in ("exponential", "gumbel", "laplace", "rademacher")},
    **{f"numpy.random.{name}": 2 for name in ("normal", "randint", "uniform")},
    "numpy.random.random": 0,
    "numpy.random.choice": 1,
    "numpy.random.standard_normal": 0,
    "jax.random.choice": 2,
    "jax.random.bernoulli": 2,
    "jax.random.truncated_normal": 3,
    "jax.ShapeDtypeStruct": 0,
    "torch.normal": 2,
    "torch.randint": -1,
}
_SPREAD_SHAPE = (
    *("numpy.random.rand", "numpy.random.randn", "torch.rand", "torch.randn"),
    *("torch.empty", "torch.ones", "torch.zeros"),
)

table.packages |= {"numpy"}
table.array_modules |= {
    **dict.fromkeys(("numpy", "numpy.random", "numpy.linalg"), "numpy"),
    **dict.fromkeys(("jax.numpy", "jax.numpy.linalg", "jax.nn", "jax.lax", "jax.random"), "jax"),
    **dict.fromkeys(("torch", "torch.linalg", "torch.nn.functional"), "torch"),
}
table.function("torch.load", "numpy.load")(
    lambda run, call: Unknown(run.clock, call.site, free=True)
)
table.passing("jax.device_get", "jax.block_until_ready", "jax.lax.stop_gradient")


def everywhere(*names: str) -> list[str]:
    return [f"{module}.{name}" for module in MODULES for name in names]


def library_of(call: Call) -> str:
    """Of the function, or of the array that a method is called on."""
    if call.name.startswith("array."):
        return getattr(call.receiver, "library", "")
    return table.array_modules.get(call.name.rpartition(".")[0], "jax")


def is_zero_dim(value: Value) -> bool:
    return isinstance(value, Array) and value.closed and not value.dims


def array(run: Run, call: Call, dims: tuple[Value, ...], closed: bool, cause: str = "") -> Array:
    """What a call gives."""
    given = (call.receiver, *call.values) if call.name.startswith("array.") else call.values
    plain = run.unknown(call.site, *given)
    return Array(
        *(run.clock, call.site, plain.sources, plain.free, library_of(call)),
        dims=dims,
        closed=closed,
        cause=cause,
        origin=call,
    )


def derived(run: Run, value: Array, site: Site, *others: Value, **fields: object) -> Value:
    """Another array of the same shape and kind, apart from `fields`."""
    return changed(
        value, born=run.clock, cells={}, at=site, sources=(value, *others), name="", **fields
    )


def shape_of(run: Run, call: Call, first: int) -> Value | None:
    """A shape given as one argument or, from `first` on, as several."""
    rest = tuple(arg.value for arg in call.args[first:])
    if len(rest) > 1 or (rest and call.more_args):
        return run.seq("tuple", Items(rest, run.unknown(call.site) if call.more_args else None))
    return call.value(first, "shape", "size", "newshape")


def shaped(run: Run, call: Call, shape: Value | None) -> Value | None:
    def of(option: Value) -> Value:
        if isinstance(option, Seq) and (option.items.placed or option.items.rest is None):
            held = option.items
            return array(run, call, held.placed, held.rest is None, "an array of shape ()")
        if is_number(option):
            return array(run, call, (option,), True)
        return run.unknown(call.site, *call.values, library=library_of(call))

    return shape and run.each(shape, call.site, of)


@table.function(*_SHAPE_AT, *_SPREAD_SHAPE)
def _filled(run: Run, call: Call) -> Value | None:
    if call.name in _SPREAD_SHAPE:
        return shaped(run, call, shape_of(run, call, 0))
    position = _SHAPE_AT[call.name] if _SHAPE_AT[call.name] >= 0 else max(len(call.args) - 1, 1)
    return shaped(run, call, call.value(None, "shape", "size") or call.value(position))


@table.function(
    *(f"array.{n}" for n in ("normal", "uniform", "integers", "random", "choice", "randint"))
)
def _drawn(run: Run, call: Call) -> Value | None:
    position = {"array.random": 0, "array.choice": 1}.get(call.name, 2)
    return shaped(run, call, call.value(position, "size"))


@table.function(*everywhere("arange"), "numpy.random.permutation", "torch.randperm")
def _counted(run: Run, call: Call) -> Value | None:
    if len(call.args) == 1 and all(map(is_number, possible(call.args[0].value))):
        return array(run, call, (call.args[0].value,), True)
    is_flat = call.name.endswith("arange")
    return array(run, call, (Number(run.clock, call.site),), True) if is_flat else None


@table.function(*everywhere("geomspace", "linspace", "logspace"))
def _spaced(run: Run, call: Call) -> Value | None:
    ends = [option for arg in call.args[:2] for option in possible(arg.value)]
    if len(call.args) < 2 or not all(map(is_number, ends)) or call.arg(None, "retstep"):
        return None
    return array(run, call, (call.value(2, "num", "steps") or Number(run.clock, call.site),), True)


@table.function(*CONVERSIONS, *everywhere("stack", *_DTYPES.split()))
def _converted(run: Run, call: Call) -> Value | None:
    source = call.value(0, "object", "a", "data")
    if (
        source is None
        or call.arg(None, "ndmin", "axis", "dim")
        or ("stack" in call.name and call.arg(1))
    ):
        return None

    def of(value: Value) -> Value:
        if isinstance(value, Array):
            return derived(run, value, call.site, library=library_of(call), tree=False)
        if is_number(value):
            made = array(run, call, (), True, "a number")
            made.trail = getattr(value, "trail", None)
            return noted(made, call.site, "this array is 0-d")
        if isinstance(value, Seq) and value.kind in ("list", "tuple", "range"):
            held = value.items
            rows = Const(len(held.placed), (call.site,)) if held.rest is None else held.length
            is_flat = all(map(is_number, possible(run.element(held))))
            return array(run, call, (rows or Number(run.clock, call.site),), is_flat)
        return run.unknown(call.site, value, library=library_of(call))

    return run.each(source, call.site, of)


@table.function(*everywhere(*REDUCTIONS), *everywhere("linalg.norm"), "optax.global_norm")
@table.function(*(f"array.{name}" for name in REDUCTIONS))
def _reduced(run: Run, call: Call) -> Value | None:
    is_method = call.name.startswith("array.")
    if call.name == "numpy.prod" and isinstance(call.value(0), Seq):
        return None
    position = 0 if is_method else 2 if call.name.endswith("norm") else 1
    axis = call.value(position, "axis", "dim", "other", "axes")
    if (axis and not is_none(axis)) or call.is_open or call.arg(None, "keepdims", "keepdim"):
        return None
    if not library_of(call):
        return None
    cause = f"the result of `{call.name.rpartition('.')[2]}` over all axes"
    return noted(array(run, call, (), True, cause), call.site, "this reduces over every axis")


@table.function(*everywhere(*_ELEMENTWISE.split()), "torch.sigmoid", "jax.nn.sigmoid")
def _elementwise(run: Run, call: Call) -> Value | None:
    if not call.args or not all(is_number(v) for arg in call.args[1:] for v in possible(arg.value)):
        return None

    def of(value: Value) -> Value:
        if isinstance(value, Array):
            return derived(run, value, call.site, library=library_of(call))
        if is_number(value):
            return array(run, call, (), True, "a number")
        return run.unknown(call.site, value, library=library_of(call))

    return run.each(call.args[0].value, call.site, of)


@table.function(*(f"array.{name}" for name in _SAME_SHAPE.split()))
def _same_shape(run: Run, call: Call) -> Value | None:
    library = "numpy" if call.name in ("array.numpy", "array._numpy") else library_of(call)
    if isinstance(call.receiver, Array):
        return derived(run, call.receiver, call.site, library=library)
    return run.unknown(call.site, call.receiver, library=library)


@table.function("array.item")
def _item(run: Run, call: Call) -> Value:
    return Number(run.clock, call.site, (call.receiver,), True, cause="the result of `item()`")


@table.function(*everywhere("reshape"), "array.reshape", "array.view")
def _reshape(run: Run, call: Call) -> Value | None:
    is_method = call.name.startswith("array.")
    return shaped(
        run, call, shape_of(run, call, 0) if is_method else call.value(1, "shape", "newshape")
    )


@table.function(".__operator__")
def _broadcast(run: Run, call: Call) -> Value | None:
    symbol, *operands = call.values
    arrays = [operand for operand in operands if isinstance(operand, Array)]
    shapes = [each for each in arrays if not is_zero_dim(each)]
    is_known = all(isinstance(operand, Array) or is_number(operand) for operand in operands)
    if constant(symbol) == "@" or not arrays or not is_known:
        return None
    if len(shapes) == 2 and not (
        shapes[0].closed and len(shapes[0].dims) == len(shapes[1].dims) and shapes[1].closed
    ):
        return None
    widest = max(
        shapes or arrays, key=lambda each: [constant(size) for size in each.dims[:1]] != [1]
    )
    return derived(run, widest, call.site, *(o for o in operands if o is not widest))


@table.attribute("array.shape")
def _shape(run: Run, call: Call) -> Value:
    value = call.receiver
    assert isinstance(value, Unknown)
    dims, closed = (value.dims, value.closed) if isinstance(value, Array) else ((), False)
    rest = Number(run.clock, call.site, (value,), True, cause="a size")
    first = dims or (() if closed else (run.apply(run.lib("len"), call.site, value),))
    return run.seq("tuple", Items(first, None if closed else rest), call.site)


@table.attribute("array.ndim")
def _rank(run: Run, call: Call) -> Value | None:
    value = call.receiver
    return Const(len(value.dims)) if isinstance(value, Array) and value.closed else None


@table.function("array.__len__")
def _rows(run: Run, call: Call) -> Value | None:
    value = call.receiver
    return value.dims[0] if isinstance(value, Array) and value.dims and not value.tree else None


@table.function("array.__iter__")
def _each_row(run: Run, call: Call) -> Value | None:
    value = call.receiver
    if not isinstance(value, Array) or not value.dims:
        return None
    row = derived(run, value, call.site) if value.tree else _row(run, value, call)
    return run.seq("iterator", Items((), row, None if value.tree else value.dims[0]))


def _row(run: Run, value: Array, call: Call) -> Value:
    if value.kind == "devices" or not (value.closed or value.dims[1:]):
        return run.unknown(
            call.site, value, library="" if value.kind == "devices" else value.library
        )
    return derived(
        run, value, call.site, dims=value.dims[1:], kind="", cause="one item of an array"
    )


@table.function("array.__getitem__")
def _indexed(run: Run, call: Call) -> Value | None:
    value, key = call.receiver, call.args[0].value
    if not isinstance(value, Array) or not value.dims:
        return None
    if value.tree:
        return derived(run, value, call.site) if isinstance(constant(key), str) else None
    return _row(run, value, call) if is_number(key) else None


@table.function(
    *(
        f"{n}.__annotation__"
        for n in ("numpy.ndarray", "jax.Array", "jax.numpy.ndarray", "torch.Tensor")
    )
)
def _any_array(run: Run, call: Call) -> Value:
    return Unknown(0, call.site, free=True, library=call.name.partition(".")[0])
