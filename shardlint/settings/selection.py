"""From codes, prefixes and names to the rules that run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from shardlint.errors import UsageError, nearest

if TYPE_CHECKING:
    from shardlint.engine.catalog import RuleInfo

UNREADABLE = "SHL001"


@dataclass(frozen=True)
class Selection:
    """What one settings file, or the command line, says. `origin` prefixes its errors."""

    origin: str = ""
    select: tuple[str, ...] | None = None
    extend_select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()


def names_rule(selector: str, code: str, name: str) -> bool:
    return selector.lower() in ("all", name) or code.startswith(selector.upper())


def matching(selector: str, rules: Sequence[RuleInfo], origin: str = "") -> list[RuleInfo]:
    found = [rule for rule in rules if selector and names_rule(selector, rule.code, rule.name)]
    if not found:
        hint = nearest(selector, (word for rule in rules for word in (rule.code, rule.name)))
        raise UsageError(
            f"{origin}unknown rule '{selector}'; the nearest is '{hint}' (see --list-rules)"
        )
    return found


def selected(layers: Iterable[Selection], rules: Sequence[RuleInfo]) -> frozenset[str]:
    """As in ruff: a later layer wins, then the more specific selector, then `ignore`."""
    codes = {rule.code for rule in rules if rule.default}
    for layer in layers:
        if layer.select is not None:
            # Selecting other rules must not make an unreadable file look clean.
            codes = {UNREADABLE}
        steps = [(selector, False) for selector in (*(layer.select or ()), *layer.extend_select)]
        steps += [(selector, True) for selector in layer.ignore]
        for selector, ignore in sorted(steps, key=lambda s: (_specificity(s[0], rules), s[1])):
            found = {rule.code for rule in matching(selector, rules, layer.origin)}
            codes = codes - found if ignore else codes | found
    return frozenset(codes)


def named(selectors: Iterable[str], rules: Sequence[RuleInfo]) -> frozenset[str]:
    """The rules that are given one by one, and not by a prefix or by `ALL`."""
    given = {selector.lower() for selector in selectors}
    return frozenset(rule.code for rule in rules if given & {rule.code.lower(), rule.name})


def _specificity(selector: str, rules: Sequence[RuleInfo]) -> int:
    if selector.upper() == "ALL":
        return 0
    return len(next((rule.code for rule in rules if rule.name == selector.lower()), selector))
