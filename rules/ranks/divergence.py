"""Comparing the collectives that two ranks of one job reach."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from shardlint.analysis.conditions import Chance, Cond
from shardlint.analysis.contexts import Context, Way
from shardlint.analysis.refs import Session
from shardlint.libraries.collectives import Collective

_PARTINGS = (Way.TEST, Way.CASE, Way.LEFT, Way.LOOP)


class Unmatched(NamedTuple):
    """A collective that some ranks make `when` others do not. They parted at `parting`."""

    when: Cond
    parting: Context
    is_sure: bool


def unmatched(session: Session) -> dict[Collective, Unmatched]:
    run = session.run
    found: dict[Collective, Unmatched] = {}
    uneven = [event for event in session.events(Collective) if _partings(event.context)]
    # Ranks are compared on the smallest jobs that tell them apart: on one host, then on several.
    for mask in run.worlds.masks.values() if uneven else ():
        (first, _), *others = run.worlds.within(mask)
        if mask & (run.worlds.on_hosts | run.usual):
            for other, _ in others:
                for event, present, absent, when in _surplus(uneven, first, other):
                    parting = _parting(event, present, absent)
                    if parting and (known := found.get(event)):
                        found[event] = known._replace(
                            when=known.when | when & run.logic.within(1 << present)
                        )
                    elif parting:
                        is_sure = _is_sure(session, event, parting, present)
                        found[event] = Unmatched(
                            when & run.logic.within(1 << present), parting, is_sure
                        )
    return found


def _partings(context: Context) -> list[Context]:
    """Outermost first. A failed check is none, since it stops the job and hangs nothing."""
    return [link for link in context.links(*_PARTINGS) if link.cond.splits][::-1]


def _only(event: Collective, present: int, absent: int) -> Cond:
    """When one rank makes a collective and the other does not."""
    missing = ~event.context.unchecked.on(absent)
    return event.when.on(present) & missing.for_some(Chance.DIFFERS)


def _surplus(
    events: list[Collective], one: int, other: int
) -> Iterator[tuple[Collective, int, int, Cond]]:
    """The collectives of either rank that are left when each is paired with one of the other's."""
    ours = {event: when for event in events if (when := _only(event, one, other))}
    theirs = {event: when for event in events if (when := _only(event, other, one))}
    paired: set[Collective] = set()
    # "Main goes first" may open in one of a library's functions and close in another.
    for is_same_root in (True, False):
        for event, when in ours.items():
            for partner, also in theirs.items():
                is_free = [e not in paired or _repeats(e) for e in (event, partner)]
                if partner is event or partner.name != event.name or not all(is_free):
                    continue
                if (event.context.start is partner.context.start) == is_same_root:
                    if not is_same_root or when & also or _repeats(event) or _repeats(partner):
                        paired |= {event, partner}
    yield from ((event, one, other, when) for event, when in ours.items() if event not in paired)
    yield from ((event, other, one, when) for event, when in theirs.items() if event not in paired)


def _repeats(event: Collective) -> bool:
    """Whether it stands in a loop that only its ranks go through, and so answers any number."""
    return event.context.looped > _partings(event.context)[0].time


def _parting(event: Collective, present: int, absent: int) -> Context | None:
    """The first test at which the one rank goes on and the other does not."""
    for link in _partings(event.context):
        missing = (~link.cond.on(absent)).for_some(Chance.DIFFERS)
        if event.when.on(present) & missing:
            return link
    return None


def _is_sure(session: Session, event: Collective, parting: Context, present: int) -> bool:
    """Whether the rank comes to such a collective, whatever the run could not see in callees."""
    logic = session.run.logic
    links = [link for link in event.context.links(Way.CALL) if link.time > parting.time]
    if not links:
        return True
    call, reached = links[-1], logic.false
    for other in session.events(Collective):
        if other.name == event.name and call in other.context.links(Way.CALL):
            reached |= other.context.since(call.time)
    missed = (call.when & ~reached).on(present).for_some(Chance.OPAQUE, Chance.FAULT)
    return bool(event.when.on(present) & ~missed)
