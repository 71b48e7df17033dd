"""Which values an edit has to be right for: those that the run saw, or those of any caller."""

from __future__ import annotations

from shardlint.analysis.events import Skipped
from shardlint.analysis.refs import Ref
from shardlint.analysis.values import MISSING, Function, Value, possible
from shardlint.fixes import other_users


def is_importable(place: Ref) -> bool:
    index = place.session.index
    return other_users.is_importable(index, index.unit_at(place.path, place.span()[1].row))


def has_known_callers(place: Ref) -> bool:
    """Whether the run has seen every call that gets to a place."""
    session = place.session
    skipped = (event.function for event in session.events(Skipped))
    is_cut = any(isinstance(each, Function) and each.site.path == place.path for each in skipped)
    is_whole = session.run.is_program and not session.run.exhausted and not is_cut
    return is_whole and not is_importable(place)


def seen_values(place: Ref) -> list[Value]:
    """What the run saw at a place, in all its calls."""
    seen = place.session.seen.get(place.site.node, ()) if place.site else ()
    return [option for each in seen for option in possible(each.value) if option is not MISSING]


def every_value(place: Ref) -> list[Value]:
    """What an edit of a place has to be right for."""
    return seen_values(place) if has_known_callers(place) else place.for_any_caller.values
