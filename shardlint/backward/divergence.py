"""The collectives that a test of the rank keeps some ranks from."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import claims, collectives, narrowing, partners, ranks
from shardlint.backward.collectives import Collective
from shardlint.backward.ranks import Presence
from shardlint.backward.refs import Guard, Ref, remembered


class Divergence(NamedTuple):
    """`place` is a call or an exit that only the ranks in `there` reach."""

    place: Ref
    there: Presence
    collective: Collective


def _is_inside(place: Ref, test: Ref) -> bool:
    return place.frame.tree.within(place.node, test.parent.node)


def _is_behind(place: Ref, test: Ref) -> bool:
    return any(guard.test is test for guard in place.guards)


def _exits(test: Ref) -> list[Ref]:
    leaves = map(test.at, test.frame.scope.exits)
    return [leave for leave in leaves if _is_inside(leave, test)]


def _governed(test: Ref) -> Iterator[Ref]:
    """The calls that depend on a test. After a `raise` none do: the job stops and does not hang."""
    has_exit = bool(_exits(test))
    for site in test.frame.calls:
        if (has_exit or _is_inside(site, test)) and not site.frame.tree.within(
            site.node, test.node
        ):
            yield site


@remembered(False)
def may_matter(test: Ref) -> bool:
    return any(map(collectives.may_wait, _governed(test)))


def _joined(site: Ref, there: Presence) -> tuple[Collective, ...]:
    """The collectives of a call, for the first rank that makes it."""
    rank = next((rank for rank, found in enumerate(there) if found is not False), None)
    return () if rank is None else collectives.reached(site, rank)


def guarded(test: Ref) -> Iterator[Divergence]:
    """Calls that only some ranks make."""
    for site in _governed(test):
        if not (collectives.may_wait(site) and _is_behind(site, test)):
            continue
        own = ranks.presence(guard for guard in site.guards if guard.test is test)
        for collective in _joined(site, own) if ranks.splits_ranks(own) else ():
            there = ranks.presence(site.guards)
            if ranks.splits_ranks(there) and partners.are_missing(site, test, collective, there):
                yield Divergence(site, there, collective)
                break


def skipped(test: Ref) -> Iterator[Divergence]:
    """Exits by which some ranks leave the others to a collective."""
    for leave in _exits(test):
        if _follows_an_error(leave, test) or _is_without_a_job(leave):
            continue
        there = ranks.presence(leave.guards) if _is_behind(leave, test) else ()
        if not ranks.splits_ranks(there) or _is_mutual(leave, test, there):
            continue
        staying = ranks.absent(there)[0]
        made_first = {c.name for site in _on_the_way_out(leave, test) for c in _joined(site, there)}
        awaited = (
            collective
            for site in _passed_over(leave, test)
            for collective in collectives.reached(site, staying)
            if collective.name not in made_first and _is_sure(site, collective, leave, staying)
        )
        if collective := next(awaited, None):
            yield Divergence(leave, there, collective)


def _follows_an_error(leave: Ref, test: Ref) -> bool:
    """Whether a handler tests the rank only to choose who says that the run has failed."""
    around = test.frame.tree.ancestors(test.node)
    return isinstance(leave.node, cst.Return) and any(type(n) is cst.ExceptHandler for n in around)


def _is_without_a_job(place: Ref) -> bool:
    parts = (part for guard in place.guards for part in narrowing.atoms(*guard.condition))
    unset = (syntax.last_name(node) for node, holds in parts if not holds and syntax.dotted(node))
    return any(name == "accelerator" or collectives.JOB_FLAG.fullmatch(name) for name in unset)


def _is_mutual(leave: Ref, test: Ref, there: Presence) -> bool:
    """Whether the other ranks leave in the same way, across the test or by a test of their own."""
    staying = ranks.absent(there)[0]
    for twin in map(test.at, test.frame.scope.exits):
        if twin is not leave and type(twin.node) is type(leave.node):
            is_same_loop = isinstance(leave.node, cst.Break) and twin.loops[:1] == leave.loops[:1]
            if _is_inside(twin, test) or (is_same_loop and _is_behind(twin, test)):
                theirs = ranks.presence(twin.guards)
                if theirs[staying] is not False and (False in theirs or _is_inside(twin, test)):
                    return True
    return False


def _on_the_way_out(leave: Ref, test: Ref) -> Iterator[Ref]:
    for site in leave.frame.calls:
        if _is_inside(site, test) and _is_behind(site, test) and {*site.guards} <= {*leave.guards}:
            yield site


def _passed_over(leave: Ref, test: Ref) -> Iterator[Ref]:
    """The calls that the ranks which stay go on to make, apart from those that `guarded` sees."""
    order, loops = leave.frame.tree.order, leave.loops
    for site in sorted(leave.frame.calls, key=lambda site: order(site.node) < order(leave.node)):
        is_later = order(site.node) > order(leave.node)
        if isinstance(leave.node, cst.Return):
            is_missed = is_later or any(loop in site.loops for loop in loops)
        else:
            is_in_loop = bool(loops) and loops[0] in site.loops
            is_missed = is_in_loop and (is_later or isinstance(leave.node, cst.Break))
        own = (guard for guard in site.guards if guard.test is test) if is_later else ()
        if is_missed and not ranks.splits_ranks(ranks.presence(own)):
            yield site


def _is_sure(site: Ref, collective: Collective, leave: Ref, rank: int) -> bool:
    """Whether the call is made whatever else is set. Each way of training has a backward pass."""
    if False in ranks.presence(site.guards):
        return False
    own = [guard for guard in site.guards if guard not in leave.guards]
    if _is_another_mode(own, leave):
        return False
    return collective.name == "backward" or all(collectives.passes(guard, rank) for guard in own)


def _is_another_mode(needed: list[Guard], leave: Ref) -> bool:
    """Whether an exit is taken only with a setting that is the other way round for a call."""
    taken = {claim for guard in leave.guards for claim in claims.of(guard)}
    common = (guard for guard in needed if not ranks.splits_ranks(ranks.presence([guard])))
    choices = (guard for guard in common if not _is_inside(leave, guard.test))
    return any((claim, not holds) in taken for g in choices for claim, holds in claims.of(g))
