"""One line for each finding."""

from __future__ import annotations

from shardlint.cli.output.escape import at_line_start, printable
from shardlint.cli.output.places import place
from shardlint.cli.output.streams import SEVERITY_STYLES, Line
from shardlint.engine.report import Fixable, Report
from shardlint.findings import Finding


def render(report: Report) -> list[Line]:
    return [headline(finding, report) for finding in report.listed]


def headline(finding: Finding, report: Report) -> Line:
    severity = "latent" if finding.latent else finding.severity
    return [
        (at_line_start(f"{place(finding)}: "), "bold"),
        (finding.code, SEVERITY_STYLES[severity]),
        ("" if severity == "error" else f" {severity}:", SEVERITY_STYLES[severity]),
        (" [*]" if report.fixable[finding] is Fixable.YES else "", "cyan"),
        (f" {printable(finding.message)}", ""),
        (f" [{printable(finding.latent)}]" if finding.latent else "", "dim"),
    ]
