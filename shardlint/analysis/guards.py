"""Whether a run can get somewhere."""

from __future__ import annotations

from shardlint.analysis.refs import Fact, Ref


def feasible(fact: Fact, *sites: Ref) -> bool:
    """Whether one run can give this fact and reach all of the sites."""
    when = fact.when
    for site in sites:
        # A place that was found from another has that one's context, which only says in what call.
        contexts = [] if site.event else [context for _, context in site.evaluations]
        contexts = contexts or ([site.context] if site.context else [])
        reached = when.logic.false if contexts else when.logic.true
        for context in contexts:
            reached |= context.when
        when &= reached
    return bool(when)
