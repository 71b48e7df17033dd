"""What star imports do to a module's names: they bring some in, and carry its own to others."""

from __future__ import annotations

from collections.abc import Iterator

from shardlint.project.index import Index
from shardlint.project.outline import Import


def meaning(entry: Import) -> str:
    """The dotted name of what an import binds."""
    module = entry.module if entry.local else entry.module.partition(".")[0]
    return "." * entry.level + module + ("." + entry.member if entry.member else "")


def own_meanings(index: Index, path: str, name: str) -> set[str]:
    """What a module itself binds a name to; "?" for anything but an import."""
    found = index.global_name(path, name)
    imported = {meaning(entry) for entry in found.imports}
    return imported | {"?"} if found.assigned or found.definitions else imported


def starred_meanings(index: Index, path: str, name: str) -> set[str]:
    """What its star imports may bind the name to; "*" for a module outside the project."""
    return set(_starred(index, path, name, {path}))


def _starred(index: Index, path: str, name: str, seen: set[str]) -> Iterator[str]:
    for entry in index.star_imports(path, name):
        stem = index.find_module(path, entry.module, entry.level)
        if not (file := stem and index.module_file(stem)):
            yield "*"
        elif file not in seen:
            seen.add(file)
            yield from own_meanings(index, file, name)
            yield from ["?"] * index.module_exists(f"{stem}/{name}")
            yield from _starred(index, file, name, seen)


def would_leak(index: Index, path: str, name: str, bound_to: str = "") -> bool:
    """Whether a new global would replace another value in a file that star-imports this one."""
    users = (user for user, _ in index.exports(path, name) if user != path)
    return not name.startswith("_") and any(
        index.has_word(user, name)
        and index.has_star_import(user)
        and own_meanings(index, user, name) != {bound_to}
        for user in users
    )
