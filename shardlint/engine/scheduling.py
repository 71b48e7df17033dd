"""From the text of a project to its findings: outlines, then origins, each cached."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

from shardlint.engine import catalog, workers
from shardlint.engine.cache import Cache, dump_finding, dump_outline, load_finding, load_outline
from shardlint.engine.tasks import Job, Result
from shardlint.findings import Finding, Location
from shardlint.project.index import Index, Query
from shardlint.project.outline import Outline, digest, outline
from shardlint.settings.options import Options

Progress = Callable[[str, int, int], None]

_CHARACTERS_PER_BATCH = 400_000
_JOBS_PER_BATCH = 120


@dataclass
class Outcome:
    """`failures` pairs a file with an internal error that cost some of its findings."""

    findings: list[Finding] = field(default_factory=list)
    failures: list[tuple[str, str]] = field(default_factory=list)


def search(
    sources: Mapping[str, str],
    codes: Collection[str],
    options: Options,
    *,
    jobs: int = 1,
    cache_dir: Path | None = None,
    progress: Progress | None = None,
) -> Outcome:
    """`sources` maps each POSIX path in the project to its text, with `\\n` line ends."""
    cache = Cache(cache_dir, catalog.version())
    report = progress or (lambda phase, done, total: None)
    digests = {path: digest(sources[path]) for path in sorted(sources)}
    settings, tree = digest(repr((sorted(codes), options))), digest(repr(digests))
    last = cache.load(f"findings-{settings}")
    if last and last["tree"] == tree:
        return Outcome([load_finding(stored) for stored in last["findings"]])

    with workers.collector_paused():
        outlines = _outlines(sources, digests, cache, jobs, report)
        index = Index(sources, outlines, options.src)
        todo = sorted(
            Job(unit, rule.code, words)
            for rule in catalog.rules(cache_dir)
            if rule.code in codes
            for unit, words in index.starting_points(frozenset(rule.words.split()))
        )
        results = _results(index, todo, options, cache, f"origins-{settings}", jobs, report)

    found = [finding for job in todo for finding in results[job.label].findings]
    outcome = Outcome(
        _merged([*_syntax_errors(outlines), *found]),
        sorted({(job.unit.path, why) for job in todo if (why := results[job.label].failure)}),
    )
    if not outcome.failures:
        findings = [dump_finding(finding) for finding in outcome.findings]
        cache.store(f"findings-{settings}", {"tree": tree, "findings": findings})
    return outcome


def _syntax_errors(outlines: Mapping[str, Outline]) -> Iterable[Finding]:
    rule = catalog.UNREADABLE
    for path, entry in outlines.items():
        if problem := entry.problem:
            at = Location(problem.row, problem.column)
            yield Finding(rule.code, rule.name, rule.severity, problem.message, path, at, at)


def _merged(findings: list[Finding]) -> list[Finding]:
    """One finding per rule and place, though several origins may lead there."""
    first: dict[tuple[str, Location, str], Finding] = {}
    for finding in sorted(findings, key=lambda f: not f.fix or f.fix.applicability != "safe"):
        first.setdefault((finding.filename, finding.location, finding.code), finding)
    return [first[place] for place in sorted(first)]


def _outline_batch(texts: Sequence[tuple[str, str]]) -> dict[str, list[Any]]:
    return {key: dump_outline(outline(text)) for key, text in texts}


def _outlines(
    sources: Mapping[str, str],
    digests: Mapping[str, str],
    cache: Cache,
    jobs: int,
    report: Progress,
) -> dict[str, Outline]:
    stored = cache.load("outlines") or {}
    missing = {key: sources[path] for path, key in digests.items() if key not in stored}
    batches: list[list[tuple[str, str]]] = []
    room = 0
    for key, text in missing.items():
        if room <= 0:
            batches.append([])
            room = _CHARACTERS_PER_BATCH
        batches[-1].append((key, text))
        room -= len(text)
    for done, batch in enumerate(workers.run(_outline_batch, batches, jobs), 1):
        stored.update(batch)
        report("Reading", done, len(batches))
    if missing:
        cache.store("outlines", {key: stored[key] for key in digests.values()})
    return {path: load_outline(stored[key]) for path, key in digests.items()}


def _results(
    index: Index,
    todo: list[Job],
    options: Options,
    cache: Cache,
    name: str,
    jobs: int,
    report: Progress,
) -> dict[str, Result]:
    results = _still_valid(index, cache.load(name))
    if not (pending := [job for job in todo if job.label not in results]):
        return results
    from shardlint.engine.checking import Runner  # imports LibCST

    batches: list[list[Job]] = [[]]
    for _, in_file in groupby(pending, lambda job: job.unit.path):
        if len(batches[-1]) >= _JOBS_PER_BATCH:
            batches.append([])
        batches[-1] += in_file
    runner = Runner(index, options, keep_queries=bool(cache))
    for done, (batch, digests) in enumerate(workers.run(runner, batches, jobs), 1):
        results.update(batch)
        index.digests.update(digests)
        report("Analysing", done, len(batches))
    if cache:
        cache.store(name, _dump_results(index, {job.label: results[job.label] for job in todo}))
    return results


def _still_valid(index: Index, stored: Any) -> dict[str, Result]:
    if not stored:
        return {}
    queries = [tuple(query) for query in stored["queries"]]
    answers = zip(queries, stored["answers"], strict=True)
    stale = {i for i, (query, answer) in enumerate(answers) if index.answer_digest(query) != answer}
    return {
        label: Result(list(map(load_finding, findings)), [queries[i] for i in asked])
        for label, (findings, asked) in stored["results"].items()
        if stale.isdisjoint(asked)
    }


def _dump_results(index: Index, results: Mapping[str, Result]) -> dict[str, Any]:
    numbers: dict[Query, int] = {}
    dumped = {
        label: [
            [dump_finding(finding) for finding in result.findings],
            [numbers.setdefault(query, len(numbers)) for query in result.asked],
        ]
        for label, result in results.items()
        if not result.failure
    }
    answers = [index.answer_digest(query) for query in numbers]
    return {"queries": list(numbers), "answers": answers, "results": dumped}
