"""The findings as a JSON list."""

from __future__ import annotations

import json

from shardlint.cli.output.streams import Line
from shardlint.engine.report import Report
from shardlint.findings import Finding, Location, Related


def render(report: Report) -> list[Line]:
    return document([entry(finding) for finding in report.listed])


def document(content: object) -> list[Line]:
    # `##[` starts a workflow command anywhere in a line, and can only stand inside a string.
    return [[(json.dumps(content, indent=2).replace("##[", "##\\u005b"), "")]]


def entry(finding: Finding) -> dict[str, object]:
    fix = finding.fix
    return {
        "code": finding.code,
        "name": finding.name,
        "severity": finding.severity,
        "message": finding.message,
        **_place(finding),
        "end_location": _location(finding.end_location),
        "related": [{**_place(step), "message": step.message} for step in finding.related],
        "fix": fix and {"applicability": fix.applicability, "message": fix.message},
        "job": finding.job,
        **({"latent": finding.latent} if finding.latent else {}),
    }


def _place(spot: Finding | Related) -> dict[str, object]:
    cell = {"cell": spot.cell} if spot.cell else {}
    return {"filename": spot.filename, **cell, "location": _location(spot.location)}


def _location(location: Location) -> dict[str, int]:
    return {"row": location.row, "column": location.column}
