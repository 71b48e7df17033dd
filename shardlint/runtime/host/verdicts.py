"""Merges the parts of all processes into the report."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from shardlint.errors import UsageError
from shardlint.runtime.host import environment
from shardlint.runtime.records import journal, observation
from shardlint.runtime.records.journal import Record, Stamp
from shardlint.runtime.records.observation import Observation
from shardlint.runtime.records.plan import Place, Plan, Target, in_notebook
from shardlint.runtime.watch import FAULT
from shardlint.runtime.watchers import WATCHERS

PLAN_SUFFIX = ".plan"
EXPECTED = "expected"
"""The kind of record that says: this test expected a failure from `since` until now."""
VERDICTS = ("confirmed", "runtime-only", "not-reproduced", "not-reached", "not-watched")

_BY_OUTCOME = {"violated": "confirmed", "held": "not-reproduced", "undecided": "not-reached"}
_WATCHED = frozenset(code for watcher in WATCHERS for code in watcher.codes)
_EVIDENCE_KEPT = 20
Entry = dict[str, Any]


def merge(parts: str, own: Plan | None = None) -> tuple[Entry, list[str]]:
    """The report, and the faults that kept the shim from seeing something."""
    plan = _joint_plan(parts, own)
    records = journal.read(parts)
    windows = [record for record in records if record.kind == EXPECTED]
    about: dict[str | None, list[Observation]] = {}
    for seen in _concluded(records, plan):
        about.setdefault(seen.target, []).append(seen)
    entries = [_judged(finding, about, windows) for finding in plan.findings]
    # A latent finding is no claim about this project, so it needs no verdict unless the run met it.
    entries = [entry for entry in entries if entry["evidence"] or not entry.get("latent")]
    entries += _unlisted(about.get(None, []), plan, windows)
    faults = sorted({record.data["error"] for record in records if record.kind == FAULT})
    return {"environment": environment.describe(plan, records), "findings": entries}, faults


def fails(entry: Entry) -> bool:
    """Whether a finding was seen to go wrong where no test expected it."""
    violated = entry["verdict"] in VERDICTS[:2]
    return violated and not all(item["expected"] for item in entry["evidence"])


def _joint_plan(parts: str, own: Plan | None) -> Plan:
    paths = sorted(glob.glob(os.path.join(glob.escape(parts), f"*{PLAN_SUFFIX}")))
    try:
        plans = [Plan.load(path) for path in paths]
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"{parts}: cannot read a part: {error}") from None
    if not plans:
        raise UsageError(f"{parts}: no run has written its parts there")
    findings = {(Target.of(f).key, f.get("cell")): f for plan in plans for f in plan.findings}
    return replace(own or plans[0], findings=list(findings.values()))


def _concluded(records: Sequence[Record], plan: Plan) -> Iterator[Observation]:
    direct = [Observation.of(record) for record in records if record.kind == observation.KIND]
    for watcher in WATCHERS:
        yield from watcher.conclude([o for o in direct if o.code in watcher.codes], records, plan)


def _judged(
    finding: Entry, about: dict[str | None, list[Observation]], windows: list[Record]
) -> Entry:
    related = [
        {name: value for name, value in step.items() if name != "end_location"}
        for step in finding["related"]
    ]
    entry = {**finding, "related": related, "verdict": "not-reached", "evidence": []}
    entry.pop("payload", None)
    if finding["code"] not in _WATCHED or in_notebook(finding):
        return {**entry, "verdict": "not-watched"}
    seen = about.get(Target.of(finding).key, [])
    for outcome, verdict in _BY_OUTCOME.items():
        if decisive := [one for one in seen if one.outcome == outcome]:
            return {**entry, "verdict": verdict, "evidence": _evidence(decisive, windows)}
    return entry


def _unlisted(seen: list[Observation], plan: Plan, windows: list[Record]) -> Iterator[Entry]:
    if not seen:
        return
    from shardlint.runtime.host.unlisted import Unlisted  # it loads the linter's settings and rules

    groups: dict[tuple[Place, str], list[Observation]] = {}
    for one in seen:
        if one.place:
            groups.setdefault((one.place, one.code), []).append(one)
    unlisted = Unlisted(plan)
    for (place, code), group in sorted(groups.items()):
        if entry := unlisted.entry(code, place, group[0].message):
            yield {**entry, "verdict": "runtime-only", "evidence": _evidence(group, windows)}


def _evidence(seen: list[Observation], windows: list[Record]) -> list[Entry]:
    items: dict[object, Entry] = {}
    for one in seen:
        assert one.stamp is not None
        expected = one.outcome == "violated" and any(_covers(w, one.stamp) for w in windows)
        item = {
            "message": one.message,
            **(one.place._asdict() if one.place else {}),
            **one.details,
            "process": {"host": one.stamp.host, "pid": one.stamp.pid, "rank": one.stamp.rank},
            "test": one.stamp.test,
            "expected": expected,
        }
        items.setdefault((one.message, one.stamp.rank, one.stamp.test, expected), item)
    return sorted(items.values(), key=lambda item: item["expected"])[:_EVIDENCE_KEPT]


def _covers(window: Record, stamp: Stamp) -> bool:
    same_runner = (window.stamp.host, window.stamp.worker) == (stamp.host, stamp.worker)
    return same_runner and bool(window.data["since"] <= stamp.time <= window.stamp.time)
