"""GitHub Actions annotations."""

from __future__ import annotations

from shardlint.cli.output.escape import printable
from shardlint.cli.output.places import from_repository, place
from shardlint.cli.output.streams import Line
from shardlint.engine.report import Report
from shardlint.findings import Finding


def render(report: Report) -> list[Line]:
    path_of = from_repository()
    return [[(_annotation(f, path_of(f.filename)), "")] for f in report.listed]


def _annotation(finding: Finding, path: str) -> str:
    start, end = finding.location, finding.end_location
    properties: dict[str, object] = {"title": f"shardlint ({finding.code})", "file": path}
    # A cell's rows are not the notebook file's, and GitHub rejects columns over several lines.
    if finding.cell is None and start.row == end.row:
        properties.update(line=start.row, col=start.column, endLine=end.row, endColumn=end.column)
    elif finding.cell is None:
        properties.update(line=start.row, endLine=end.row)
    lines = [f"{place(finding)}: {finding.code} {finding.message}"]
    lines += [f"{n}. {place(step)}: {step.message}" for n, step in enumerate(finding.related, 1)]
    lines += [f"latent: {finding.latent}"] if finding.latent else []
    listed = ",".join(f"{key}={_property(str(value))}" for key, value in properties.items())
    message = "%0A".join(printable(line).replace("%", "%25") for line in lines)
    return f"::{'notice' if finding.latent else finding.severity} {listed}::{message}"


def _property(text: str) -> str:
    for character in "%\r\n:,":
        text = text.replace(character, f"%{ord(character):02X}")
    return printable(text)
