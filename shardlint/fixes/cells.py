"""Replacing cells' source in a notebook's JSON, leaving every other character in place."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping

from shardlint.project.text import lines_of

_GAP = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


def with_sources(document: str, sources: Mapping[int, str]) -> str:
    """`document` is a valid notebook, and `sources` is keyed by cell number."""
    cells = list(_items(document, _member(document, _skip(document, 0), "cells").start))
    for number in sorted(sources, reverse=True):
        old = _member(document, cells[number - 1].start, "source")
        new = _spelled_like(document[old], sources[number])
        document = document[: old.start] + new + document[old.stop :]
    return document


def _spelled_like(old: str, source: str) -> str:
    escaped = old.isascii() and "\\u" in old
    items = list(_items(old, 0)) if old.startswith("[") else []
    if not items:
        return json.dumps(source, ensure_ascii=escaped)
    # Writers differ in what they escape, so a line that stays keeps its spelling.
    spellings = {json.loads(old[item]): old[item] for item in items}
    opening, closing = old[: items[0].start], old[items[-1].stop :]
    comma = old[items[0].stop : items[1].start] if len(items) > 1 else f",{opening[1:]}"
    lines = (spellings.get(x) or json.dumps(x, ensure_ascii=escaped) for x in lines_of(source))
    return opening + comma.join(lines) + closing


def _member(document: str, start: int, key: str) -> slice:
    items = list(_items(document, start))
    keys: list[str] = [json.loads(document[item]) for item in items[::2]]
    return dict(zip(keys, items[1::2], strict=True))[key]


def _items(document: str, start: int) -> Iterator[slice]:
    """The spans in the array or object that opens at `start`; keys and values alternate."""
    position = _skip(document, start + 1)
    while document[position] not in "]}":
        _, stop = _DECODER.raw_decode(document, position)
        yield slice(position, stop)
        position = _skip(document, stop)


def _skip(document: str, position: int) -> int:
    gap = _GAP.match(document, position)
    return gap.end() if gap else position
