"""The attributes, items and elements of library objects and arrays."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from shardlint.backward import configs, guards
from shardlint.backward.models import naming
from shardlint.backward.refs import Call, Fact, Ref
from shardlint.backward.values import (
    Array,
    Const,
    Count,
    Lib,
    Made,
    Member,
    Rank,
    Scalar,
    Seq,
    Unknown,
    is_none,
    library_of,
)

_ARGUMENT_ATTRIBUTES = {
    naming.DATA_LOADER: {"dataset": 0, "batch_size": 1, "sampler": 3, "batch_sampler": 4},
    "torch.utils.data.BatchSampler": {"sampler": 0},
    "jax.sharding.NamedSharding": {"mesh": 0, "spec": 1},
    "jax.sharding.Mesh": {"devices": 0},
    **{name: {"module": 0} for name in naming.MODEL_WRAPPERS},
}
_ACCELERATOR = {
    "process_index": Rank((0, 1, 2, 3), "global"),
    "local_process_index": Rank((0, 1, 0, 1), "local"),
    "is_main_process": Rank((True, False, False, False), "global"),
    "is_local_main_process": Rank((True, False, True, False), "local"),
    "is_last_process": Rank((False, False, False, True), "global"),
}


def attribute(fact: Fact, name: str, at: Ref) -> Iterable[Fact] | None:
    """None where no model applies."""
    value = fact.value
    if isinstance(value, Made):
        return _of_object(fact, value, name, at)
    if isinstance(value, Array):
        if name == "shape":
            return [fact.of(Seq("tuple", value.dims, len(value.dims), value.closed))]
        if name == "size" and value.kind == "devices" and len(value.dims) == 1:
            return fact.then(value.dims[0].facts)
        is_field = value.tree and name not in naming.COMMON_ATTRIBUTES - {"params", "data", "step"}
        return [fact if is_field else fact.of(Unknown(at, value.library))]
    if isinstance(value, (Unknown, Scalar)):
        if name == "shape":
            return [fact.of(Seq("tuple", (at.holding(Scalar(cause="a size")),)))]
        if name == "data" and library_of(value) == "torch":
            return [fact]
        if name == "ndim":
            return [fact.of(Scalar())]
        if library_of(value):
            return [fact.of(Unknown(at, library_of(value)))]
    return None


def _of_object(fact: Fact, made: Made, name: str, at: Ref) -> Iterable[Fact] | None:
    position = _ARGUMENT_ATTRIBUTES.get(made.name, {}).get(name)
    if position is not None and (given := made.call.arg(position, name)):
        # Scripts wrap for one process or for several behind two tests that exclude each other.
        inner = (
            f for f in given.facts if getattr(f.value, "name", "") not in naming.MODEL_WRAPPERS
        )
        return fact.then(inner)
    if made.name in naming.NAMESPACES:
        return None
    if made.name.startswith("absl.flags") and name == "value":
        return fact.then(configs.flag_value(made.call), trail=False)
    if made.name.startswith("accelerate.") and name in _ACCELERATOR:
        return [Fact(_ACCELERATOR[name])]
    if (made.name, name) in (("jax.sharding.Mesh", "size"), ("jax.make_mesh", "size")):
        return [Fact(Count(at.session.counts, at))]
    if made.name.startswith("accelerate.") and name == "num_processes":
        return [Fact(Count(at.session.counts, at))]
    if made.name == naming.TRAIN_STATE and (given := made.call.arg(None, name)):
        return fact.then(given.facts)
    return [fact.of(Member(made, name))]


def subscript(container: Lib, key: Any, at: Ref) -> list[Fact]:
    return [environment(key, at) if container.name == "os.environ" else at.unknown]


def environment(variable: Any, at: Ref) -> Fact:
    if variable in naming.SIZE_VARIABLES:
        return Fact(Count(at.session.counts, at))
    if variable in naming.GLOBAL_RANK_VARIABLES:
        return Fact(Rank((0, 1, 2, 3), "global")).noting(at, "the global rank")
    if variable in naming.LOCAL_RANK_VARIABLES:
        return Fact(Rank((0, 1, 0, 1), "local")).noting(at, "the local rank")
    return at.unknown


def unpack(fact: Fact, made: Made, at: Ref, position: int) -> Iterable[Fact]:
    if made.name.startswith("optax.") and position in (0, 1):
        return [fact.of(Member(made, ("init", "update")[position]))]
    return [fact.of(Unknown(at))]


def element(fact: Fact, made: Made, at: Ref) -> Iterator[Fact]:
    """A loader gives batches; a ragged one is its last, which may be short."""
    if made.name not in (naming.DATA_LOADER, naming.BATCHED):
        yield fact.of(Unknown(at))
        return
    call, is_torch = made.call, made.name == naming.DATA_LOADER
    size = call.arg(int(is_torch), "batch_size")
    if size is None or all(map(is_none, size.values)):
        yield fact.of(Unknown(at))
        return
    batch = Array("", (size,), tree=True, kind="batch", origin=call.site)
    start = fact.noting(call.site, "batches are made here")
    yield start.of(batch)
    for keeping in () if call.arg(None, "endless") else _keeps_remainder(call):
        yield from start.then([keeping.of(replace(batch, kind="ragged"))])


def drop_argument(call: Call) -> Ref | None:
    position = {"batch": 1, "padded_batch": 3}.get(call.site.name)
    return call.arg(position, "drop_last", "drop_remainder")


def _keeps_remainder(call: Call) -> Iterator[Fact]:
    if (drop := drop_argument(call)) is None:
        if not call.is_open:
            yield Fact(Unknown(), guards=guards.context(call.site))
        return
    for fact in drop.facts:
        if isinstance(fact.value, Const) and not fact.value.value and not fact.loose:
            yield fact.under(call.site.guards)
    if guards.feasible(Fact(Unknown()), call.site) and any(
        (test.text, holds) == (drop.text, False) for test, holds in call.site.guards
    ):
        yield Fact(Unknown(), guards=call.site.guards)


def branches(made: Made) -> list[tuple[Any, Ref]] | None:
    """The scalar leaves of the library objects that are pytrees."""
    site = made.call.site
    if made.name == naming.TRAIN_STATE:
        return [("step", site.holding(Scalar("jax", "the step count of a TrainState", site)))]
    if made.name == "optax.state":
        return [("count", site.holding(Scalar("jax", "the optimiser's step count", site)))]
    return None
