"""The axis names that a mesh has, and those that the mapped functions around a place bind."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from shardlint.analysis.conditions import Cond
from shardlint.analysis.contexts import Context, Site, Way
from shardlint.analysis.interpreter.calls import WRAPPED
from shardlint.analysis.run import Run
from shardlint.analysis.values import Arg, Made, Seq, Value, constant, is_none
from shardlint.libraries.jax import shardings
from shardlint.libraries.jax.transformations import MAPPERS, SHARD_MAP, VMAP

_NAME_AT = {VMAP: 3}  # and the second place for `pmap`


class Binder(NamedTuple):
    """A mesh or a mapped function, with the names that it may have. None stands for unseen ones."""

    site: Site
    options: list[tuple[Cond, list[str] | None]]

    def lacks(self, run: Run, name: str) -> Cond:
        found = run.logic.false
        for cond, names in self.options:
            if names is not None and name not in names:
                found |= cond
        return found

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for _, names in self.options for name in names or ()))


def written_names(run: Run, given: Arg) -> Iterator[tuple[Cond, str]]:
    """The names in an entry of a spec, or in a collective's axis."""
    for cond, option in run.options(given.value):
        for item in option.items.placed if isinstance(option, Seq) else (option,):
            for inner, name in run.options(item):
                if isinstance(text := constant(name), str):
                    yield cond & inner, text


def _options(run: Run, names: Value | None) -> list[tuple[Cond, list[str] | None]]:
    if names is None:
        return [(run.logic.true, None)]
    return [(cond, shardings.axis_names(option)) for cond, option in run.options(names)]


def of_mesh(run: Run, mesh: Value | None, site: Site) -> Binder:
    options: list[tuple[Cond, list[str] | None]] = []
    for cond, made in shardings.made_as(run, mesh, shardings.MESH):
        given, site = made.call.value(1, "axis_names"), made.call.site
        options += [(cond & inner, names) for inner, names in _options(run, given)]
    return Binder(site, options)


def _of_mapper(run: Run, made: Made, mesh: Value | None) -> Binder:
    if made.name == SHARD_MAP:
        return of_mesh(run, mesh, made.call.site)
    name = made.call.value(_NAME_AT.get(made.name, 1), "axis_name")
    if (name is None and not made.call.is_open) or is_none(name):
        return Binder(made.call.site, [(run.logic.true, [])])
    return Binder(made.call.site, _options(run, name))


def around(
    run: Run, context: Context, meshes: dict[Made, Value | None]
) -> tuple[list[Binder], Context] | None:
    """The binders of a place and the outermost link of all; None if unseen code may bind more.

    Unseen code is taken not to map a `pmap` or a `shard_map` again.
    """
    found: list[Binder] = []
    settled, outermost = None, context
    for link in context.links(Way.WITH, Way.CALL, Way.START):
        made = link.detail
        if link.way is Way.WITH:
            if isinstance(made, Made) and made.name in MAPPERS:
                found.append(_of_mapper(run, made, meshes.get(made)))
                settled, outermost = link if made.name != VMAP else settled, link
        elif link.way is Way.START:
            is_seen = run.is_program or settled is not None
            return (found, outermost if found else link) if is_seen else None
        elif WRAPPED in made.function.cells or _is_called_by_unseen_code(link):
            return (found, outermost) if settled else None
    return None


def _is_called_by_unseen_code(link: Context) -> bool:
    """A call that a rule tries out stands right inside its mapped function."""
    above = next(link.links(Way.WITH), None)
    is_tried = above is not None and above.site == link.site
    return bool(link.detail.call.outside) and not is_tried
