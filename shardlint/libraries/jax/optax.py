"""Optax: which optimisers keep a step count, and what an update is computed from."""

from __future__ import annotations

from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    NONE,
    Array,
    Bound,
    Call,
    Const,
    Function,
    Made,
    Native,
    Unknown,
    Value,
    is_number,
    noted,
    possible,
)
from shardlint.libraries.jax import trees
from shardlint.libraries.registry import table


def _named(names: str) -> tuple[str, ...]:
    return tuple(f"optax.{name}" for name in names.split())


OPTIMISER, STATE = "optax.GradientTransformation", "optax.OptState"
COUNT = "step count"  # a kind of array
APPLY = ("optax.apply_updates", "equinox.apply_updates")
_COUNTING = _named("""
    adabelief adafactor adam adamax adamaxw adamw adan add_noise amsgrad apply_every apply_if_finite
    lamb lbfgs lion MultiSteps nadam nadamw noisy_sgd novograd optimistic_adam
    optimistic_gradient_descent radam scale_by_adam scale_by_adamax scale_by_adan scale_by_amsgrad
    scale_by_belief scale_by_distance_over_gradients scale_by_factored_rms scale_by_lbfgs
    scale_by_lion scale_by_novograd scale_by_optimistic_gradient scale_by_radam scale_by_schedule
    scale_by_yogi signum yogi
""")
_WITH_A_RATE = _named("adadelta adagrad fromage lars rmsprop scale_by_learning_rate sgd")
_PLAIN = _named("""
    adaptive_grad_clip add_decayed_weights clip clip_by_block_rms clip_by_global_norm identity scale
    scale_by_rms scale_by_trust_ratio set_to_zero stateless trace zero_nans
""")
_WRAPPERS = _named("apply_if_finite chain flatten masked MultiSteps")
_OPTIMISERS = {*_COUNTING, *_WITH_A_RATE, *_PLAIN, *_WRAPPERS}
_SCHEDULES = _named("""
    constant_schedule cosine_decay_schedule cosine_onecycle_schedule exponential_decay
    join_schedules linear_schedule piecewise_constant_schedule polynomial_schedule
    warmup_cosine_decay_schedule warmup_exponential_decay_schedule
""")

table.packages |= {"optax"}
table.aliases |= {"optax.schedules": "optax", f"{OPTIMISER}ExtraArgs": OPTIMISER}
table.bases |= dict.fromkeys((*_OPTIMISERS, "optax.inject_hyperparams"), (OPTIMISER,))
table.objects(OPTIMISER, *_OPTIMISERS, *_SCHEDULES)


@table.function("optax.inject_hyperparams")
def _injected(run: Run, call: Call) -> Value:
    return Native(lambda run, inner: Made(run.clock, call.name, inner))


@table.function(*(f"{name}.__call__" for name in _SCHEDULES))
def _scheduled(run: Run, call: Call) -> Value | None:
    if not (call.args and all(map(is_number, possible(call.args[0].value)))):
        return None
    return Array(
        *(run.clock, call.site, call.values, True, "jax"),
        closed=True,
        cause="one value of a schedule",
        origin=call,
    )


def _parts(optimiser: Made) -> tuple[Value, ...]:
    if optimiser.name == "optax.chain":
        return tuple(arg.value for arg in optimiser.call.args)
    return optimiser.call.values[:1] if optimiser.name in _WRAPPERS else ()


def _keeps_a_count(optimiser: Value) -> bool:
    if not isinstance(optimiser, Made):
        return False
    if optimiser.name in _WITH_A_RATE:
        rate = optimiser.call.value(0, "learning_rate")
        return isinstance(rate, (Function, Bound)) or getattr(rate, "name", "") in _SCHEDULES
    is_counting = optimiser.name in (*_COUNTING, "optax.inject_hyperparams")
    return is_counting or any(all(map(_keeps_a_count, possible(p))) for p in _parts(optimiser))


@table.function(f"{OPTIMISER}.__iter__")
def _functions(run: Run, call: Call) -> Value:
    pair = (run.attribute(call.receiver, name, call.site) for name in ("init", "update"))
    return run.seq("tuple", pair)


def step_count(run: Run, start: Call, library: str) -> Value:
    """That of the state which a call makes."""
    count = Array(
        run.clock,
        start.site,
        library=library,
        closed=True,
        kind=COUNT,
        cause="a step count",
        origin=start,
    )
    return noted(count, start.site, "this state holds a step count")


@table.function(f"{OPTIMISER}.init")
def _init(run: Run, call: Call) -> Value | None:
    if not _keeps_a_count(call.receiver):
        return None
    entries = {
        "count": step_count(run, call, "jax"),
        "moments": Unknown(run.clock, call.site, call.values, True),
    }
    return trees.node(run, STATE, call, entries)


@table.function(f"{OPTIMISER}.update")
def _update(run: Run, call: Call) -> Value | None:
    """The project's own steps are run, since one of them may average."""
    optimiser, site = call.receiver, call.site
    updates, state = call.value(0, "updates"), call.value(1, "state")
    if not (isinstance(optimiser, Made) and updates and state):
        return None
    if optimiser.name == OPTIMISER and (own := optimiser.call.value(1, "update")):
        return run.call(own, call)
    params = call.value(2, "params") or NONE
    if optimiser.name == "optax.stateless" and (own := optimiser.call.value(0, "f")):
        updates = run.apply(own, site, updates, params)
    for part in _parts(optimiser):
        if all(isinstance(option, Made) for option in possible(part)):
            inner = Unknown(run.clock, site, (state,), True)
            pair = run.apply(run.attribute(part, "update", site), site, updates, inner, params)
            updates = run.item(pair, Const(0), site)
        else:
            updates = run.apply(run.unknown(site, part), site, updates)
    if optimiser.call.more_args:
        updates = run.apply(run.unknown(site), site, updates)
    return run.seq("tuple", (Unknown(run.clock, site, (updates,), True), state))


@table.function(*APPLY)
def _apply(run: Run, call: Call) -> Value | None:
    params, updates = call.value(0, "params", "model"), call.value(1, "updates")
    if not (params and updates):
        return None

    def of(leaf: Value, _: object) -> Value:
        is_data = trees.is_data(leaf)
        return Unknown(run.clock, call.site, (leaf, updates), True) if is_data else leaf

    return trees.mapped(run, params, call.site, of)
