"""What an option may be, by its default or by what a launch gives it."""

from __future__ import annotations

from shardlint.analysis.contexts import Site
from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    Count,
    Lib,
    Move,
    Number,
    Rank,
    Unknown,
    Value,
    constant,
    noted,
)


def setting(
    run: Run, name: str, default: Value | None, site: Site, kind: Value | None = None
) -> Value:
    """What an option may be, where None for a default means that it has to be given."""
    other = run.by_convention(name, site)
    if other and name.lower().endswith("local_rank"):  # the launcher gives it
        other = noted(other, site, name, Move.OPTION)
        return run.choice(run.where(lambda world: world.devices > 1), other, default or other)
    if name == "rank" and constant(default) not in (None, -1, 0):
        other = None  # of an adapter
    is_numeric = isinstance(kind, Lib) and kind.name in ("int", "float")
    if other is None and isinstance(kind, Lib) and is_numeric:
        other = Number(0, site, free=True, type_name=kind.name)
    if default is None:
        return noted(other or Unknown(0, site, free=True), site, name, Move.OPTION)
    if isinstance(constant(default), str) and kind and is_numeric:
        default = run.apply(kind, site, default)
    return noted(run.option(default, site, other), site, name, Move.OPTION)


def given(run: Run, name: str, value: Value, site: Site) -> Value:
    """What a command gives an option. It is fixed, unless it only spells out the topology."""
    meant, written = run.by_convention(name, site), constant(value)
    if isinstance(meant, Rank) and written in (..., -1, 0):  # each rank's command has its own
        value = meant
    elif isinstance(meant, Count) and (written is ... or run.launch.is_stated):
        stated = {meant.samples[place] for place, _ in run.worlds.within(run.usual)}
        value = meant if written is ... or stated == {written} else value
    return noted(value, site, name, Move.OPTION)
