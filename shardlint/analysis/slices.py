"""What a value is computed from."""

from __future__ import annotations

from collections.abc import Iterator

from shardlint.analysis.contexts import Site
from shardlint.analysis.refs import Ref
from shardlint.analysis.values import Const, Made, Sampled, Trail, Value, ancestry


def sources(start: Ref) -> Iterator[Ref]:
    """`start`, and the places where its value and the parts of that were made, nearest first."""
    found = {start.site}
    yield start
    for value in (source for whole in start.values for source in ancestry(whole)):
        for site in _places(value):
            if site not in found:
                found.add(site)
                yield start.session.at(site)


def _places(value: Value) -> list[Site]:
    trail: Trail | None = getattr(value, "trail", None)
    at = value.call.site if isinstance(value, Made) else getattr(value, "at", None)
    passed = [step.site for step in reversed(trail.steps())] if trail else []
    literals = value.sites if isinstance(value, (Const, Sampled)) else ()
    return [*passed, *literals, *([at] if at else [])]
