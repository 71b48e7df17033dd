"""Comparing the collectives that two ranks of one job reach."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from shardlint.analysis.conditions import Chance, Cond
from shardlint.analysis.contexts import Context, Way
from shardlint.analysis.refs import Session
from shardlint.analysis.run import Run
from shardlint.libraries.collectives import Collective

_PARTINGS = (Way.TEST, Way.CASE, Way.LEFT, Way.LOOP)


class Unmatched(NamedTuple):
    """A collective that some ranks make `when` others do not.

    They parted at `parting`, where the world `present` went on and the world `absent` did not.
    """

    when: Cond
    parting: Context
    present: int
    absent: int


def pairs(run: Run, worlds: int) -> Iterator[tuple[int, int]]:
    """The first rank of each topology that counts, with each of its others."""
    for mask in run.worlds.masks.values():
        if mask & (run.worlds.on_hosts | run.usual) & worlds:
            (first, _), *others = run.worlds.within(mask)
            yield from ((first, other) for other, _ in others)


def is_by_rank(cond: Cond) -> bool:
    """Whether the rank settles it for some, as opposed to choosing between two open tests."""
    worlds = cond.logic.worlds
    return worlds.splits(cond.worlds) or worlds.splits(cond.always)


def unmatched(session: Session) -> dict[Collective, Unmatched]:
    run = session.run
    found: dict[Collective, Unmatched] = {}
    uneven = [event for event in session.events(Collective) if _partings(event.context)]
    ranks = _Ranks(uneven)
    for first, other in pairs(run, run.allowed.worlds if uneven else 0):
        for event, present, absent, when in ranks.surplus(first, other):
            when &= run.logic.within(1 << present)
            if known := found.get(event):
                found[event] = known._replace(when=known.when | when)
            elif parting := _parting(event, present, absent):
                found[event] = Unmatched(when, parting, present, absent)
    return found


def _partings(context: Context) -> list[Context]:
    """Outermost first. A failed check is none, since it stops the job and hangs nothing."""
    return [link for link in context.links(*_PARTINGS) if link.cond.splits][::-1]


class _Ranks:
    """Most worlds look alike to a program, so what is worked out for one pair serves the rest."""

    def __init__(self, events: list[Collective]) -> None:
        self._events = events
        self._tests = {event: _tests(event) for event in events}
        self._known: dict[tuple[object, ...], Cond] = {}

    def _only(self, event: Collective, present: int, absent: int) -> Cond:
        """When one rank makes a collective and the other does not."""
        tests = self._tests[event]
        key = (event, *(tuple(mask >> world & 1 for mask in tests) for world in (present, absent)))
        if key not in self._known:
            goes_on = event.when.logic.true
            for link in _partings(event.context):
                goes_on &= link.cond.on(absent)
            self._known[key] = event.when.on(present) & (~goes_on).for_some(Chance.DIFFERS)
        return self._known[key]

    def surplus(self, one: int, other: int) -> Iterator[tuple[Collective, int, int, Cond]]:
        """The collectives that are left when each is paired with one of the other rank's."""
        ours = {e: when for e in self._events if (when := self._only(e, one, other))}
        theirs = {e: when for e in self._events if (when := self._only(e, other, one))}
        paired: set[Collective] = set()
        # "Main goes first" may open in one of a library's functions and close in another.
        for is_same_root in (True, False):
            for event, when in ours.items():
                for partner, also in theirs.items():
                    is_free = [e not in paired or repeats(e) for e in (event, partner)]
                    if partner is event or partner.name != event.name or not all(is_free):
                        continue
                    if (event.context.start is partner.context.start) != is_same_root:
                        continue
                    if event in theirs and partner in ours:  # each rank decides for itself
                        meet = is_same_root and not event.when & partner.when
                    else:
                        meet = (
                            not is_same_root
                            or repeats(event)
                            or repeats(partner)
                            or bool(when & also)
                        )
                    if meet:
                        paired |= {event, partner}
        yield from ((e, one, other, when) for e, when in ours.items() if e not in paired)
        yield from ((e, other, one, when) for e, when in theirs.items() if e not in paired)


def _tests(event: Collective) -> list[int]:
    """The sets of worlds that the way to an event tells apart."""
    pending = [link.cond for link in event.context.links() if link.cond.sampled]
    seen = set(pending)
    for cond in pending:
        fresh = (
            [c for c in (cond.low, cond.high) if c.sampled and c not in seen] if cond.chance else []
        )
        seen.update(fresh)
        pending += fresh
    return [cond.worlds for cond in pending if not cond.chance]


def repeats(event: Collective) -> bool:
    """Whether it stands in a loop that only its ranks go through, and so answers any number."""
    return event.context.looped > _partings(event.context)[0].time


def _parting(event: Collective, present: int, absent: int) -> Context | None:
    """The first test at which the one rank goes on and the other does not."""
    for link in _partings(event.context):
        missing = (~link.cond.on(absent)).for_some(Chance.DIFFERS)
        if event.when.on(present) & missing:
            return link
    return None


def doubt(session: Session, event: Collective, found: Unmatched) -> str:
    """Why the ranks may meet after all, if there is a reason."""
    parting, is_program = found.parting, session.run.is_program
    later = [link for link in event.context.links() if link.time > parting.time]
    if not _is_sure(session, event, found) or any(map(_needs_unseen_none, later)):
        return "a test that the run could not follow may skip the call"
    if parting.way is Way.LEFT and not (~parting.cond).for_some(Chance.FAULT):
        return "it needs an error that only some ranks meet"
    if parting.way is Way.LEFT and any(_is_the_others_exit(link, found) for link in later):
        return "the other ranks have an exit of their own"
    if not is_program and any(map(_is_endless, later)):
        return "these ranks serve in a loop, and a caller may give the orders"
    return ""


def _needs_unseen_none(link: Context) -> bool:
    match link.site.node:
        case ast.Compare(ops=[ast.Is()], comparators=[ast.Constant(value=None)]):
            return (
                link.way is Way.TEST
                and link.cond.chance is Chance.OPAQUE
                and not link.cond.low.always
            )
    return False


def _is_the_others_exit(link: Context, found: Unmatched) -> bool:
    """Whether the rank that went on has an exit of the same kind, which the other has not."""
    if link.way is not Way.LEFT or type(link.site.node) is not type(found.parting.site.node):
        return False
    leaving = (~link.cond).worlds
    return bool(leaving >> found.present & 1 and not leaving >> found.absent & 1)


def _is_endless(link: Context) -> bool:
    return isinstance(link.site.node, ast.While) and isinstance(link.site.node.test, ast.Constant)


def _is_sure(session: Session, event: Collective, found: Unmatched) -> bool:
    """Whether the rank comes to such a collective, whatever the run could not see in callees."""
    links = [link for link in event.context.links(Way.CALL) if link.time > found.parting.time]
    if not links:
        return True
    call, reached = links[-1], session.run.logic.false
    for other in session.events(Collective):
        if other.name == event.name and call in other.context.links(Way.CALL):
            reached |= other.context.since(call.time)
    missed = (call.when & ~reached).on(found.present).for_some(Chance.OPAQUE, Chance.FAULT)
    return bool(event.when.on(found.present) & ~missed)
