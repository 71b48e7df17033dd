"""TOML. Its parsers keep no places, so the text is read again with offsets in place of values."""

from __future__ import annotations

import re
import sys
from typing import Any

from shardlint.jobs.configs.trees import ConfigError, Places, Scalar, Tree

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_VALUE = re.compile(
    r"""(?<=[=\[,\s])(?:([-+]?[0-9][0-9_]*)|"([^"\\\n]*)"|'([^'\n]*)')(?=[ \t]*(?:[,\]}\#\n]|\Z))"""
)
_SKIPPED = r"""\#.*|"{3}(?s:.*?)"{3,5}|'{3}(?s:.*?)'{3,5}|"(?:[^"\\\n]|\\.)*"|'[^'\n]*'"""
_TOKEN = re.compile(f"{_VALUE.pattern}|{_SKIPPED}")


def parse(path: str, text: str) -> Tree:
    try:
        data = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(path, f"it is not valid TOML ({error})") from None
    ends: dict[int, int] = {}

    def offset(match: re.Match[str]) -> str:
        if not match.lastindex:
            return match[0]
        start, ends[start] = match.span(match.lastindex)
        return str(start)

    try:
        marked = tomllib.loads(_TOKEN.sub(offset, text))
    except ValueError:
        marked = None
    places = Places(path, text)

    def placed(value: Any, mark: Any) -> Tree:
        if isinstance(value, dict):
            marks = mark if isinstance(mark, dict) else {}
            return {key: placed(inner, marks.get(key)) for key, inner in value.items()}
        if isinstance(value, list):
            is_alike = isinstance(mark, list) and len(mark) == len(value)
            return list(map(placed, value, mark if is_alike else [None] * len(value)))
        at = places.span(mark, ends[mark]) if type(mark) is int and mark in ends else None
        is_plain = isinstance(value, (int, float, str))
        return Scalar(value if is_plain else ..., at or places.span(0, 0))

    return placed(data, marked)
