"""JSON. The standard library gives the values, which stand in the text in the same order."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from shardlint.jobs.configs import limits
from shardlint.jobs.configs.trees import ConfigError, Places, Scalar, Tree
from shardlint.project.documents import Span

_SCALAR = re.compile(r'"((?:[^"\\]|\\.)*)"|([^\s,:\[\]{}"]+)')


def parse(path: str, text: str) -> Tree:
    try:
        data = json.loads(text, object_pairs_hook=tuple)
    except json.JSONDecodeError as error:
        problem = f"it is not valid JSON at line {error.lineno} ({error.msg})"
        raise ConfigError(path, problem) from None
    except (ValueError, RecursionError):
        raise ConfigError(path, "it holds a number or a nesting that is too large") from None
    found = list(_SCALAR.finditer(text))
    if len(found) > limits.VALUES:
        raise ConfigError(path, f"it has more than {limits.VALUES:,} values")
    places = Places(path, text)
    return _placed(data, (places.span(*match.span(match.lastindex or 0)) for match in found))


def _placed(data: Any, spans: Iterator[Span]) -> Tree:
    if isinstance(data, list):
        return [_placed(item, spans) for item in data]
    if not isinstance(data, tuple):
        return Scalar(data, next(spans))
    table = {}
    for key, value in data:
        next(spans)
        table[key] = _placed(value, spans)
    return table
