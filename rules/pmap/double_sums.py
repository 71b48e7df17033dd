"""Gradients that `shard_map` has summed over the shards, and that a collective reduces again."""

from __future__ import annotations

from collections.abc import Iterator

from shardlint.analysis.events import Called, Skipped
from shardlint.analysis.values import Count, Number, Value, constant, possible
from shardlint.libraries.jax import arguments, collectives, shardings, trees
from shardlint.libraries.jax.transformations import LEGACY, PART, SHARD_MAP, Differentiated

from .lineage import among, identity, is_exchanged, is_no_container, sources
from .uses import Use

_MEAN, _SUM = "jax.lax.pmean", "jax.lax.psum"
_MAKE_VARYING = ("jax.lax.pcast", "jax.lax.pvary")


def reduced_again(use: Use) -> Iterator[tuple[Differentiated, Called]]:
    made = use.call.made
    is_checked = constant(made.call.value(None, "check_vma", "check_rep")) is True or not (
        made.call.arg(None, "check_vma", "check_rep") or made.call.is_open
    )
    if made.name != SHARD_MAP or LEGACY in made.cells or not is_checked:
        return
    calls = [event for event in use.events if isinstance(event, Called)]
    if any(isinstance(event, Skipped) for event in use.events) or any(map(_may_mend, calls)):
        return
    inside = sources(filter(None, [use.call.result]), lambda v: PART in getattr(v, "cells", ()))
    if any(map(_is_a_count, inside)):
        return  # the user scales by the number of shards
    for source in (event for event in use.events if isinstance(event, Differentiated)):
        if summed := _summed_axes(use, source):
            yield from ((source, call) for call in calls if _is_surplus(call, source, summed))


def _may_mend(event: Called) -> bool:
    return event.call.name in _MAKE_VARYING


def _is_a_count(value: Value) -> bool:
    return isinstance(value, Count) or (
        isinstance(value, Number) and value.cause == collectives.SIZE
    )


def _summed_axes(use: Use, source: Differentiated) -> set[str]:
    """The axes that divide the loss's data, where each shard has the whole parameters."""
    learnt, loss = sources(source.parameters), sources([source.loss])
    leaves = [leaf for argument in use.call.arguments for leaf in argument.leaves]
    specs = [leaf.spec for leaf in leaves if among([leaf.value], learnt)]
    if not specs or not all(spec and arguments.is_whole(spec) for spec in specs):
        return set()
    data = (leaf for leaf in leaves if among([leaf.value], loss))
    return {name for leaf in data for name in shardings.named_by(leaf.spec)}


def _is_surplus(event: Called, source: Differentiated, summed: set[str]) -> bool:
    """A mean of the sum is the sum. It is right only where the loss was a mean over the shards."""
    axis, reduced = collectives.axis_of(event.call), event.call.value(0, "x")
    if event.call.name not in (_MEAN, _SUM) or not (axis and reduced):
        return False
    if summed.isdisjoint(shardings.axis_names(axis.value) or ()):
        return False
    if event.call.name == _MEAN and any(map(is_exchanged, sources([source.loss]))):
        return False
    leaves = sources([reduced], is_no_container)
    wholes = (whole for leaf in leaves for each in possible(leaf) for whole in trees.wholes(each))
    return identity(source.gradient) in map(identity, wholes)
