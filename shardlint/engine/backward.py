"""Runs rules on their origins, and turns what they report into findings."""

from __future__ import annotations

import gc
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from shardlint.analysis.concrete.trees import Forest
from shardlint.backward import evaluate, liveness, origins
from shardlint.backward.refs import OutOfBudget, Session
from shardlint.backward.rule import Report, Rule
from shardlint.engine import catalog
from shardlint.engine.backward_tasks import Job
from shardlint.engine.results import Result
from shardlint.findings import Finding, Related
from shardlint.project.index import Index, Query
from shardlint.settings.options import Options

_LINES_KEPT = 120_000  # of parsed code, which takes about 2.5 kB a line


class Runner:
    def __init__(self, index: Index, options: Options, *, keep_queries: bool) -> None:
        self._index = index
        self._options = options
        self._keep_queries = keep_queries
        self._rules: Any = catalog.load()
        self._forest = Forest(index)

    def __call__(self, jobs: Sequence[Job]) -> tuple[dict[str, Result], dict[Query, str]]:
        """With the digest of each new answer, which the parent would have to work out again."""
        results = {job.label: self._run(job) for job in jobs}
        asked = set().union(*(result.asked for result in results.values()))
        digests = {q: self._index.answer_digest(q) for q in asked if q not in self._index.digests}
        if self._forest.lines > _LINES_KEPT:
            self._forest = Forest(self._index)
            gc.collect()
        return results, digests

    def _run(self, job: Job) -> Result:
        self._index.asked = set()
        try:
            findings = list(self._findings(self._rules[job.code], job))
        except Exception as error:
            return Result(failure=f"{job.code} failed in {job.unit.key}: {error!r}")
        return Result(
            [(f, None) for f in findings],
            asked=list(self._index.asked) if self._keep_queries else [],
        )

    def _findings(self, rule: Rule, job: Job) -> Iterator[Finding]:
        if not rule.worth_parsing(self._index.code(job.unit), job.words):
            return
        tree = self._forest.tree(job.unit)
        mentions = deque(origins.mentions(tree, job.words))
        while mentions:
            # A search that was cut short leaves gaps in the memo, so the next origin starts anew.
            with (
                Session(self._forest, self._options, evaluate.facts_of) as session,
                suppress(OutOfBudget),
            ):
                while mentions:
                    scope, node = mentions.popleft()
                    session.refill()
                    for origin in origins.resolve(session.frame_of(scope).ref(node), rule.origins):
                        reports = filter(_can_happen, rule.check(origin))
                        yield from (_finding(rule, report) for report in reports)


def _can_happen(report: Report) -> bool:
    with report.at.session.aside():
        return not any(map(liveness.is_dead, (report.at, *(step.at for step in report.trail))))


def _finding(rule: Rule, report: Report) -> Finding:
    """The trail keeps one step a line: the first, except that the failure always stays."""
    steps: dict[tuple[str, int], Related] = {}
    for step in report.trail:
        related = Related(*step.at.span(), step.note)
        line = (related.filename, related.location.row)
        if step is report.trail[-1]:
            steps.pop(line, None)
        steps.setdefault(line, related)
    return Finding(
        *(rule.code, rule.name, rule.severity, report.message),
        *report.at.span(),
        tuple(steps.values()),
        report.fix,
        payload=report.payload,
    )
