"""SARIF 2.1.0, as GitHub code scanning reads it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from urllib.parse import quote

from shardlint.cli.output.json import document
from shardlint.cli.output.manual import version
from shardlint.cli.output.places import from_repository
from shardlint.cli.output.streams import Line
from shardlint.engine.catalog import RuleInfo
from shardlint.engine.report import Report
from shardlint.findings import Finding, Location, Related

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_LONGEST_DESCRIPTION = 1024
_TOP = Location(1, 1)


def render(report: Report) -> list[Line]:
    path_of = from_repository()
    rules = [_rule(rule) for rule in report.rules.values()]
    run: dict[str, object] = {
        "tool": {"driver": {"name": "shardlint", "version": version(), "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "results": [_result(finding, path_of) for finding in report.listed],
    }
    if report.exhausted:
        notes = [
            {"level": "warning", "message": _message(at), "locations": [_location(at, path_of)]}
            for at in report.exhausted
        ]
        run["invocations"] = [
            {"executionSuccessful": not report.failures, "toolExecutionNotifications": notes}
        ]
    return document({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})


def _rule(rule: RuleInfo) -> dict[str, object]:
    page = rule.page or rule.name
    prose = [part for part in re.split(r"\n\n|^#+ .*\n", page, flags=re.MULTILINE) if part.strip()]
    return {
        "id": rule.code,
        "name": rule.name,
        "shortDescription": {"text": rule.summary or rule.name},
        "fullDescription": {"text": " ".join(" ".join(prose[:2]).split())[:_LONGEST_DESCRIPTION]},
        "help": {"text": page, "markdown": page},
        "defaultConfiguration": {"level": rule.severity, "enabled": rule.default},
    }


def _result(finding: Finding, path_of: Callable[[str], str]) -> dict[str, object]:
    result: dict[str, object] = {
        "ruleId": finding.code,
        "level": "note" if finding.latent else finding.severity,
        "message": _message(finding),
        "locations": [_location(finding, path_of)],
    }
    if properties := {k: v for k, v in (("job", finding.job), ("latent", finding.latent)) if v}:
        result["properties"] = properties
    if trail := [{**_location(s, path_of), "message": _message(s)} for s in finding.related]:
        result["relatedLocations"] = [{"id": n, **step} for n, step in enumerate(trail, 1)]
        result["codeFlows"] = [{"threadFlows": [{"locations": [{"location": s} for s in trail]}]}]
    return result


def _message(spot: Finding | Related) -> dict[str, str]:
    cell = f"cell {spot.cell}, line {spot.location.row}: " if spot.cell else ""
    reason = f" [latent: {spot.latent}]" if isinstance(spot, Finding) and spot.latent else ""
    # In a SARIF message, `[text](target)` is a link and `{0}` a placeholder.
    text = re.sub(r"\[([^\[\]]*)\](?=\()", r"\\[\1\\]", spot.message + reason)
    return {"text": cell + text.replace("{", "{{").replace("}", "}}")}


def _location(spot: Finding | Related, path_of: Callable[[str], str]) -> dict[str, object]:
    # A cell's rows are not the notebook file's, so the message carries them.
    start, end = (_TOP, _TOP) if spot.cell else (spot.location, spot.end_location)
    return {
        "physicalLocation": {
            "artifactLocation": {"uri": quote(os.fsencode(path_of(spot.filename)))},
            "region": {
                "startLine": start.row,
                "startColumn": start.column,
                "endLine": end.row,
                "endColumn": end.column,
            },
        }
    }
