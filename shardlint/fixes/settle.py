"""Applying fixes in memory, round after round, until none is left."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from shardlint.findings import Edit, Finding
from shardlint.fixes.splice import RefusedError, edited
from shardlint.project.documents import Documents
from shardlint.project.source import Source

MAX_ROUNDS = 50


@dataclass(frozen=True)
class Attempt:
    """A finding whose fix was tried, with its file as it was then."""

    finding: Finding
    source: Source
    refusal: str = ""


@dataclass(frozen=True)
class Batch:
    """Files that fixes tie together, so that all of them are written or none."""

    names: frozenset[str]
    attempts: tuple[Attempt, ...]


@dataclass
class Settled:
    sources: dict[str, Source]
    findings: list[Finding]
    applied: list[Attempt] = field(default_factory=list)
    refused: list[Attempt] = field(default_factory=list)
    restless: set[str] = field(default_factory=set)
    """Files that were still changing in the last round allowed."""

    def batches(self) -> list[Batch]:
        batches: list[Batch] = []
        for attempt in self.applied:
            names = frozenset(edit.filename for edit in edits_of(attempt.finding))
            tied = [batch for batch in batches if batch.names & names]
            batches = [batch for batch in batches if not batch.names & names]
            earlier = (each for batch in tied for each in batch.attempts)
            batches.append(Batch(names.union(*(b.names for b in tied)), (*earlier, attempt)))
        return sorted(batches, key=lambda batch: min(batch.names))


def edits_of(finding: Finding) -> tuple[Edit, ...]:
    return finding.fix.edits if finding.fix else ()


def settle(
    sources: Mapping[str, Source],
    findings: list[Finding],
    lint: Callable[[Mapping[str, Source]], list[Finding]],
    wanted: Callable[[Finding], bool],
    documents: Documents | None = None,
) -> Settled:
    """A fix that clashes with an earlier one waits, and is worked out again on the new text.

    Those of the `documents` that a fix concerns join the sources.
    """
    state = Settled(dict(sources), findings)
    for _ in range(MAX_ROUNDS):
        due = list(filter(wanted, state.findings))
        names = {f.filename for f in due} | {edit.filename for f in due for edit in edits_of(f)}
        if documents:
            state.sources |= {name: documents.source(name) for name in names - {*state.sources}}
        # A check settles every finding that reaches it, also one whose repair is still waiting.
        repairs = [finding for finding in due if finding.fix and finding.fix.repairs]
        applied, state.refused, changed = _round(state.sources, repairs)
        if not changed and len(repairs) < len(due):
            applied, state.refused, changed = _round(state.sources, due)
        state.restless = set(changed)
        if not changed:
            break
        state.applied += applied
        state.sources.update(changed)
        state.findings = lint(state.sources)
    return state


def _round(
    sources: Mapping[str, Source], findings: Iterable[Finding]
) -> tuple[list[Attempt], list[Attempt], dict[str, Source]]:
    candidates = list(findings)
    refused: list[Attempt] = []
    chosen = _compatible(candidates, lambda _: True)
    try:
        changed = _apply(sources, chosen)
    except RefusedError:
        changed = {}
    if not changed:
        # Some fix is at fault, alone or in company. Finding it costs a parse for each.
        refusals = {finding: _refusal(sources, [finding]) for finding in candidates}
        refused = [Attempt(f, sources[f.filename], why) for f, why in refusals.items() if why]
        sound = [finding for finding in candidates if not refusals[finding]]
        chosen = _compatible(sound, lambda together: not _refusal(sources, together))
        changed = _apply(sources, chosen)
    return [Attempt(finding, sources[finding.filename]) for finding in chosen], refused, changed


def _compatible(
    findings: Sequence[Finding], accept: Callable[[list[Finding]], bool]
) -> list[Finding]:
    chosen: list[Finding] = []
    taken: dict[str, set[Edit]] = {}
    for finding in findings:
        edits = edits_of(finding)
        if any(_clash(edit, other) for edit in edits for other in taken.get(edit.filename, ())):
            continue
        if accept([*chosen, finding]):
            chosen.append(finding)
            for edit in edits:
                taken.setdefault(edit.filename, set()).add(edit)
    return chosen


def _clash(one: Edit, other: Edit) -> bool:
    """Edits that only touch clash too, since nothing says which goes first."""
    return (
        one != other and one.location <= other.end_location and other.location <= one.end_location
    )


def _apply(sources: Mapping[str, Source], findings: Iterable[Finding]) -> dict[str, Source]:
    by_file: dict[str, list[Edit]] = {}
    for finding in findings:
        for edit in edits_of(finding):
            by_file.setdefault(edit.filename, []).append(edit)
    results = {name: edited(sources[name], edits) for name, edits in by_file.items()}
    return {name: new for name, new in results.items() if new.data != sources[name].data}


def _refusal(sources: Mapping[str, Source], findings: Iterable[Finding]) -> str:
    try:
        return "" if _apply(sources, findings) else "it changes nothing"
    except RefusedError as error:
        return str(error)
