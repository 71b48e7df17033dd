"""Numbers in a sentence."""

from __future__ import annotations


def some(count: int, noun: str, plural: str = "") -> str:
    return f"{count} {noun if count == 1 else plural or noun + 's'}"
