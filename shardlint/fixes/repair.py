"""Fixing a project: settling in memory, then writing what can be written."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from shardlint.findings import Finding
from shardlint.fixes.settle import MAX_ROUNDS, Attempt, Batch, Settled, settle
from shardlint.project.source import Source
from shardlint.project.survey import Project
from shardlint.project.write import Change, WriteError, write_together


@dataclass
class Repair:
    """`sources` and `findings` are as they stand afterwards. `problems` are by file."""

    sources: dict[str, Source]
    findings: list[Finding]
    applied: list[Attempt] = field(default_factory=list)
    problems: list[tuple[str, str]] = field(default_factory=list)


def repair(
    project: Project,
    findings: list[Finding],
    lint: Callable[[Mapping[str, Source]], list[Finding]],
    wanted: Callable[[Finding], bool],
    *,
    write: bool,
) -> Repair:
    settled = settle(project.sources, findings, lint, wanted, project.documents)
    done = Repair(dict(project.sources), settled.findings)
    for attempt in settled.refused:
        finding = attempt.finding
        cell, at = attempt.source.place(finding.location)
        where = f"cell {cell}, line {at.row}" if cell else f"line {at.row}"
        problem = f"the fix for {finding.code} at {where} was not applied: {attempt.refusal}"
        done.problems.append((finding.filename, problem))
    for batch in settled.batches():
        if failure := _commit(project, settled, batch, write):
            name, cause = failure
            done.problems.append((name, f"not fixed: {cause}"))
        else:
            done.sources.update({name: settled.sources[name] for name in batch.names})
            done.applied += batch.attempts
    if len(done.applied) < len(settled.applied):
        done.findings = lint(done.sources)
    return done


def _commit(
    project: Project, settled: Settled, batch: Batch, write: bool
) -> tuple[str, str] | None:
    """The file at fault and the cause, if the batch has to be dropped."""
    if restless := batch.names & settled.restless:
        return min(restless), f"its fixes did not settle in {MAX_ROUNDS} rounds"
    names = {project.path(name): name for name in sorted(batch.names)}
    changes = [
        Change(path, project.original(name).data, settled.sources[name].data)
        for path, name in names.items()
    ]
    try:
        if write:
            write_together(changes)
    except WriteError as error:
        return names[error.path], str(error)
    return None
