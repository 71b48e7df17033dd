"""A progress bar on a terminal's standard error, for runs that turn out to be long."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from shardlint.cli.output.streams import is_terminal

if TYPE_CHECKING:
    import rich.progress

    from shardlint.engine.work import Progress

PATIENCE = 1.0  # seconds


@contextmanager
def progress_bar(*, wanted: bool) -> Iterator[Progress | None]:
    with ExitStack() as cleanup:
        yield _Bar(cleanup) if wanted and is_terminal(sys.stderr) else None


class _Bar:
    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._due = time.monotonic() + PATIENCE
        self._display: rich.progress.Progress | None = None

    def __call__(self, phase: str, done: int, total: int) -> None:
        if self._display is None:
            if time.monotonic() < self._due or done == total:
                return
            self._display = self._cleanup.enter_context(_display())
            self._display.add_task(phase)
        task = self._display.task_ids[0]
        self._display.reset(task, description=phase, completed=done, total=total)


def _display() -> rich.progress.Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn

    return Progress(
        "{task.description}",
        BarColumn(),
        TaskProgressColumn(),
        console=Console(stderr=True),
        # A refreshing thread would make it unsafe to fork the workers.
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
