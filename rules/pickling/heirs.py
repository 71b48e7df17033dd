"""The classes of the project that inherit from one."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import islice

from shardlint.analysis.run import Run
from shardlint.analysis.values import Class, possible
from shardlint.libraries import names
from shardlint.project.index import Index, UnitId

from .experiments import experiment

_MOST_WITH_SHARDS, _MOST_OTHERS = 24, 8
_SIGNS = (*names.SHARD_INDEXES, *names.SHARD_TOTALS, *names.RANK_VARIABLES, "get_rank")


def namers(index: Index, path: str, name: str) -> Iterator[tuple[UnitId, str]]:
    """The units that may name a module's global, each with what it is called there."""
    for local in dict.fromkeys((name, *(alias for _, alias in index.exports(path, name)))):
        yield from ((unit, local) for unit in index.mentions_above(path, local))


def _declared(index: Index, cls: Class) -> list[UnitId]:
    pending = [(cls.path, cls.node.name)]
    found: dict[UnitId, None] = {}
    for path, name in pending:
        for unit, local in namers(index, path, name):
            if unit not in found and local in index.unit(unit).bases:
                found[unit] = None
                pending.append((unit.path, index.unit(unit).name))
    return list(found)


def of(run: Run, cls: Class, *, has_shard: bool) -> Iterator[Class]:
    """A hierarchy may be huge, so the heirs whose files speak of shards go first."""
    words = [
        *(prefix + word for word in _SIGNS for prefix in ("", "_")),
        *run.settings.shard_attributes,
    ]
    declared = _declared(run.index, cls)
    likely = [unit for unit in declared if any(run.index.has_name(unit.path, w) for w in words)]
    others = islice((u for u in declared if u not in likely), _MOST_OTHERS if has_shard else 0)
    local = [value for value in run.definitions.values() if isinstance(value, Class)]
    loaded = (_load(run, cls, unit) for unit in (*likely[:_MOST_WITH_SHARDS], *others))
    inner = (each for each in local if each.parent and each.parent.function)
    for heir in dict.fromkeys((*loaded, *inner)):
        if heir and any(getattr(base, "node", None) is cls.node for base in heir.mro[1:]):
            yield heir


def _load(run: Run, base: Class, unit: UnitId) -> Class | None:
    declared = run.index.unit(unit)

    def defined() -> Class | None:
        nodes = (
            n for n in run.definitions if isinstance(n, ast.ClassDef) and n.lineno == declared.row
        )
        values = (option for node in nodes for option in possible(run.definitions[node]))
        return next((v for v in values if isinstance(v, Class) and v.path == unit.path), None)

    if not defined():
        with experiment(run, base):
            run.load(run.import_file(unit.path), declared.name)
    return defined()
