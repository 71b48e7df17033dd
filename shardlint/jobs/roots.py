"""Where code that no program reaches is run from: near what the rules look for.

Names only choose where to start. What a function does is then found by running it.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from shardlint.jobs.programs import Job, with_configs
from shardlint.project.index import Index, UnitId
from shardlint.project.mentions import FEEDS, MEMBER, RETURNS, TESTED
from shardlint.project.outline import MODULE, Unit


def near(index: Index, words: Iterable[str], hops: int, by_result: bool = False) -> set[UnitId]:
    """The units that mention a word, and those within some calls of them.

    With `by_result`, a call counts only if the function gives a value.
    """
    names = [
        name
        for word in words
        for name in (
            filter(re.compile(word[1:]).fullmatch, index.namers) if word[0] == "~" else [word]
        )
    ]
    latest = {
        (unit, name.lstrip(MEMBER + TESTED))
        for name in names
        for unit in index.namers.get(name, ())
    }
    found = set(latest)
    for _ in range(hops):
        latest = {
            user for unit, name in latest for user in _users(index, unit, name, by_result)
        } - found
        found |= latest
    return {unit for unit, _ in found}


def _users(index: Index, used: UnitId, word: str, by_result: bool) -> Iterator[tuple[UnitId, str]]:
    """The units that call one or read where it keeps what a word gave, each with that name."""
    units = index.outlines[used.path].units
    unit = units[used.key]
    names = [pair.partition(FEEDS)[0] for pair in unit.feeds.split() if pair.endswith(FEEDS + word)]
    is_called = not by_result or f" {RETURNS} " in unit.names
    cls = unit if unit.kind == "class" else units.get(unit.parent)
    if unit.kind == "module" or (unit.kind == "function" and unit.parent == MODULE):
        for name in names if unit.kind == "module" else [unit.name] * is_called:
            yield from ((user, name) for user in _naming(index, used.path, name))
    elif cls:
        # A root can follow a method only where it knows the class.
        with_class = _naming(index, used.path, cls.name)
        paths = {used.path, *(user.path for user in with_class)}
        if unit.name.startswith("__") and (is_called or names):
            yield from ((user, cls.name) for user in with_class)
        elif unit.kind == "function" and is_called:
            names.append(unit.name)
        for name in names:
            readers = index.namers.get(MEMBER + name, ())
            yield from ((user, name) for user in readers if user.path in paths)


def _naming(index: Index, path: str, name: str) -> list[UnitId]:
    """The units that mention a module's global, in it or where it can be imported."""
    own = [unit for unit in index.namers.get(name, ()) if unit.path == path]
    others = [unit for unit in index.namers.get(MEMBER + name, ()) if unit.path != path]
    seeing = {file for file, _ in index.exports(path, name)} if others else ()
    return own + [unit for unit in others if unit.path in seeing]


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
