"""The way from where ranks part to the collective in which some of them wait."""

from __future__ import annotations

import ast

from shardlint.analysis.contexts import Context, Way
from shardlint.analysis.refs import Ref, Session, Step
from shardlint.libraries import collectives
from shardlint.libraries.collectives import Collective


def whom(event: Collective) -> str:
    return "all ranks" if event.group is None else "its whole group"


def since(origin: Ref, event: Collective, parting: Context) -> tuple[Ref, list[Step]]:
    """The first call after the parting, which a finding points at, and the steps from there."""
    session, steps = origin.session, []
    for link in reversed([*event.context.links(Way.CALL, Way.WITH)]):
        if link.time <= parting.time:
            continue
        if link.detail is session.run.lib(collectives.FRAMEWORK):
            steps.append(Step(session.at(link.site), "runs the hooks"))
        elif link.way is Way.CALL and not isinstance(link.site.node, ast.FunctionDef):
            steps.append(Step(session.at(link.site), f"calls `{link.detail.function.name}`"))
    waited_for = "every rank" if event.group is None else whom(event)
    steps.append(Step(origin, f"`{event.name}` waits for {waited_for}"))
    return steps[0].at, steps


def is_answered(session: Session, event: Collective, test: Context) -> bool:
    """Whether the ranks that do not pass a test make such a call too."""
    reached = test.parent.when if test.parent else test.when
    others = (other for other in session.events(Collective) if other.operation == event.operation)
    return any(other.when & reached and not other.when & test.cond for other in others)
