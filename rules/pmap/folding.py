"""SHL308's codemod: the draw gets a key with the shard's index folded in."""

from __future__ import annotations

from libcst import parse_expression
from libcst.helpers import parse_template_expression as template

from shardlint.analysis import calls, surroundings
from shardlint.analysis.events import Called
from shardlint.analysis.refs import Ref
from shardlint.analysis.values import Function
from shardlint.findings import Fix
from shardlint.fixes import edits
from shardlint.fixes.imports import Namer
from shardlint.libraries.jax import arguments, collectives, shardings
from shardlint.libraries.jax.transformations import PMAP, Transformed


def fix(draw: Ref, use: Transformed) -> Fix | None:
    """Only in the mapped function itself, since a helper may also run where no axis is bound."""
    event, mapped = draw.event, arguments.function_of(use.made)
    assert isinstance(event, Called)
    frame, axes = surroundings.frame_of(event.context), _axes(use)
    if not (mapped and isinstance(mapped.value, Function) and frame and len(axes) == 1):
        return None
    given = event.call.arg(0, "key") if event.call.name.startswith("jax.random.") else None
    if frame.function is not mapped.value or given is None:
        return None
    key, name = draw.holding(given), Namer(draw)
    if not calls.is_written_in(key, draw):
        return None
    new = template(
        "{fold_in}({key}, {index}({axis}))",
        fold_in=name.node("jax.random.fold_in"),
        key=edits.expression(key),
        index=name.node(collectives.AXIS_INDEX),
        axis=parse_expression(edits.quoted(draw, *axes)),
    )
    message = "Fold the shard's index into the key"
    return edits.fix(message, edits.replace(key, new), name.edits, safe=False)


def _axes(use: Transformed) -> set[str]:
    """The named axes along which the arguments are divided."""
    if use.made.name == PMAP:
        return {*(shardings.axis_names(use.made.call.value(1, "axis_name")) or ())}
    leaves = (leaf for argument in use.arguments for leaf in argument.leaves)
    return {name for leaf in leaves for name in shardings.named_by(leaf.spec)}
