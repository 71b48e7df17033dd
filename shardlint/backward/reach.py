"""Whether a given rank is shown to get to a place, past tests that may hide the rank."""

from __future__ import annotations

import re
from itertools import islice

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import callers, classes, guards, narrowing, slices
from shardlint.backward.models import naming
from shardlint.backward.refs import Frame, Guard, Ref
from shardlint.backward.values import Made, Seq
from shardlint.project.outline import MODULE

_OF_A_JOB = re.compile(r"(?i)rank|distributed|ddp|world_size|accelerat|deepspeed|spawn|torchrun")
_MOST_STARTERS = 40
_PICKS_THE_FIRST = re.compile(r"(?i)(?:gpu|device|proc|node)\w*\s*==\s*0")
_RANK_LIKE = re.compile(r"(?i)rank|main|master|primary|chief|locals|globals")


def runs_on(place: Ref, rank: int, test: Ref, depth: int = 2) -> bool:
    """`test` is the one that splits the ranks. A handler around the place counts against."""
    frame, tree = place.frame, place.frame.tree
    if place.path != test.path and _is_one_process(place):
        return False
    attempts = (node for node in tree.ancestors(place.node) if isinstance(node, cst.Try))
    if any(node.handlers and tree.within(place.node, node.body) for node in attempts):
        return False
    if not all(_lets_in(guard, rank, test) for guard in place.guards):
        return False
    rounds = (place.at(loop.iter) for loop in place.loops if isinstance(loop, cst.For))
    if any(_is_empty_on(items, rank) for items in rounds):
        return False
    if frame.scope.kind == "module":
        return True
    if frame.scope is test.frame.scope:
        return not is_only_called_elsewhere(frame, rank)
    if frame.scope.decorators - naming.PLAIN_DECORATORS or not depth:
        return not frame.scope.decorators
    entries = [frame] if frame.call else callers.of(frame).frames
    if not entries:  # a program's entry point, or a method whose callers may test the rank
        return depth < 2 and not classes.owner(frame)
    return any(entry.call and runs_on(entry.call.site, rank, test, depth - 1) for entry in entries)


def _is_empty_on(items: Ref, rank: int) -> bool:
    world = guards.World(rank=rank)
    values = [f.value for f in items.facts if guards.all_hold(f.guards, world) is not False]
    return bool(values) and all(isinstance(v, Seq) and v.closed and not v.items for v in values)


def is_only_called_elsewhere(frame: Frame, rank: int) -> bool:
    """Whether every known call of a function is behind a test that keeps this rank out."""
    entries = callers.of(frame).frames if frame.scope.kind == "function" else ()
    world = guards.World(rank=rank)
    sites = [entry.call.site for entry in entries if entry.call]
    return bool(sites) and all(guards.all_hold(site.guards, world) is False for site in sites)


def _is_one_process(place: Ref) -> bool:
    """Whether a script shares helpers with a distributed one, and starts no job itself."""
    index, path = place.session.index, place.path
    text = "\n".join(index.lines(path))
    if "__main__" not in text or _OF_A_JOB.search(text):
        return False
    starters = list(index.mentions_near(path, "init_process_group"))
    for unit in starters:  # with the functions that call one
        if unit.key == MODULE:
            continue
        entry = index.unit(unit)
        name = (
            entry.name
            if entry.parent == MODULE
            else index.unit(unit._replace(key=entry.parent)).name
        )
        if index.has_word(path, name) or len(starters) > _MOST_STARTERS:
            return False
        starters += [
            u for u in index.mentions_near(path, name) if u not in starters and u.key != MODULE
        ]
    return bool(starters)


def _lets_in(guard: Guard, rank: int, test: Ref) -> bool:
    """Whether a test is known to pass on the rank, or is shown to have nothing to do with ranks."""
    world = guards.World(rank=rank)
    if (outcome := guards.truth(guard.test, world)) is not None:
        return outcome == guard.holds
    parts = (Guard(guard.test.at(node), holds) for node, holds in narrowing.atoms(*guard.condition))
    open_parts = (part for part in parts if guards.truth(part.test, world) is not part.holds)
    return not any(
        _is_by_rank(part.test, test) or _may_be_by_rank(part, test) for part in open_parts
    )


def _is_by_rank(part: Ref, test: Ref) -> bool:
    scope, tree = part.frame.scope, part.frame.tree
    if _PICKS_THE_FIRST.search(syntax.code(part.node)):
        return True
    for source in slices.sources(part):
        setters = scope.bindings.get(syntax.dotted(source.node), ())
        if _RANK_LIKE.search(source.name) or any(
            tree.within(b.target, test.parent.node) for b in setters
        ):
            return True
    return False


def _may_be_by_rank(part: Guard, test: Ref) -> bool:
    """A flag that was passed in may well have been set for one rank; a count or an option not."""
    tested = narrowing.none_test(part.test.node)
    flag = part.test.at(tested[0]) if tested else part.test
    if not (name := syntax.dotted(flag.node)) or not (part.holds or tested):
        return False
    around = (test, *(guard.test for guard in test.guards))
    if any(name in map(syntax.dotted, syntax.walk(other.node)) for other in around):
        return False
    values = (value for source in islice(slices.sources(flag), 2) for value in source.values)
    return not any(isinstance(value, Made) and value.name in naming.NAMESPACES for value in values)
