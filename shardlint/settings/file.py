"""Reading and checking one settings file."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from shardlint.errors import UsageError, nearest, reason
from shardlint.project.roots import relative
from shardlint.project.text import decode_document

SETTINGS_FILES = ("shardlint.toml", "pyproject.toml")


@dataclass(frozen=True)
class Config:
    """The keys that one file, or the command line, sets. Paths start from `folder`."""

    folder: str
    origin: str = ""
    """What its errors start with."""
    path: str = ""
    select: tuple[str, ...] | None = None
    extend_select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    exclude: tuple[str, ...] | None = None
    extend_exclude: tuple[str, ...] = ()
    per_file_ignores: tuple[tuple[str, tuple[str, ...]], ...] | None = None
    unsafe_fixes: bool | None = None
    src: tuple[str, ...] | None = None
    shard_attributes: tuple[str, ...] | None = None
    collectives: tuple[str, ...] | None = None
    device_counts: tuple[int, ...] | None = None
    hosts: tuple[int, ...] | None = None
    launches: tuple[str, ...] | None = None
    baseline: str | None = None


def config_in(folder: str) -> Config | None:
    """The settings that a folder holds itself; shardlint.toml wins over pyproject.toml."""
    for name in SETTINGS_FILES:
        path = os.path.join(folder, name)
        if os.path.isfile(path) and (config := read_config(path, folder)):
            return config
    return None


def read_config(path: str, folder: str) -> Config | None:
    """None for a pyproject.toml that has no [tool.shardlint]."""
    origin = f"{relative(os.path.abspath(path), os.getcwd())}: "
    try:
        with open(path, "rb") as file:
            text = decode_document(file.read())
    except OSError as error:
        raise UsageError(f"{origin}cannot read the settings: {reason(error)}") from None
    shared = os.path.basename(path) == "pyproject.toml"
    # Other tools' settings, which may be templates or broken on purpose, are not ours to judge.
    if shared and "shardlint" not in text:
        return None
    config = _of_document(_parse(text, origin), folder, origin, shared)
    return config and replace(config, path=os.path.abspath(path))


def _of_document(document: dict[str, Any], folder: str, origin: str, shared: bool) -> Config | None:
    match document:
        case {"tool": {"shardlint": dict(table)}} if shared or len(document) == 1:
            return config_of(table, folder, origin)
        case {"tool": {"shardlint": other}} if shared:
            raise UsageError(f"{origin}'tool.shardlint' must be a table, not {_spelled(other)}")
    return None if shared else config_of(document, folder, origin)


def inline_config(text: str) -> Config:
    """The `KEY = VALUE` form of --config."""
    return config_of(_parse(text, "--config: "), os.getcwd(), "--config: ")


def config_of(table: Mapping[str, object], folder: str, origin: str = "") -> Config:
    values: dict[str, Any] = {}
    for key, value in table.items():
        if key not in _KEYS:
            hint = nearest(key, _KEYS)
            raise UsageError(f"{origin}unknown key '{key}'; the nearest valid key is '{hint}'")
        convert, expected = _KEYS[key]
        converted = values[key.replace("-", "_")] = convert(value)
        if converted is None:
            raise UsageError(f"{origin}'{key}' must be {expected}, not {_spelled(value)}")
        if "\ufffd" in repr(value):
            raise UsageError(f"{origin}'{key}' is not valid UTF-8; save the file as UTF-8")
    return Config(folder, origin, **values)


def _parse(text: str, origin: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{origin}not valid TOML: {error}") from None


def _spelled(value: object) -> str:
    import json

    text = json.dumps(value, default=str, ensure_ascii=False, skipkeys=True)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _strings(value: object) -> tuple[str, ...] | None:
    if isinstance(value, list | tuple) and all(type(x) is str and "\0" not in x for x in value):
        return tuple(item.strip() for item in value)
    return None


def _names(value: object) -> tuple[str, ...] | None:
    names = _strings(value)
    return names if names is not None and all(map(str.isidentifier, names)) else None


def _calls(value: object) -> tuple[str, ...] | None:
    """Dotted names, or a dot and the name of a method."""
    names = _strings(value)
    parts = (part for name in names or () for part in name.removeprefix(".").split("."))
    is_dotted = all("." in name for name in names or ())
    return names if is_dotted and all(map(str.isidentifier, parts)) else None


def _counts(value: object) -> tuple[int, ...] | None:
    if isinstance(value, list | tuple) and all(type(x) is int and x > 0 for x in value):
        return tuple(sorted(set(value)))
    return None


def _hosts(value: object) -> tuple[int, ...] | None:
    return _counts([value] if type(value) is int else value)


def _path(value: object) -> str | None:
    return value.replace("\\", "/") if isinstance(value, str) and "\0" not in value else None


def _flag(value: object) -> bool | None:
    return value if isinstance(value, bool) else None


def _table(value: object) -> tuple[tuple[str, tuple[str, ...]], ...] | None:
    if not isinstance(value, dict):
        return None
    rows = [(key, codes) for key, item in value.items() if (codes := _strings(item)) is not None]
    return tuple(rows) if len(rows) == len(value) else None


_RULES = (_strings, 'a list of rule codes or names, such as ["SHL401"]')
_PATTERNS = (_strings, 'a list of file patterns, such as ["vendor"]')
_KEYS: dict[str, tuple[Callable[[object], object], str]] = {
    "select": _RULES,
    "extend-select": _RULES,
    "ignore": _RULES,
    "exclude": _PATTERNS,
    "extend-exclude": _PATTERNS,
    "per-file-ignores": (_table, 'a table of lists, such as { "tests/*" = ["SHL401"] }'),
    "unsafe-fixes": (_flag, "true or false"),
    "src": (_strings, 'a list of folders, such as ["lib"]'),
    "shard-attributes": (_names, 'a list of attribute names, such as ["_part"]'),
    "collectives": (_calls, 'a list of dotted names, such as ["mylib.sync", ".wait_for_all"]'),
    "device-counts": (_counts, "a list of positive whole numbers, such as [1, 8]"),
    "hosts": (_hosts, "a positive whole number or a list of them, such as [1, 4]"),
    "launches": (_strings, 'a list of commands, such as ["torchrun --nproc-per-node 8 train.py"]'),
    "baseline": (_path, 'the path of a file, such as "shardlint-baseline.json"'),
}
