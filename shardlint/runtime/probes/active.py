"""The watch that is running in this process, if any."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardlint.runtime.watch import Watch

watch: Watch | None = None
compiling: Callable[[], bool] = bool
"""Becomes `torch.compiler.is_compiling`, so that torch.compile traces past the watchers."""


def shielded(action: Callable[..., Any], *args: Any) -> Any:
    """Run a watcher's code. A fault in it goes to the report, never to the program."""
    if compiling() or watch is None:
        return None
    try:
        return action(*args)
    except Exception as error:
        watch.fault(error)
        return None
