"""JAX's keys. A typed key has rank 0, and one of `PRNGKey` is a pair of numbers."""

from __future__ import annotations

from shardlint.analysis.run import Run
from shardlint.analysis.values import Array, Call, Const, Seq, Value, noted
from shardlint.libraries import arrays
from shardlint.libraries.registry import table

SPLIT = "jax.random.split"
SEEDERS = ("jax.random.key", "jax.random.PRNGKey", "jax.random.fold_in")
A_KEY = "a PRNG key"


def is_key(value: Value) -> bool:
    """Whether an array is one typed key, or several."""
    while isinstance(value, Array) and value.kind != "keys":
        if value.origin and not value.origin.name.startswith("jax.random."):
            return False
        if not value.sources or (value.origin and value.origin.name not in (SPLIT, *SEEDERS)):
            return False
        value = value.sources[0]
    return isinstance(value, Array) and value.closed


def _keys(run: Run, call: Call, dims: tuple[Value, ...], is_typed: bool) -> Array:
    made = arrays.array(run, call, dims, is_typed, A_KEY)
    made.kind = "keys"
    return made


@table.function("jax.random.key")
def _key(run: Run, call: Call) -> Value:
    return noted(_keys(run, call, (), True), call.site, "one key has rank 0")


@table.function("jax.random.fold_in")
def _fold_in(run: Run, call: Call) -> Value | None:
    def of(key: Value) -> Value:
        if isinstance(key, Array) and arrays.is_zero_dim(key):
            return arrays.derived(run, key, call.site, *call.values[1:])
        return run.unknown(call.site, *call.values, library="jax")

    key = call.value(0, "key")
    return key and run.each(key, call.site, of)


@table.function(SPLIT)
def _split(run: Run, call: Call) -> Value | None:
    key, size = call.value(0, "key"), call.value(1, "num") or Const(2)
    if key is None or call.is_open:
        return None
    if isinstance(size, Seq) and size.items.rest:
        return None
    dims = size.items.placed if isinstance(size, Seq) else (size,)
    return run.each(key, call.site, lambda one: _keys(run, call, dims, arrays.is_zero_dim(one)))
