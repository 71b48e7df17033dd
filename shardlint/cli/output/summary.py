"""The closing lines of a run."""

from __future__ import annotations

from shardlint.cli.output.escape import at_line_start, printable
from shardlint.cli.output.places import place
from shardlint.cli.output.streams import Line
from shardlint.cli.output.wording import some
from shardlint.engine.report import Fixable, Report

_STARTS_NAMED = 3


def of_findings(report: Report, *, fixing: bool) -> list[Line]:
    # Each fix is listed with its message, since some only explain a failure and say so there.
    lines: list[Line] = [
        [("Fixed ", "green"), (printable(f"{place(f)}: {f.code} {f.fix.message}"), "")]
        for f in report.fixed
        if f.fix
    ]
    fixed, left = len(report.fixed), len(report.findings)
    if fixed:
        total = f"Found {some(fixed + left, 'problem')} ({fixed} fixed, {left} remaining)."
    elif left:
        total = f"Found {some(left, 'problem')}."
    elif report.failures:
        total = "The check is incomplete."
    else:
        total = "Found no problem in what was run." if report.exhausted else "All checks passed!"
    if report.baselined:
        total += f" The baseline hides {some(report.baselined, 'problem')}."
    lines.append([(total, "bold")])
    if not fixing and (ready := report.count(Fixable.YES)):
        lines.append([("[*]", "cyan"), (f" {ready} fixable with --fix.", "")])
    return (
        lines
        + _withheld(report)
        + _latent(report)
        + [[(_covered(report), "")]]
        + of_exhausted(report)
    )


def _covered(report: Report) -> str:
    coverage = report.coverage
    kinds = [each.kind for each in coverage.subjects if not each.doubt]
    jobs = some(len(coverage.jobs) + sum(coverage.roots.values()), "job")
    splits, collectives = (some(kinds.count(kind), kind) for kind in ("split", "collective"))
    lost = {gap for job in coverage.jobs for gap in job.covered.gaps if gap.kind == "config"}
    unresolved = len(coverage.subjects) - len(kinds) + len(coverage.gaps) + len(lost)
    hint = "" if report.lists_coverage or not unresolved else " (listed by --coverage)"
    return f"Checked {jobs}, {splits} and {collectives}; {unresolved} not resolved{hint}."


def _latent(report: Report) -> list[Line]:
    hint = "" if report.lists_latent else " (listed by --latent)"
    return [[(f"{some(len(report.latent), 'latent finding')}{hint}.", "")]] * bool(report.latent)


def of_exhausted(report: Report) -> list[Line]:
    if not (starts := report.exhausted):
        return []
    named = starts if report.lists_latent else starts[:_STARTS_NAMED]
    whose = "its" if len(starts) == 1 else "their"
    head = f"{some(len(starts), 'run')} used up {whose} steps, so findings may be missing, from:"
    lines: list[Line] = [
        [(head, "yellow")],
        *([(f"  {at_line_start(place(s))}", "")] for s in named),
    ]
    if more := len(starts) - len(named):
        lines.append([(f"  and {more} more; --latent lists all", "")])
    return lines


def of_diff(report: Report) -> list[Line]:
    total = f"Would fix {some(len(report.fixed), 'problem')}"
    notes = _withheld(report) + of_exhausted(report)
    return [[(f"{total} in {some(len(report.rewrites), 'file')}.", "bold")], *notes]


def of_baseline(report: Report, path: str) -> list[Line]:
    total = f"Recorded {some(len(report.findings), 'problem')} in {printable(path)}."
    return [[(total, "")], *of_exhausted(report)]


def _withheld(report: Report) -> list[Line]:
    notes = (
        (report.count(Fixable.IF_UNSAFE), "more fixable with --fix --unsafe-fixes"),
        (report.count(Fixable.OUTSIDE_PATHS), "with a fix that edits a file outside these paths"),
    )
    return [[(f"{count} {note}.", "")] for count, note in notes if count]
