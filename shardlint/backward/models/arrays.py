"""The array functions and methods that numpy, jax and torch share."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from shardlint.backward import calls, operators
from shardlint.backward.models import function, method, naming
from shardlint.backward.refs import Call, Fact, Ref
from shardlint.backward.values import (
    Array,
    Const,
    Count,
    Instance,
    Made,
    Map,
    Scalar,
    Seq,
    Unknown,
    Value,
    closed_seq,
    is_none,
    is_number,
    library_of,
)

_MODULES = ("numpy", "jax.numpy", "torch")
REDUCTIONS = (
    "amax",
    "amin",
    "argmax",
    "argmin",
    "count_nonzero",
    "max",
    "mean",
    "median",
    "min",
    "prod",
    "std",
    "sum",
    "var",
)
NORMS = tuple(f"{module}.linalg.norm" for module in _MODULES)
LOSSES = tuple(
    f"torch.nn.functional.{name}"
    for name in ("binary_cross_entropy", "cross_entropy", "l1_loss", "mse_loss", "nll_loss")
)
CONVERSIONS = (
    *("numpy.array", "numpy.asarray", "numpy.asanyarray", "jax.numpy.array", "jax.numpy.asarray"),
    *("torch.tensor", "torch.as_tensor", "torch.from_numpy"),
)
TEXT_READERS = ("numpy.loadtxt", "numpy.genfromtxt")
_DTYPES = "bfloat16 float16 float32 float64 int32 int64 uint32"
_ELEMENTWISE = "abs clip cos exp float32 log maximum minimum ones_like sin sqrt tanh zeros_like"
_SAME_SHAPE = """
    _numpy abs astype bfloat16 block_until_ready bool ceil clamp clip clone contiguous cpu cuda
    detach double eval exp float floor half int log long numpy relu round sigmoid sqrt tanh to train
    type_as
"""
_SHAPE_POSITION = {
    **{f"{m}.{name}": 0 for m in _MODULES for name in ("empty", "full", "ones", "zeros")},
    **{f"{m}.broadcast_to": 1 for m in _MODULES},
    **{f"jax.random.{name}": 1 for name in ("bits", "normal", "randint", "uniform")},
    **{f"numpy.random.{name}": 2 for name in ("normal", "randint", "uniform")},
    "numpy.random.random": 0,
    "numpy.random.choice": 1,
    "jax.random.choice": 2,
    "numpy.random.standard_normal": 0,
    **{f"jax.random.{name}": 1 for name in ("exponential", "gumbel", "laplace", "rademacher")},
    "jax.random.bernoulli": 2,
    "jax.random.truncated_normal": 3,
    "jax.ShapeDtypeStruct": 0,
    "torch.normal": 2,
}
_SPREAD_SHAPE = ("numpy.random.rand", "numpy.random.randn", "torch.rand", "torch.randn")


def _everywhere(names: Sequence[str]) -> list[str]:
    return [f"{module}.{name}" for module in _MODULES for name in names]


def _unknown(call: Call, name: str) -> Fact:
    return Fact(Unknown(call.site, naming.array_library(name)))


def shape_of(call: Call, first: int) -> Ref | None:
    """A shape given as one argument or, from `first` on, as several."""
    rest = call.args[first:]
    if len(rest) > 1 or (rest and call.more_args):
        return call.site.holding(Seq("tuple", rest, len(rest), closed=not call.more_args))
    return call.arg(first, "shape", "size", "newshape")


def shaped(shape: Ref | None, library: str, site: Ref) -> Iterator[Fact]:
    for fact in shape.facts if shape else [site.unknown]:
        value = fact.value
        if isinstance(value, Seq) and value.closed and not value.items:
            yield fact.of(Scalar(library, "an array of shape ()", site))
        elif isinstance(value, Seq) and value.placed:
            yield fact.of(Array(library, value.items[: value.placed], value.closed))
        elif shape and is_number(value):
            yield Fact(Array(library, (shape,), closed=True))
        else:
            yield Fact(Unknown(site, library))


@function(*_SHAPE_POSITION, *_SPREAD_SHAPE)
def _filled(call: Call, name: str) -> Iterable[Fact]:
    is_spread = name in _SPREAD_SHAPE or name in ("torch.empty", "torch.ones", "torch.zeros")
    shape = shape_of(call, 0) if is_spread else call.arg(_SHAPE_POSITION[name], "shape", "size")
    return shaped(shape, naming.array_library(name), call.site)


@function("torch.randint")
def _integers(call: Call, name: str) -> Iterable[Fact]:
    return shaped(
        call.arg(None, "size") or (call.args[-1] if call.args else None), "torch", call.site
    )


@function(*_everywhere(["geomspace", "linspace", "logspace"]))
def _spaced(call: Call, name: str) -> Iterable[Fact]:
    are_numbers = len(call.args) > 1 and all(is_number(v) for a in call.args[:2] for v in a.values)
    if not are_numbers or call.is_open or call.arg(None, "retstep"):
        return [_unknown(call, name)]
    size = call.arg(2, "num", "steps") or call.site.part("opaque")
    return [Fact(Array(naming.array_library(name), (size,), closed=True))]


@method("normal", "uniform", "integers", "random", "standard_normal", "choice", "randint")
def _drawn(receiver: Fact, call: Call, name: str) -> Iterable[Fact] | None:
    position = {"random": 0, "standard_normal": 0, "choice": 1}.get(name, 2)
    shape = call.arg(position, "size")
    is_generator = shape and isinstance(receiver.value, Unknown)
    return shaped(shape, "numpy", call.site) if is_generator else None


@function(*_everywhere(["arange"]), "numpy.random.permutation", "torch.randperm")
def _counted(call: Call, name: str) -> Iterable[Fact]:
    if len(call.args) == 1 and all(map(is_number, call.args[0].values)):
        return [Fact(Array(naming.array_library(name), call.args, closed=True))]
    if name.endswith("arange") and call.args:
        return [Fact(Array(naming.array_library(name), (call.site.part("opaque"),), closed=True))]
    return [_unknown(call, name)]


@function(*CONVERSIONS, *_everywhere(["stack"]), *_everywhere(_DTYPES.split()))
def _converted(call: Call, name: str) -> Iterator[Fact]:
    site, library = call.site, naming.array_library(name)
    source = call.arg(0, "object", "a", "data")
    if (
        source is None
        or call.arg(None, "ndmin", "axis", "dim")
        or ("stack" in name and call.arg(1))
    ):
        yield _unknown(call, name)
        return
    dtype = call.arg(1, "dtype")
    keeps_objects = (
        name in CONVERSIONS and library == "numpy" and (not dtype or dtype.name == "object")
    )
    for fact in source.facts:
        value = fact.value
        wrapped = None
        if isinstance(value, Scalar):
            wrapped = replace(value, library=library, origin=value.origin or site)
        elif is_number(value):
            wrapped = Scalar(library, "a number", site)
        elif is_none(value) and library == "numpy":
            wrapped = Scalar(library, "None", site, content="none")
        elif isinstance(value, Seq) and value.kind in ("iterator", "view", "set"):
            cause = {"iterator": "an iterator", "view": "a dictionary view", "set": "a set"}[
                value.kind
            ]
            wrapped = Scalar(library, cause, site, content="iterable") if keeps_objects else None
        elif isinstance(value, Seq) and value.length:
            items = [v for item in value.items[:2] for v in item.values]
            is_flat = bool(items) and all(map(is_number, items))  # an empty list is filled later
            yield fact.of(Array(library, (value.length,), closed=is_flat))
            continue
        elif isinstance(value, Array):
            yield fact.of(replace(value, library=library, tree=False))
            continue
        yield (
            fact.of(wrapped).noting(site, "this array is 0-d")
            if wrapped
            else fact.of(Unknown(site, library))
        )


@function(*TEXT_READERS)
def _read_text(call: Call, name: str) -> Iterator[Fact]:
    is_table = call.arg(None, "ndmin", "unpack", "usecols", "delimiter", "names") or call.is_open
    if not is_table:
        alone = Scalar("numpy", "what is read from a file with one value", call.site, certain=False)
        yield Fact(alone).noting(call.site, "one value gives a 0-d array")
    yield _unknown(call, name)


def _reduce(fact: Fact, call: Call, library: str, axis: Ref | None) -> Fact:
    value, site = fact.value, call.site
    is_flat = isinstance(value, Array) and value.closed and len(value.dims) == 1
    is_full = axis is None or all(map(is_none, axis.values)) or (is_flat and library != "torch")
    if is_full and not call.is_open and not call.arg(None, "keepdims", "keepdim"):
        total = Scalar(library, f"the result of `{site.name}` over all axes", site)
        return Fact(total).noting(site, "this reduces over every axis")
    return Fact(Unknown(site, library))


@function(*LOSSES)
def _loss(call: Call, name: str) -> Iterable[Fact]:
    if call.args[2:] or call.is_open or call.arg(None, "reduction", "reduce"):
        return [_unknown(call, name)]
    return [_reduce(call.site.unknown, call, "torch", None)]


@function(*_everywhere(REDUCTIONS), *NORMS, "optax.global_norm")
def _reduction(call: Call, name: str) -> Iterable[Fact]:
    library = naming.array_library(name) or "jax"
    axis = call.arg(2 if name.endswith("norm") else 1, "axis", "dim", "other")
    operand = call.args[0].facts if axis and call.args else [call.site.unknown]
    return [_reduce(fact, call, library, axis) for fact in operand]


def _is_foreign(value: Value) -> bool:
    """Whether a library with no model made it. Ragged and sparse arrays reduce in other ways."""
    made = value.at if isinstance(value, Unknown) else None
    names = calls.library_calls(made) if made else ()
    packages = {name.partition(".")[0] for name in names if "." in name}
    return bool(packages - naming.LIBRARIES - sys.stdlib_module_names - {"einops"})


@method(*REDUCTIONS)
def _reduction_method(receiver: Fact, call: Call, name: str) -> Iterable[Fact] | None:
    library, index, path = library_of(receiver.value), call.site.session.index, call.site.path
    if not isinstance(receiver.value, (Unknown, Array, Scalar)):
        return None
    if not library:  # a table's reduction has one value per column
        has_tables = any(index.imports_package(path, p) for p in ("pandas", "polars", "xarray"))
        if has_tables or not any(index.imports_package(path, p) for p in ("numpy", "jax", "torch")):
            return None
        if _is_foreign(receiver.value):
            return None
    return [_reduce(receiver, call, library, call.arg(0, "axis", "dim", "other", "axes"))]


def _squeezed(site: Ref, library: str) -> list[Fact]:
    alone = Scalar(library, "what `squeeze()` gives for a batch of one", site, certain=False)
    return [Fact(alone).noting(site, "this drops the batch axis too"), Fact(Unknown(site, library))]


@function(*_everywhere(["squeeze"]))
def _squeeze(call: Call, name: str) -> Iterable[Fact]:
    is_bare = len(call.everything) == 1 and not call.is_open
    return _squeezed(call.site, naming.array_library(name)) if is_bare else [_unknown(call, name)]


@method("squeeze")
def _squeeze_method(receiver: Fact, call: Call, name: str) -> Iterable[Fact] | None:
    is_bare = not call.everything and not call.is_open
    return _squeezed(call.site, library_of(receiver.value)) if is_bare else None


@function(*_everywhere(_ELEMENTWISE.split()), "torch.sigmoid", "jax.nn.sigmoid", "jax.device_put")
def _elementwise(call: Call, name: str) -> Iterator[Fact]:
    library = naming.array_library(name) or "jax"
    others = call.args[1:] if name != "jax.device_put" else ()
    is_plain = all(is_number(value) for arg in others for value in arg.values)
    for fact in call.args[0].facts if call.args and is_plain else [call.site.unknown]:
        if isinstance(fact.value, (Scalar, Array)) or (
            name == "jax.device_put" and isinstance(fact.value, (Map, Made))
        ):
            yield fact
        else:
            yield fact.of(Scalar(library) if is_number(fact.value) else Unknown(call.site, library))


@method(*_SAME_SHAPE.split())
def _kept(receiver: Fact, call: Call, name: str) -> Iterable[Fact] | None:
    value = receiver.value
    if isinstance(value, Scalar) and name == "numpy":
        return [receiver.of(replace(value, library="numpy"))]
    return [receiver] if isinstance(value, (Scalar, Array, Instance, Made)) else None


def _same_rows(source: Fact, name: str, axes: Sequence[Ref], site: Ref) -> Iterator[Fact]:
    """An axis is added, or the axes are reordered, and the first may stay where it is."""
    value = source.value
    numbers = [axis.constant.value for axis in axes if axis.constant]
    if name == "unsqueeze":
        is_kept = bool(numbers) and 0 not in numbers
    else:
        is_kept = numbers[:1] == [0] and len(numbers) > 2
    if isinstance(value, Array) and value.dims and is_kept:
        yield source.of(replace(value, dims=value.dims[:1], closed=False))
    else:
        yield source.of(Unknown(site, library_of(value)))


@function(*_everywhere(["expand_dims", "unsqueeze"]))
def _axis_added(call: Call, name: str) -> Iterator[Fact]:
    for fact in call.args[0].facts if call.args else [call.site.unknown]:
        for made in _same_rows(fact, "unsqueeze", call.everything[1:], call.site):
            yield made if isinstance(made.value, Array) else _unknown(call, name)


@method("permute", "transpose", "unsqueeze")
def _axes_changed(receiver: Fact, call: Call, name: str) -> Iterable[Fact] | None:
    is_array = isinstance(receiver.value, Array)
    return _same_rows(receiver, name, call.everything, call.site) if is_array else None


@method("item", "tolist")
def _to_python(receiver: Fact, call: Call, name: str) -> Iterable[Fact] | None:
    value = receiver.value
    if name == "item":
        return [Fact(Scalar(cause="the result of `item()`"))]
    if isinstance(value, Scalar):
        bare = receiver.of(replace(value, library="python"))
        return [bare.noting(call.site, "`tolist()` gives a bare number")]
    return [receiver.of(Unknown(call.site))]


@method("size")
def _size(receiver: Fact, call: Call, name: str) -> Iterable[Fact] | None:
    value = receiver.value
    axis = call.args[0].constant if call.args else None
    if isinstance(value, Array) and axis and axis.value == 0:
        return receiver.then(value.dims[0].facts)
    return [Fact(Scalar(cause="a size"))] if axis else None


def _reshaped(source: Fact, shape: Ref | None, site: Ref) -> Iterator[Fact]:
    old = source.value
    for fact in shaped(shape, library_of(old), site):
        new = fact.value
        if isinstance(old, Array) and old.kind == "devices" and isinstance(new, Array):
            dims = tuple(_inferred(size, new.dims, old.dims[0]) for size in new.dims)
            yield fact.of(replace(new, dims=dims, kind="devices"))
        else:
            yield fact


def _inferred(size: Ref, dims: Sequence[Ref], total: Ref) -> Ref:
    """What -1 stands for in the shape of a mesh."""
    if not (size.constant and size.constant.value == -1):
        return size
    count = total.values[0]
    for other in dims:
        if other is not size:
            pair = (count, other.constant or Unknown())
            count = (
                operators.computed(lambda n, k: None if n % k else n // k, pair, size) or Unknown()
            )
    return size.holding(count if isinstance(count, (Count, Const)) else Unknown())


@function(*_everywhere(["reshape"]))
def _reshape(call: Call, name: str) -> Iterator[Fact]:
    for fact in call.args[0].facts if call.args else ():
        yield from _reshaped(fact, call.arg(1, "shape", "newshape"), call.site)


@method("reshape", "view")
def _reshape_method(receiver: Fact, call: Call, name: str) -> Iterable[Fact] | None:
    is_array = isinstance(receiver.value, (Unknown, Array, Scalar))
    return _reshaped(receiver, shape_of(call, 0), call.site) if is_array else None


@function("divmod")
def _divmod(call: Call, name: str) -> Iterable[Fact]:
    number = call.site.holding(Scalar())
    return [Fact(closed_seq("tuple", (number, number)))]


def operand(site: Ref) -> Ref | None:
    """The array in `x.f(...)` or `np.f(x, ...)`."""
    return calls.receiver(site) or calls.arguments(site).arg(0)
