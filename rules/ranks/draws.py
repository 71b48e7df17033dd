"""Collectives behind a random draw that differs between the ranks."""

from __future__ import annotations

import ast
from itertools import islice

from shardlint.analysis.contexts import Context, Way
from shardlint.analysis.refs import Ref, Session, Step
from shardlint.analysis.values import Value, ancestry
from shardlint.libraries import randomness
from shardlint.libraries.collectives import Collective
from shardlint.rule import Report

from ..across_ranks import making, variation
from . import routes

_NEAREST = 4  # sources of a tested number, as in `torch.rand(1).item()`


def left_to_chance(origin: Ref, event: Collective) -> Report | None:
    """As in `if random.random() < 0.1`, where the generator is seeded by rank or not at all."""
    session = origin.session
    if event.group or event.is_deferred:
        return None
    for link in event.context.links(Way.TEST, Way.LEFT):
        found = session.once(_cause, link) if link.cond.depth else None
        if found and not routes.is_answered(session, event, link):
            at, steps = routes.since(origin, event, link)
            parting = Step(session.at(link.site), "the ranks part here")
            message = (
                f"each rank decides for itself whether to reach `{event.name}`, which waits for"
                " all ranks; broadcast the decision"
            )
            when = event.when & session.run.where(lambda world: world.devices > 1)
            trail = [*found.steps(session), parting, *steps]
            return Report(at, message, trail, when=when, needs=found.needs)
    return None


def _cause(session: Session, link: Context) -> variation.Cause | None:
    for test in making.tested(session, link.cond):
        is_compared = test.at and isinstance(test.at.node, ast.Compare) and not test.name
        for operand in test.sources if is_compared else (test,):
            causes = variation.causes(session, operand) if _is_drawn(session, operand) else []
            if sure := next((cause for cause in causes if cause.is_sure), None):
                return sure
    return None


def _is_drawn(session: Session, operand: Value) -> bool:
    makers = (making.maker(session, source) for source in islice(ancestry(operand), _NEAREST))
    return any(made and randomness.is_draw(made.call) for made in makers)
