"""What instrumented code calls. Each does nothing once the watch has ended."""

from __future__ import annotations

import sys
from typing import TypeVar

from shardlint.runtime.probes import active

_T = TypeVar("_T")


def reached(key: str, *values: object) -> None:
    if not active.compiling() and (watch := active.watch):
        active.shielded(watch.reached, key, values)


# These run at every step of a training loop, so they spell out what `shielded` does.
def passed(key: str) -> None:
    if not active.compiling() and (watch := active.watch):
        watch.job.way.passed(key)


def operand(key: str, slot: int, value: _T) -> _T:
    if not active.compiling() and (watch := active.watch):
        try:
            watch.operand(key, slot, value)
        except Exception as error:
            watch.fault(error)
    return value


def result(key: str, value: _T) -> _T:
    if not active.compiling() and (watch := active.watch):
        try:
            watch.result(key, value)
        except Exception as error:
            watch.fault(error)
    return value


def raised() -> None:
    if not active.compiling() and (watch := active.watch):
        active.shielded(watch.raised, sys.exc_info()[1])
