"""Running more code on a finished run, in a way that no other rule can tell."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from shardlint.analysis import limits
from shardlint.analysis.contexts import Context
from shardlint.analysis.events import Event
from shardlint.analysis.run import Run, Seen


class Trial(NamedTuple):
    """What the code did. It is not `finished` if it ran out of steps or skipped a call."""

    events: list[Event]
    seen: list[Seen]
    finished: bool


def attempt(run: Run, context: Context, work: Callable[[], object]) -> Trial:
    """Does some work on the path to a place, with the heap as the run left it."""
    events, seen, exhausted = len(run.events), len(run.seen), len(run.exhausted)
    skips, entered = run.skips, dict(run.entered)
    with run.allowance(limits.ROOT_STEPS, 2 * limits.ROOT_DEPTH, context.site), run.undone():
        run.context, run.alive = context, True
        work()
    finished = run.skips == skips and len(run.exhausted) == exhausted
    trial = Trial(run.events[events:], list(map(Seen._make, run.seen[seen:])), finished)
    del run.events[events:], run.seen[seen:]
    run.entered = entered
    return trial
