"""Where code that no program reaches is run from: near what the rules look for.

Names only choose where to start. What a function does is then found by running it.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from shardlint.jobs.programs import Job, with_configs
from shardlint.project.index import Index, UnitId
from shardlint.project.outline import MODULE, OWN, Unit

_MOST_USERS = 30  # files that name a method or an attribute, beyond which it is too common a word


def near(index: Index, hops: Mapping[str, int]) -> set[UnitId]:
    """The units that mention a word, and those within the word's number of calls of them."""
    reach: dict[UnitId, int] = {}
    for word, count in hops.items():
        is_pattern = word.startswith("~")
        for name in filter(re.compile(word[1:]).fullmatch, index.namers) if is_pattern else [word]:
            for unit in index.namers.get(name, ()):
                reach[unit] = max(reach.get(unit, 0), count)
    for left in range(max(hops.values(), default=0), 0, -1):
        for unit in [unit for unit, count in reach.items() if count == left]:
            for user in _users(index, unit):
                reach[user] = max(reach.get(user, 0), left - 1)
    return set(reach)


def _users(index: Index, used: UnitId) -> Iterator[UnitId]:
    outline = index.outlines[used.path]
    unit = outline.units[used.key]
    for name, is_global in _offered(unit, outline.units.get(unit.parent), outline.assigned):
        namers = index.namers.get(name, ())
        paths = {namer.path for namer in namers} - {used.path}
        if paths:
            is_common = not is_global and len(paths) > _MOST_USERS
            paths = set() if is_common else paths & index.modules.users(used.path)
        yield from (namer for namer in namers if namer.path == used.path or namer.path in paths)


def _offered(unit: Unit, parent: Unit | None, assigned: Collection[str]) -> list[tuple[str, bool]]:
    """The names by which other code gets at what a unit does, and whether each is a global."""
    if unit.kind == "module":
        return [(name, True) for name in assigned]
    stored = [(word[1:], False) for word in unit.names.split() if word.startswith(OWN)]
    if unit.name.startswith("__") and parent and parent.kind == "class":
        return [(parent.name, True), *stored]
    return [(unit.name, unit.parent == MODULE), *stored]


def jobs(
    index: Index, units: Collection[UnitId], reached: Collection[tuple[str, int]]
) -> list[Job]:
    """One for each file. Callers come first, since what they run to its end needs no root."""
    by_file: dict[str, list[Unit]] = defaultdict(list)
    for path, key in units:
        unit = index.outlines[path].units[key]
        if (path, unit.row if unit.kind == "function" else 0) not in reached:
            by_file[path].append(unit)
    found = []
    for path, wanted in sorted(by_file.items()):
        functions = [unit for unit in wanted if unit.kind == "function"]
        called = {name for unit in functions for name in unit.names.split() if name != unit.name}
        order = sorted(functions, key=lambda unit: (unit.name in called, unit.row))
        found += with_configs(index, path, tuple(unit.row for unit in order))
    return found
