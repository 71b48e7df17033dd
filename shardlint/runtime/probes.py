"""What instrumented code calls. Each does nothing once the watch has ended."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, TypeVar

from shardlint.runtime import active

if TYPE_CHECKING:
    from shardlint.runtime.watch import Watch

_T = TypeVar("_T")


def reached(key: str, *values: object) -> None:
    if watch := _watch():
        active.shielded(watch.reached, key, values)


def operand(key: str, slot: int, value: _T) -> _T:
    if watch := _watch():
        active.shielded(watch.operand, key, slot, value)
    return value


def result(key: str, value: _T) -> _T:
    if watch := _watch():
        active.shielded(watch.result, key, value)
    return value


def raised() -> None:
    if watch := _watch():
        active.shielded(watch.raised, sys.exc_info()[1])


def _watch() -> Watch | None:
    return None if active.compiling() else active.watch
