"""Numbers in sentences."""

from __future__ import annotations

from collections.abc import Iterable


def listed(items: Iterable[object]) -> str:
    *others, last = [str(item) for item in items]
    return f"{', '.join(others)} and {last}" if others else last


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}{'es' if noun[-1] == 's' else 's'}"


def ranks_named(ranks: Iterable[int]) -> str:
    ordered = sorted(ranks)
    return f"{'rank' if len(ordered) == 1 else 'ranks'} {listed(ordered)}"
