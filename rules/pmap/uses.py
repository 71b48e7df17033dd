"""The calls of a mapped function: those that the run met, and those that a rule tries out."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from shardlint.analysis import limits
from shardlint.analysis.contexts import Context
from shardlint.analysis.events import Event
from shardlint.analysis.refs import Session
from shardlint.analysis.run import Seen
from shardlint.analysis.values import Call, Made, Value
from shardlint.libraries.jax.transformations import Transformed

_TRIAL_DEPTH = 2 * limits.ROOT_DEPTH


class Trial(NamedTuple):
    events: list[Event]
    seen: list[Seen]


def _by_function(session: Session) -> dict[Made, list[Transformed]]:
    found = defaultdict(list)
    for event in session.events(Transformed):
        found[event.made].append(event)
    return found


def of(session: Session, made: Made) -> list[Transformed]:
    return session.once(_by_function).get(made, [])


def tried(session: Session, context: Context, callee: Value, call: Call) -> Trial:
    """Makes one more call, of which no other rule learns."""
    run = session.run
    events, seen, entered = len(run.events), len(run.seen), dict(run.entered)
    with run.allowance(limits.ROOT_STEPS, _TRIAL_DEPTH, call.site), run.undone():
        run.context, run.alive = context, True
        run.call(callee, call)
    trial = Trial(run.events[events:], list(map(Seen._make, run.seen[seen:])))
    del run.events[events:], run.seen[seen:]
    run.entered = entered
    return trial
