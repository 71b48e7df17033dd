"""The collectives of `jax.lax`, which work along a named axis of a mapped function."""

from __future__ import annotations

from shardlint.analysis.run import Run
from shardlint.analysis.values import Array, Call, Const, Number, Value
from shardlint.libraries import arrays
from shardlint.libraries.jax import trees
from shardlint.libraries.registry import table

EXCHANGED = "exchanged"  # the kind of array that they give
_KEEP_THE_SHAPE = tuple(
    f"jax.lax.{name}" for name in ("pmax", "pmean", "pmin", "ppermute", "pshuffle", "psum")
)
ALL = (*_KEEP_THE_SHAPE, "jax.lax.all_gather", "jax.lax.all_to_all", "jax.lax.psum_scatter")

table.aliases |= {f"kfac_jax.utils.{name}_if_pmap": f"jax.lax.{name}" for name in ("pmean", "psum")}


@table.function(*ALL)
def _exchange(run: Run, call: Call) -> Value | None:
    def of(leaf: Value, _: object) -> Value:
        if isinstance(leaf, Const):  # the way to ask for the size of the axis
            return Number(run.clock, call.site, cause="the size of an axis")
        if isinstance(leaf, Array) and call.name in _KEEP_THE_SHAPE:
            return arrays.derived(run, leaf, call.site, kind=EXCHANGED, origin=call)
        return Array(
            *(run.clock, call.site, (leaf,), True, "jax"),
            tree=not trees.is_one_leaf(leaf),
            kind=EXCHANGED,
            origin=call,
        )

    tree = call.value(0, "x")
    return tree and trees.mapped(run, tree, call.site, of)
