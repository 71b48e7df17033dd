"""Whether tests hold, and whether the guards of a fact can all hold at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import claims, flow, operators
from shardlint.backward.refs import Fact, Guard, Ref, remembered
from shardlint.backward.values import (
    Class,
    Const,
    Count,
    Function,
    Lib,
    Made,
    Map,
    Rank,
    Seq,
    Unknown,
    Value,
)


class World(NamedTuple):
    """What is assumed: one rank of the sample job, or a number of devices, and some callers."""

    rank: int | None = None
    devices: int | None = None
    picks: tuple[Any, ...] = ()


ANYWHERE = World()


@remembered(None)
def truth(test: Ref, world: World = ANYWHERE) -> bool | None:
    """None if it may go either way."""
    with test.session.aside():
        return _truth(test, world)


def _truth(test: Ref, world: World) -> bool | None:
    node = test.node
    if type(node) is cst.UnaryOperation and type(node.operator) is cst.Not and not test.via:
        inner = truth(test.at(node.expression), world)
        return None if inner is None else not inner
    if type(node) is cst.BooleanOperation and not test.via:
        decisive = type(node.operator) is cst.Or
        if (left := truth(test.at(node.left), world)) is decisive:
            return decisive
        right = truth(test.at(node.right), world)
        return right if right is decisive or left is not None else None
    context = Fact(Unknown(), picks=world.picks)
    facts = [fact for fact in test.facts if context.agrees(fact)]
    if len({_truth_of(fact.value, world) for fact in facts}) > 1:
        facts = [fact for fact in facts if all_hold(fact.guards, world) is not False]
    if world.rank is not None:  # the others stand in for it when there is no job
        facts = [fact for fact in facts if isinstance(fact.value, (Rank, Count))] or facts
    outcomes = {
        None if f.loose and type(f.value) is Const else _truth_of(f.value, world) for f in facts
    }
    return outcomes.pop() if len(outcomes) == 1 else None


def _truth_of(value: Value, world: World) -> bool | None:
    sample: Any = None
    if isinstance(value, Const):
        return bool(value.value)
    if isinstance(value, (Rank, Count)) and world.rank is not None:
        sample = operators.on_rank(value, world.rank)
    elif isinstance(value, Count) and world.devices:
        sample = value.samples[value.source.session.counts.index(world.devices)]
    elif isinstance(value, (Seq, Map)) and value.closed:
        parts = (
            value.items if isinstance(value, Seq) else [k for k, _ in value.entries if k is not ...]
        )
        sample = True if parts else None
    elif isinstance(value, (Function, Class, Lib, Made)):
        sample = None if isinstance(value, (Lib, Made)) else True
    return None if sample is None else bool(sample)


def all_hold(guards: Iterable[Guard], world: World = ANYWHERE) -> bool | None:
    outcome: bool | None = True
    for test, holds in guards:
        if (found := truth(test, world)) is None:
            outcome = None
        elif found != holds:
            return False
    return outcome


def context(site: Ref) -> tuple[Guard, ...]:
    """The guards of a place, and of the calls that its frame was entered by."""
    call = site.frame.call
    return site.guards + (context(call.site) if call else ())


def feasible(
    fact: Fact,
    *sites: Ref,
    world: World = ANYWHERE,
    apart_from: Callable[[Ref], bool] | None = None,
) -> bool:
    """Whether a run can give this fact and reach all of the sites, some tests left aside."""
    if sites and _is_expected_to_raise(sites[0]):
        return False
    guards = (*fact.guards, *(guard for site in sites for guard in context(site)))
    guards = tuple(guard for guard in guards if not (apart_from and apart_from(guard.test)))
    if claims.contradict(guards, fact):
        return False
    return all_hold(guards, world._replace(picks=fact.picks)) is not False


def _is_expected_to_raise(site: Ref) -> bool:
    """Inside `pytest.raises` or `assertRaises`, the failure is the point."""
    contexts = (n for n in site.frame.tree.ancestors(site.node) if isinstance(n, cst.With))
    if any("aises" in syntax.last_name(node.items[0].item) for node in contexts):
        return True
    return site.frame.call is not None and _is_expected_to_raise(site.frame.call.site)


def is_caught(site: Ref, *errors: str) -> bool:
    """Whether a handler around a place names one of these errors, and carries on."""
    tree, scope = site.frame.tree, site.frame.scope
    attempts = (n for n in tree.ancestors(site.node) if isinstance(n, cst.Try))
    handlers = (h for n in attempts if tree.within(site.node, n.body) for h in n.handlers)
    return any(
        not syntax.names_in(h.type).isdisjoint(errors) if h.type else "Exception" in errors
        for h in handlers
        if flow.passes(scope, h.body) or any(tree.within(leave, h) for leave in scope.exits)
    )
