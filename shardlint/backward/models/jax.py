"""JAX, Flax and Optax."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from shardlint.backward import calls, containers
from shardlint.backward.models import arrays, function, method, naming
from shardlint.backward.refs import Call, Fact, Ref
from shardlint.backward.values import (
    Array,
    Const,
    Count,
    Function,
    Made,
    Map,
    Rank,
    Scalar,
    Unknown,
    closed_seq,
    is_number,
)

COUNTERS = ("jax.device_count", "jax.local_device_count", "torch.cuda.device_count")
DEVICE_LISTS = ("jax.devices", "jax.local_devices")
REPLICATORS = (
    "flax.jax_utils.replicate",
    "jax.device_put_replicated",
    "jaxline.utils.bcast_local_devices",
)
SHARD = "flax.training.common_utils.shard"
COLLECTIVES = frozenset(
    f"jax.lax.{name}"
    for name in [
        "all_gather",
        "all_to_all",
        "pmax",
        "pmean",
        "pmin",
        "ppermute",
        "psum",
        "psum_scatter",
    ]
)
_SCHEDULES = ("constant", "cosine_decay", "linear", "polynomial", "warmup_cosine_decay")
_KEEPS_A_COUNT = re.compile(
    r"optax\.(?:\w*adam\w*|ada(?:belief|factor|n)|lamb|lion|yogi|novograd|amsgrad|inject_hyperparams"
    r"|scale_by_(?:schedule|lion|belief|yogi)|MultiSteps|apply_if_finite)"
)


def devices(site: Ref, *, per_host: bool = True) -> Ref:
    """The number of devices, as a size."""
    return site.holding(Count(site.session.counts, site, per_host))


@function(*COUNTERS)
def _device_count(call: Call, name: str) -> Iterable[Fact]:
    return devices(call.site, per_host=name != "jax.device_count").facts


@function(*DEVICE_LISTS)
def _devices(call: Call, name: str) -> Iterable[Fact]:
    size = devices(call.site, per_host=name != "jax.devices")
    return [Fact(Array("numpy", (size,), closed=True, kind="devices", origin=call.site))]


@function("jax.experimental.mesh_utils.create_device_mesh")
def _device_mesh(call: Call, name: str) -> Iterator[Fact]:
    for fact in arrays.shaped(call.arg(0, "mesh_shape"), "numpy", call.site):
        yield (
            fact.of(replace(fact.value, kind="devices")) if isinstance(fact.value, Array) else fact
        )


@function("jax.process_index")
def _process_index(call: Call, name: str) -> Iterable[Fact]:
    return [Fact(Rank((0, 1, 2, 3), "named")).noting(call.site, "the index of this host")]


@function("jax.process_count")
def _process_count(call: Call, name: str) -> Iterable[Fact]:
    """One host with several devices is the run that sizes are checked against."""
    return [Fact(Const(1)), Fact(Rank((4,) * 4, "named")), call.site.unknown]


@function(*REPLICATORS, SHARD, "flax.training.common_utils.shard_prng_key")
def _spread(call: Call, name: str) -> Iterable[Fact]:
    site = call.site
    subset = call.arg(1, "devices")
    size = subset.part("length") if subset else devices(site)
    spread = Array("jax", (size,), tree=True, origin=site)
    if name in REPLICATORS:
        return [Fact(replace(spread, kind="replicated")).noting(site, "replicated here")]
    return [Fact(spread).noting(site, "split over the devices")]


@function("flax.jax_utils.unreplicate")
def _unreplicate(call: Call, name: str) -> Iterator[Fact]:
    for fact in call.args[0].facts if call.args else ():
        value = fact.value
        if isinstance(value, Array) and value.kind == "replicated" and value.origin:
            original = (
                calls.arguments(value.origin).arg(0) if value.origin.name == "replicate" else None
            )
            yield from fact.then(original.facts) if original else [call.site.unknown]
        else:
            yield Fact(Unknown(call.site, "jax"))


@function("flax.serialization.from_bytes")
def _deserialised(call: Call, name: str) -> Iterator[Fact]:
    """The target gives the structure, and the bytes give the shapes."""
    target = call.arg(0, "target")
    for fact in target.facts if target else [call.site.unknown]:
        yield call.site.unknown if isinstance(fact.value, Array) else fact


@function("flax.training.checkpoints.restore_checkpoint")
def _restored(call: Call, name: str) -> Iterator[Fact]:
    """With no checkpoint the target comes back. One that is asked for may hold any shapes."""
    site, target = call.site, call.arg(1, "target")
    is_chosen = any(getattr(guard.test.parent.node, "orelse", None) for guard in site.guards)
    yield from target.facts if target and not is_chosen else [site.unknown]


@method(*(f"{name}()" for name in naming.MAPPERS))
def _mapped(receiver: Fact, call: Call, name: str) -> Iterable[Fact] | None:
    made = receiver.value
    assert isinstance(made, Made)
    if not made.call.arg(0, "fun", "f"):  # a decorator that was given its options
        return [Fact(Made(made.name, replace(call, keywords=made.call.keywords)))]
    if made.name != naming.PMAP or made.call.arg(None, "out_axes", "devices"):
        return None
    size = call.site.holding(Scalar(cause="a size"))
    return [Fact(Array("jax", (size,), tree=True, kind="mapped", origin=call.site))]


@method(*(f"{name}()" for name in naming.DIFFERENTIATORS))
def _differentiated(receiver: Fact, call: Call, name: str) -> Iterable[Fact]:
    made = receiver.value
    assert isinstance(made, Made)
    site, gradient = call.site, Made(naming.GRADIENT, call)
    pair = (site.holding(gradient), site.part("opaque"))
    if made.name == "jax.value_and_grad":
        return [Fact(closed_seq("tuple", pair[::-1]))]
    has_aux = made.call.arg(2, "has_aux")
    return [Fact(closed_seq("tuple", pair) if has_aux else gradient)]


@function("jax.tree.map")
def _tree_map(call: Call, name: str) -> Iterator[Fact]:
    for target in calls.targets(call.site):
        if not target.direct:
            for fact in calls.outcome(target):
                if isinstance(fact.value, Array):
                    yield fact.of(replace(fact.value, tree=True, closed=False))
                else:
                    yield fact.of(Unknown(call.site))


@function("jax.random.key")
def _key(call: Call, name: str) -> Iterable[Fact]:
    return [
        Fact(Scalar("jax", "a PRNG key", content="key")).noting(call.site, "one key has rank 0")
    ]


@function("jax.random.fold_in")
def _fold_in(call: Call, name: str) -> Iterator[Fact]:
    for fact in call.args[0].facts if call.args else ():
        yield fact if isinstance(fact.value, Scalar) else fact.of(Unknown(call.site, "jax"))


@function("jax.random.split")
def _split_key(call: Call, name: str) -> Iterable[Fact]:
    site, key = call.site, call.arg(0, "key")
    size = call.arg(1, "num") or site.holding(Const(2))
    is_typed = bool(key and any(isinstance(value, Scalar) for value in key.values))
    return [Fact(Array("jax", (size,), closed=is_typed, kind="keys", origin=site))]


def _keeps_a_count(optimiser: Made, depth: int = 2) -> bool:
    if _KEEPS_A_COUNT.fullmatch(optimiser.name):
        return True
    parts = (
        optimiser.call.args if optimiser.name == "optax.chain" else optimiser.call.everything[:1]
    )
    return depth > 0 and any(
        isinstance(value, Function)
        or (
            isinstance(value, Made)
            and ("schedule" in value.name or _keeps_a_count(value, depth - 1))
        )
        for part in parts
        for value in part.values
    )


@method(*(f"optax.{name}_schedule()" for name in _SCHEDULES), "optax.exponential_decay()")
def _scheduled(receiver: Fact, call: Call, name: str) -> Iterable[Fact] | None:
    is_one_step = call.args and all(map(is_number, call.args[0].values))
    return [Fact(Scalar("jax", "one value of a schedule"))] if is_one_step else None


@method("init")
def _init(receiver: Fact, call: Call, name: str) -> Iterable[Fact] | None:
    made = receiver.value
    if isinstance(made, Made) and made.name.startswith("optax.") and _keeps_a_count(made):
        return [Fact(Made("optax.state", call)).noting(call.site, "this state holds a step count")]
    return None


@method("replace", "apply_gradients")
def _updated(receiver: Fact, call: Call, name: str) -> Iterable[Fact] | None:
    value = receiver.value
    if isinstance(value, Array) and value.kind == "replicated" and name == "replace":
        return _with_leaves(receiver, value, call)
    is_state = isinstance(value, Made) and value.name == naming.TRAIN_STATE
    return [receiver] if is_state and not call.arg(None, "step") and not call.is_open else None


def _with_leaves(receiver: Fact, state: Array, call: Call) -> Iterable[Fact] | None:
    """A replicated state with some fields set anew. A static field is no leaf."""
    original = state.origin and calls.arguments(state.origin).arg(0)
    facts = original.facts if original else ()
    leaves = {key for fact in facts for key, _ in containers.branches(fact, call.site) or ()}
    changed = [(key, given) for key, given in call.keywords if key in leaves]
    others = (..., call.site.holding(state))
    return [receiver.of(Map((others, *changed), closed=False))] if changed else None
