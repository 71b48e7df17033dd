"""What shardlint says about itself: its version, its rules and their pages."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import metadata

from shardlint.cli.output.json import document
from shardlint.cli.output.streams import SEVERITY_STYLES, Line
from shardlint.engine.catalog import RuleInfo
from shardlint.settings.selection import matching


def version() -> str:
    return metadata.version("shardlint")


def pages(selector: str, rules: Sequence[RuleInfo]) -> list[Line]:
    lines: list[Line] = []
    for rule in matching(selector, rules):
        lines += [[], [(f"# {rule.code} {rule.name} ({_traits(rule)})", "bold")], []]
        lines += [[(text, "bold" * text.startswith("## "))] for text in rule.page.splitlines()]
    return lines[1:]


def table(rules: Sequence[RuleInfo], *, as_json: bool) -> list[Line]:
    if as_json:
        keys = ("code", "name", "severity", "default", "fixable", "summary")
        return document([{key: getattr(rule, key) for key in keys} for rule in rules])
    names = max(len(rule.name) for rule in rules)
    traits = max(len(_traits(rule)) for rule in rules)
    return [
        [
            (rule.code, SEVERITY_STYLES[rule.severity]),
            (f"  {rule.name:<{names}}  {_traits(rule):<{traits}}  {rule.summary}", ""),
        ]
        for rule in rules
    ]


def _traits(rule: RuleInfo) -> str:
    return rule.severity + ", fixable" * rule.fixable + ", off by default" * (not rule.default)
