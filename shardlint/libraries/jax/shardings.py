"""Meshes, partition specs and shardings, and into how many parts they cut each dimension."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from shardlint.analysis.conditions import Cond
from shardlint.analysis.contexts import Context, Site, Way
from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    Arg,
    Array,
    Call,
    Const,
    Made,
    Seq,
    Value,
    ancestry,
    constant,
    is_none,
)
from shardlint.libraries.registry import table

MESH = "jax.sharding.Mesh"
SHARDING = "jax.sharding.NamedSharding"
SPEC = "jax.sharding.PartitionSpec"
SET_MESH = "jax.set_mesh"
POSITIONAL = "jax.sharding.PositionalSharding"
_GRID = "jax.experimental.mesh_utils.create_device_mesh"

table.aliases |= {
    **dict.fromkeys(("jax.experimental.maps.Mesh", "jax.interpreters.pxla.Mesh"), MESH),
    **dict.fromkeys(("jax.P", "jax.experimental.PartitionSpec"), SPEC),
    **dict.fromkeys(
        ("jax.experimental.pjit.PartitionSpec", "jax.interpreters.pxla.PartitionSpec"), SPEC
    ),
    "jax.NamedSharding": SHARDING,
    "flax.nnx.shard_map": "jax.shard_map",
    **dict.fromkeys(("jax.sharding.set_mesh", "jax.sharding.use_mesh"), SET_MESH),
    "jax.sharding.make_mesh": "jax.make_mesh",
}
table.objects(MESH, SHARDING, SPEC, POSITIONAL)


def made_as(run: Run, value: Value | None, name: str) -> Iterator[tuple[Cond, Made]]:
    """The options of a value that are a mesh, a sharding or a spec."""
    for cond, option in run.options(value) if value else ():
        if isinstance(option, Made) and option.name == name:
            yield cond, option


def axis_names(value: Value | None) -> list[str] | None:
    """Of a mesh, or of one entry of a spec; None where they are not known."""
    if value is None or is_none(value):
        return []
    is_listed = isinstance(value, Seq) and value.items.rest is None
    names = list(
        map(constant, value.items.placed if isinstance(value, Seq) and is_listed else [value])
    )
    return names if all(isinstance(name, str) for name in names) else None


def product(run: Run, sizes: Sequence[Value], site: Site) -> Value:
    if len(sizes) == 1:
        return sizes[0]
    return run.compute(lambda *each: math.prod(each), site, *sizes) or run.unknown(site, *sizes)


def axes(run: Run, mesh: Made) -> dict[str, Value]:
    """The size of each axis, by its name. It is empty where the names are not known."""
    names, site = axis_names(mesh.call.value(1, "axis_names")) or [], mesh.call.site
    grids = run.options(mesh.call.value(0, "devices") or run.unknown(site))
    shapes = [(cond, _grid_shape(run, grid, len(names), site)) for cond, grid in grids]
    return {
        name: run.either((cond, shape[index]) for cond, shape in shapes)
        for index, name in enumerate(names)
    }


def _grid_shape(run: Run, grid: Value, rank: int, site: Site) -> Sequence[Value]:
    if isinstance(grid, Seq) and rank == 1:
        return [run.apply(run.lib("len"), site, grid)]
    if not isinstance(grid, Array) or len(grid.dims) != rank:
        return [run.unknown(site, grid) for _ in range(rank)]
    given = [size for size in grid.dims if constant(size) != -1]
    if len(given) == rank:
        return given
    arrays = (each for each in ancestry(grid) if isinstance(each, Array) and each.dims)
    flat = next((each for each in arrays if -1 not in map(constant, each.dims)), None)
    rest = flat and run.compute(
        lambda whole, part: whole // part or None,
        site,
        product(run, flat.dims, site),
        product(run, given, site),
    )
    return [size if size in given else rest or run.unknown(site, grid) for size in grid.dims]


def parts(run: Run, mesh: Value | None, spec: Value | None) -> Iterator[tuple[Cond, int, Value]]:
    """Each dimension that a spec maps, with the number of its parts, and when that is so."""
    for is_spec, entries in made_as(run, spec, SPEC):
        for is_mesh, made in made_as(run, mesh, MESH):
            sizes = axes(run, made)
            for dimension, entry in enumerate(entries.call.args):
                for is_entry, option in run.options(entry.value):
                    names = axis_names(option)
                    if names and sizes.keys() >= set(names):
                        count = product(run, [sizes[name] for name in names], entry.site)
                        yield is_spec & is_mesh & is_entry, dimension, count


def cuts(run: Run, spec: Made, mesh: Value | None) -> Iterator[tuple[Cond, int, Value]]:
    """The same for a sharding, or for a bare spec on the mesh that is current."""
    if spec.name == SHARDING:
        return parts(run, spec.call.value(0, "mesh"), spec.call.value(1, "spec"))
    if spec.name == POSITIONAL and isinstance(grid := spec.call.value(0, "devices"), Array):
        sizes = _grid_shape(run, grid, len(grid.dims), spec.call.site)
        return ((run.logic.true, dimension, size) for dimension, size in enumerate(sizes))
    return parts(run, mesh, spec)


@table.function(f"{POSITIONAL}.reshape")
def _reshaped(run: Run, call: Call) -> Value | None:
    grid = call.receiver.call.value(0, "devices") if isinstance(call.receiver, Made) else None
    if grid is None:
        return None
    reshaped = run.call(run.attribute(grid, "reshape", call.site), call.with_args(*call.args))
    return Made(run.clock, POSITIONAL, Call(call.site, (Arg(reshaped, call.site),)))


def ambient(run: Run, context: Context) -> Value | None:
    """The mesh of the innermost `with`, or else the one that was last set."""
    for link in context.links(Way.WITH):
        if isinstance(link.detail, Value):
            for _, setter in made_as(run, link.detail, SET_MESH):
                return setter.call.value(0, "mesh")
            if any(made_as(run, link.detail, MESH)):
                return link.detail
    earlier = [mesh for time, mesh in run.libraries.cells.get(SET_MESH, ()) if time <= context.time]
    return earlier[-1] if earlier else None


@table.function(SET_MESH)
def _set_mesh(run: Run, call: Call) -> Value:
    run.libraries.cells.setdefault(SET_MESH, []).append((run.context.time, call.value(0, "mesh")))
    return Made(run.clock, SET_MESH, call)


@table.function(_GRID)
def _grid(run: Run, call: Call) -> Value | None:
    def of(shape: Value) -> Value | None:
        if not isinstance(shape, Seq) or shape.items.rest is not None:
            return None
        return Array(
            *(run.clock, call.site),
            library="numpy",
            dims=shape.items.placed,
            closed=True,
            kind="devices",
            origin=call,
        )

    shape = call.value(0, "mesh_shape", "axis_shapes", "axis_sizes")
    return shape and run.each(shape, call.site, of)


@table.function("jax.make_mesh")
def _make_mesh(run: Run, call: Call) -> Value:
    grid = Arg(_grid(run, call) or run.unknown(call.site), call.site)
    return Made(run.clock, MESH, replace(call, args=(grid, *call.args[1:2])))


@table.attribute(*(f"{MESH}.{name}" for name in ("axis_names", "devices", "shape", "size")))
def _of_mesh(run: Run, call: Call) -> Value | None:
    mesh, name = call.receiver, call.name.rpartition(".")[2]
    sizes = axes(run, mesh) if isinstance(mesh, Made) else None
    if not sizes or not isinstance(mesh, Made):
        return None
    if name == "devices":
        return mesh.call.value(0, name)
    if name == "axis_names":
        return run.seq("tuple", map(Const, sizes))
    return run.map(sizes) if name == "shape" else product(run, list(sizes.values()), call.site)


@table.attribute(f"{SHARDING}.mesh", f"{SHARDING}.spec")
def _of_sharding(run: Run, call: Call) -> Value | None:
    name = call.name.rpartition(".")[2]
    made = call.receiver
    return made.call.value(int(name == "spec"), name) if isinstance(made, Made) else None
