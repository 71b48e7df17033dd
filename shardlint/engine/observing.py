"""Reads off a finished run how far it came, and what kept it from coming further."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import fields
from itertools import islice

from shardlint.analysis import limits, origins
from shardlint.analysis.contexts import Site, Way
from shardlint.analysis.events import Called, Limit, Raised, Skipped, Unfollowed
from shardlint.analysis.refs import Session
from shardlint.analysis.values import (
    Arg,
    Array,
    Bound,
    Class,
    Const,
    Either,
    Function,
    Instance,
    Sampled,
    Seq,
    Unknown,
    possible,
)
from shardlint.engine.coverage import Covered, Gap, Spot, Subject, merged
from shardlint.libraries.training import Stepped
from shardlint.rule import Rule

_GAPS_OF_A_KIND = 3
_CALLS_SEARCHED = 300  # from the end of a run, for where it lost the thread
_LIMITS = {
    Limit.QUOTA: f"the job's quota of {limits.PROGRAM_QUOTA // limits.FAR_PRICE:,} statements for"
    " code that is far from any split or collective is used up",
    Limit.DEPTH: f"calls are followed {limits.PROGRAM_DEPTH} deep",
    Limit.RECURSION: f"recursion is followed {limits.RECURSIONS} deep",
    Limit.REPEATS: "earlier calls of the same function were followed, and were costly",
    Limit.CASES: f"the callee is a choice that is nested more than {limits.NESTED_CASES} deep",
}


def covered(session: Session, name: str, subjects: Iterable[Subject]) -> Covered:
    run = session.run
    if not run.is_program:
        return Covered(subjects=merged(subjects))
    worlds = run.usual | run.worlds.on_hosts if run.spans_hosts else run.usual
    worlds = worlds & run.allowed.worlds or run.allowed.worlds
    steps = session.events(Stepped)
    gaps = [Gap(spot(session, at), "steps", "the run used up its steps") for at in run.exhausted]
    gaps += [*_skipped(session), *([] if steps else _lost(session))]
    read = {query[1] for query in session.index.asked if query[0] == "document"}
    return Covered(
        name,
        [topology for topology, ranks in run.worlds.masks.items() if ranks & worlds],
        spot(session, steps[0].site) if steps else None,
        merged(subjects),
        list(dict.fromkeys(gaps)),
        sorted(path for path in read if session.index.document(path) is not None),
        sorted({spot(session, site)[:3] for site in _sizes(session)} if run.launch.at else ()),
    )


def subjects(rule: Rule, session: Session) -> Iterator[Subject]:
    resolved: set[Site | None] = {None}
    for origin in origins.found(session, rule.origins) if rule.subject else ():
        if origin.site not in resolved and (doubt := rule.unresolved(origin)) is not None:
            path, start, _ = origin.span()
            yield Subject(Spot(path, start.row, start.column), rule.subject, doubt)
            resolved.add(None if doubt else origin.site)


def spot(session: Session, site: Site) -> Spot:
    path, start, _ = session.at(site).span()
    return Spot(path, start.row, start.column)


def _skipped(session: Session) -> Iterator[Gap]:
    """For each limit, the first call that it kept the run from."""
    calls: dict[Limit, dict[Site, None]] = {}
    for event in session.events(Skipped):
        calls.setdefault(event.limit, {})[event.site] = None
    for choice in session.events(Unfollowed):
        calls.setdefault(Limit.CASES, {})[choice.site] = None
    for limit, (first, *others) in calls.items():
        what = f"this call and {len(others)} more were" if others else "this call was"
        yield Gap(spot(session, first), "skipped", f"{what} not followed: {_LIMITS[limit]}")


def _lost(session: Session) -> Iterator[Gap]:
    """Why a run may have met no training step. The causes that came last are the likeliest."""
    for raised in session.events(Raised)[-1:]:
        is_sure = raised.context.branch is session.run.origin or not any(
            link.cond.depth or link.cond.sampled
            for link in raised.context.links(Way.TEST, Way.CASE)
        )
        is_last = raised in session.run.events[-_GAPS_OF_A_KIND:]
        if (
            is_sure
            and is_last
            and raised.error != "SystemExit"
            and not raised.context.handles(raised.error)
        ):
            yield Gap(spot(session, raised.site), "stop", f"the run ends at this {raised.error}")
    calls = reversed(session.events(Called)[-_CALLS_SEARCHED:])
    gaps = {gap.at: gap for event in calls if (gap := _unseen(session, event))}
    yield from islice(gaps.values(), _GAPS_OF_A_KIND)


def _unseen(session: Session, event: Called) -> Gap | None:
    """A call that may have led to more of the project's code."""
    call, site = event.call, event.site
    owner, _, name = call.name.rpartition(".")
    if not site.is_python or not isinstance(site.node, ast.Call):
        return None
    callee = session.at(Site(site.path, site.node.func)).text
    if not owner and isinstance(call.receiver, Unknown):
        is_handed = any(isinstance(value, (Instance, Function)) for value in call.values)
        is_defined = name[:2] != "__" and session.index.definitions_near(site.path, name)
        if is_defined or (is_handed and name == "__call__"):
            source = call.receiver.at and spot(session, call.receiver.at)
            since = (
                f", since its value at line {source.row} is not"
                if source and source.path == site.path
                else ""
            )
            return Gap(spot(session, site), "unknown-call", f"`{callee}` is not known{since}")
    elif "." in owner + "." * bool(owner) and call.name not in session.run.table.functions:
        given = (option for value in call.values for option in possible(value))
        if any(isinstance(option, (Function, Bound, Class)) for option in given):
            why = (
                f"`{callee}` is given the project's code, and shardlint does not know that library"
            )
            return Gap(spot(session, site), "library", why)
    return None


def _sizes(session: Session) -> Iterator[Site]:
    """The places outside Python whose numbers came to an event about the topology."""
    for event in session.run.events:
        if not isinstance(event, (Called, Skipped)):
            held = [getattr(event, each.name) for each in fields(event) if each.name != "context"]
            yield from (site for site in _literals(held, 6) if not site.is_python)


def _literals(held: object, depth: int) -> Iterator[Site]:
    inner: Iterable[object] = ()
    match held:
        case Const(sites=sites) | Sampled(sites=sites):
            yield from sites
        case Site():
            pass
        case Arg(value=value):
            inner = (value,)
        case Either():
            inner = possible(held)
        case Array(dims=dims):
            inner = dims
        case Seq(items=items):
            inner = items.placed
        case tuple() | list():
            inner = held
    for each in inner if depth else ():
        yield from _literals(each, depth - 1)
