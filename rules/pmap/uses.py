"""The calls of a mapped function: those that the run met, and those that a rule tries out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from shardlint.analysis import trials
from shardlint.analysis.contexts import Context
from shardlint.analysis.events import Event
from shardlint.analysis.refs import Session
from shardlint.analysis.values import Call, Made, Value
from shardlint.libraries.jax.transformations import Transformed, Wrapped


class Use(NamedTuple):
    """One call, with all that happened inside."""

    call: Transformed
    events: Sequence[Event]


def _by_function(session: Session) -> dict[Made, list[Use]]:
    found, events = defaultdict(list), session.run.events
    for start, event in enumerate(events, 1):
        if isinstance(event, Transformed):
            found[event.made].append(Use(event, events[start : start + event.events]))
    return found


def of(session: Session, made: Made) -> list[Transformed]:
    return [use.call for use in session.once(_by_function).get(made, [])]


def met(session: Session, made: Made) -> list[Use]:
    """The first call at each place."""
    first = {use.call.site: use for use in reversed(session.once(_by_function).get(made, []))}
    return list(reversed(first.values()))


def tried(session: Session, context: Context, callee: Value, call: Call) -> trials.Trial:
    """Makes one more call, of which no other rule learns."""
    return trials.attempt(session.run, context, lambda: session.run.call(callee, call))


def made_up(session: Session, wrapped: Wrapped, call: Call) -> list[Use]:
    """A call right where the function is wrapped, unless the run cannot make it."""
    events = tried(session, wrapped.context, wrapped.made, call).events
    return [Use(use, events[1:]) for use in events[:1] if isinstance(use, Transformed)]


def by_anyone(session: Session, wrapped: Wrapped) -> list[Use]:
    """The call that a user of the function would make. Rules share it through `session.once`."""
    return made_up(session, wrapped, Call(wrapped.made.call.site, outside=True))
