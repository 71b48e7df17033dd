"""Into how many parts a sharding cuts the leading axis, where that follows the device count."""

from __future__ import annotations

import math
from collections.abc import Iterator

from shardlint.backward import operators
from shardlint.backward.refs import Call, Fact, Ref, Step
from shardlint.backward.values import Array, Const, Count, Made, Seq


def leading_parts(sharding: Ref | None) -> Iterator[tuple[Fact, Count]]:
    for outer, call in _made(sharding, "jax.sharding.NamedSharding"):
        spanning = (Step(call.site, "this sharding spans the devices"),)
        for inner, parts in parts_under(call.arg(0, "mesh"), call.arg(1, "spec")):
            yield from ((fact._replace(trail=spanning), parts) for fact in outer.then([inner]))


def parts_under(mesh: Ref | None, spec: Ref | None) -> Iterator[tuple[Fact, Count]]:
    for spec_fact, call in _made(spec, "jax.sharding.PartitionSpec"):
        wanted = _axis_names(call.arg(0))
        for mesh_fact, sizes in _axes(mesh) if wanted else ():
            chosen = [sizes[name] for name in wanted] if sizes.keys() >= set(wanted) else []
            for size_fact, values in operators.combinations(chosen) if chosen else ():
                parts = operators.computed(lambda *n: math.prod(n), values, call.site)
                if isinstance(parts, Count):
                    for fact in spec_fact.then(mesh_fact.then([size_fact])):
                        yield fact._replace(trail=()), parts


def _made(ref: Ref | None, name: str) -> Iterator[tuple[Fact, Call]]:
    for fact in ref.facts if ref else ():
        if isinstance(fact.value, Made) and fact.value.name == name:
            yield fact, fact.value.call


def _axis_names(ref: Ref | None) -> list[object]:
    value = ref.values[0] if ref and len(ref.values) == 1 else None
    if isinstance(value, Seq) and value.closed:
        return [item.constant and item.constant.value for item in value.items]
    return [value.value] if isinstance(value, Const) and isinstance(value.value, str) else []


def _axes(mesh: Ref | None) -> Iterator[tuple[Fact, dict[object, Ref]]]:
    """The size of each axis of a mesh, by name."""
    for maker in ("jax.sharding.Mesh", "jax.make_mesh"):
        for outer, call in _made(mesh, maker):
            names = _axis_names(call.arg(1, "axis_names"))
            grid = call.arg(0, "devices", "axis_shapes", "axis_sizes")
            for fact in outer.then(grid.facts if grid else ()):
                match fact.value:
                    case Array(kind="devices", dims=sizes) if len(sizes) == len(names):
                        yield fact, dict(zip(names, sizes, strict=True))
                    case Seq(items=sizes, closed=True) if maker == "jax.make_mesh":
                        yield fact, dict(zip(names, sizes, strict=False))
