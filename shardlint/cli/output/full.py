"""Each finding with its source line, its trail from cause to failure, and its remedy."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator

from shardlint.cli.output.concise import headline
from shardlint.cli.output.escape import printable
from shardlint.cli.output.places import place
from shardlint.cli.output.streams import SEVERITY_STYLES, Line
from shardlint.engine.report import Fixable, Report
from shardlint.findings import Finding, Related

_MARGIN = 100  # characters shown of a span, and on either side of it
_FRAME = "blue"
_REMEDY = re.compile(r"^#+ Remedy\s+(.+?)(?:\n\s*\n|\n```|\Z)", re.MULTILINE | re.DOTALL)


def render(report: Report) -> list[Line]:
    return [line for finding in report.listed for line in _finding(finding, report)]


def _finding(finding: Finding, report: Report) -> Iterator[Line]:
    spots: list[Finding | Related] = [finding, *finding.related]
    gutter = max(len(str(spot.location.row)) for spot in spots) + 2
    margin = " " * (gutter + 1)
    yield headline(finding, report)
    yield from _excerpt(finding, report, gutter, SEVERITY_STYLES[finding.severity])
    for number, step in enumerate(finding.related, 1):
        yield [
            (f"{margin}{number}. ", _FRAME),
            (f"{printable(place(step))}: ", "bold"),
            (printable(step.message), ""),
        ]
        if place(step) != place(finding):
            yield from _excerpt(step, report, gutter, "cyan")
    if finding.job:
        yield [(f"{margin}job: ", "bold cyan"), (printable(finding.job), "")]
    label, advice = _advice(finding, report)
    if advice:
        yield [(f"{margin}{label}: ", "bold cyan"), (printable(advice), "")]
    yield []


def _advice(finding: Finding, report: Report) -> tuple[str, str]:
    if not (fix := finding.fix):
        remedy = _REMEDY.search(report.rules[finding.code].page)
        return "help", " ".join(remedy[1].split()) if remedy else ""
    where = ""
    if report.fixable[finding] is Fixable.OUTSIDE_PATHS:
        where = f" (in {', '.join(sorted({edit.filename for edit in fix.edits}))})"
    return "fix" if fix.applicability == "safe" else "unsafe fix", fix.message + where


def _excerpt(spot: Finding | Related, report: Report, gutter: int, style: str) -> Iterator[Line]:
    start, end = spot.location, spot.end_location
    text = report.line(spot.filename, start.row, spot.cell).rstrip()
    if not text:
        return
    first = start.column - 1
    last = min(end.column - 1 if end.row == start.row else len(text), first + _MARGIN)
    before = "..." * (first > _MARGIN) + text[max(0, first - _MARGIN) : first]
    marked = before + text[first:last]
    whole = marked + text[last : last + _MARGIN] + "..." * (len(text) > last + _MARGIN)
    indent = _width(_shown(before))
    carets = "^" * max(1, _width(_shown(marked)) - indent)
    yield [(f"{start.row:>{gutter}} | ", _FRAME), (_shown(whole), "")]
    yield [(f"{'':>{gutter}} | ", _FRAME), (" " * indent, ""), (carets, style)]


def _shown(text: str) -> str:
    return printable(text.replace("\t", "    "))


def _width(text: str) -> int:
    """Terminal cells: accents that combine take none, and East Asian characters two."""
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
    )
