"""Which numbers of a job come to be split over devices. Launches that agree in those are alike."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import fields

from shardlint.analysis import origins
from shardlint.analysis.contexts import Site
from shardlint.analysis.events import Compared, Divided, Event
from shardlint.analysis.refs import Session
from shardlint.analysis.values import (
    Array,
    Call,
    Const,
    Either,
    Number,
    Sampled,
    Seq,
    Unknown,
    Value,
    possible,
)
from shardlint.engine import catalog
from shardlint.libraries.grids import Arranged

_DEEPEST = 6  # in an event, as in a leaf of an argument, and then its first axis


def known_sizes(session: Session) -> list[Const | Sampled]:
    return [value for value in session.once(_sizes) if isinstance(value, (Const, Sampled))]


def given_sizes(session: Session) -> set[Site]:
    """Where they are written, if that is outside Python."""
    return {site for value in known_sizes(session) for site in value.sites if not site.is_python}


def takes_sizes(session: Session) -> bool:
    """Whether one is open, so that a launch could give it."""
    divided = (size for event in session.events(Divided) for size in possible(event.left))
    return any(type(size) is Unknown for size in divided) or any(
        isinstance(value, Number) for value in session.once(_sizes)
    )


def _sizes(session: Session) -> list[Value]:
    """Every installed rule has a say, so that selecting some changes the jobs of none."""
    wanted = [each for r in catalog.load().values() if r.subject == "split" for each in r.origins]
    events = (
        origin.event
        for origin in origins.found(session, [*dict.fromkeys(wanted), Compared, Arranged])
    )
    return [value for event in events for value in _numbers(event, _DEEPEST)]


def _numbers(held: object, depth: int) -> Iterator[Value]:
    inner: Iterable[object] = ()
    match held:
        case Const() | Sampled() | Number():
            yield held
        case Event():
            inner = (getattr(held, each.name, None) for each in fields(held))
        case Call(values=values) | Array(dims=values):
            inner = values
        case Either():
            inner = possible(held)
        case Seq(items=items):
            inner = items.placed
        case tuple() | list():
            inner = held
    for each in inner if depth else ():
        yield from _numbers(each, depth - 1)
