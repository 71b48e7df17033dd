"""What the command does with its options: what it prints, where, and how it exits."""

from __future__ import annotations

import sys
from argparse import Namespace
from dataclasses import replace
from importlib import import_module

from shardlint.cli import arguments
from shardlint.cli.output import coverage, summary
from shardlint.cli.output.progress import progress_bar
from shardlint.cli.output.streams import Line, complain, is_terminal, plain, show, write
from shardlint.engine import catalog, pipeline
from shardlint.engine.report import Report
from shardlint.engine.request import Request
from shardlint.errors import UsageError

_FOR_PEOPLE = ("full", "concise")


def run(args: Namespace) -> int:
    if args.version or args.list_rules or args.explain is not None:
        _deliver(_reference(args), args)
        return 0
    request = arguments.request_of(args)
    with progress_bar(wanted=not args.quiet) as progress:
        report = pipeline.run(replace(request, progress=progress))
    for warning in report.warnings:
        complain("warning", warning)
    for name, why in report.failures:
        complain("error", f"{name}: internal error: {why}")
    if args.diff:
        failed = _diff(report, args)
    elif args.write_baseline:
        failed = _record(report, args)
    else:
        failed = _findings(report, request, args)
    return 2 if report.failures else int(failed and not args.exit_zero)


def _reference(args: Namespace) -> list[Line]:
    from shardlint.cli.output import manual

    if args.version:
        return [[(f"shardlint {manual.version()}", "")]]
    if args.explain is not None:
        return manual.pages(args.explain, catalog.rules())
    return manual.table(catalog.rules(), as_json=args.output_format == "json")


def _findings(report: Report, request: Request, args: Namespace) -> bool:
    if args.statistics:
        from shardlint.cli.output import statistics

        lines = statistics.render(report, as_json=args.output_format == "json")
    elif args.coverage and args.output_format == "json":
        lines = coverage.as_json(report)
    else:
        lines = import_module(f"shardlint.cli.output.{args.output_format}").render(report)
        lines += coverage.render(report) if args.coverage else []
    closing = [] if args.quiet else summary.of_findings(report, fixing=args.fix)
    if args.output_format in _FOR_PEOPLE and not args.output_file:
        lines, closing = lines + closing, []
    piped = request.overlay.content if request.overlay and args.fix else None
    if isinstance(piped, bytes):
        # Editors pipe a buffer through, so standard output is for the code alone.
        write(report.rewrites[0].after if report.rewrites else piped, sys.stdout)
    _deliver(lines, args, to_stderr=piped is not None)
    if args.fix or args.output_file:
        show(closing, sys.stderr)
    elif closing:  # a format for machines has no summary, and must not look complete either
        show(summary.of_exhausted(report), sys.stderr)
    return bool(report.findings or (args.exit_non_zero_on_fix and report.rewrites))


def _diff(report: Report, args: Namespace) -> bool:
    from shardlint.cli.output import diff

    for finding in report.findings:
        if finding.code == catalog.UNREADABLE.code:
            complain("warning", f"{finding.filename}: {finding.message}")
    patch = diff.patch(report.rewrites)
    if args.output_file:
        _save(args.output_file, patch)
    elif is_terminal(sys.stdout):
        show(diff.for_terminal(patch), sys.stdout)
    else:
        write(patch, sys.stdout)
    if not args.quiet:
        show(summary.of_diff(report), sys.stderr)
    return bool(patch)


def _record(report: Report, args: Namespace) -> bool:
    from shardlint.engine.baseline import write_baseline

    # After an internal error the list is incomplete, and must not replace a good one.
    if not report.failures:
        write_baseline(args.write_baseline, report)
        if not args.quiet:
            show(summary.of_baseline(report, args.write_baseline), sys.stderr)
    return False


def _deliver(lines: list[Line], args: Namespace, *, to_stderr: bool = False) -> None:
    if args.output_file:
        _save(args.output_file, plain(lines).encode())
    else:
        show(lines, sys.stderr if to_stderr else sys.stdout)


def _save(path: str, data: bytes) -> None:
    from shardlint.project.write import WriteError, overwrite

    try:
        overwrite(path, data)
    except WriteError as error:
        raise UsageError(f"{path}: cannot write the output: {error}") from None
