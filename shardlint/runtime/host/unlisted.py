"""Gives a violation that has no finding the form of one, under the project's own settings."""

from __future__ import annotations

import json
import tokenize
from pathlib import Path
from typing import Any

from shardlint.cli.output.json import render
from shardlint.cli.output.streams import plain
from shardlint.engine import catalog
from shardlint.engine.pipeline import CACHE_FOLDER
from shardlint.engine.report import Report
from shardlint.engine.suppression import suppressions
from shardlint.findings import Finding, Location
from shardlint.runtime.records.plan import Place, Plan
from shardlint.settings.resolution import Resolver


class Unlisted:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        cache = Path(plan.root, CACHE_FOLDER)
        rules = catalog.rules(cache if cache.is_dir() else None)
        self._rules = {rule.code: rule for rule in rules}
        self._resolver = Resolver((), rules, search=True)

    def entry(self, code: str, place: Place, message: str) -> dict[str, Any] | None:
        """None where the rule is turned off, or silenced by a comment."""
        path = self._plan.path_of(place.filename)
        if self._resolver.excludes(path) or not self._resolver.of(path).reports(code, path):
            return None
        text = _text(path)
        line = "".join(text.split("\n")[place.row - 1 : place.row]).rstrip()
        start = Location(place.row, len(line) - len(line.lstrip()) + 1)
        end = Location(place.row, len(line) + 1)
        rule = self._rules[code]
        finding = Finding(code, rule.name, rule.severity, message, place.filename, start, end)
        if any(comment.covers(finding) for comment in suppressions(text)):
            return None
        entries: list[dict[str, Any]] = json.loads(plain(render(Report(self._rules, [finding]))))
        return entries[0]


def _text(path: str) -> str:
    try:
        with tokenize.open(path) as file:
            return file.read()
    except (OSError, SyntaxError, ValueError):
        return ""  # the parts may be merged on a machine that lacks the code
