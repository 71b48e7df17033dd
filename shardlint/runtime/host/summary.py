"""The report as lines for people."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from shardlint.runtime.host import environment
from shardlint.runtime.host.verdicts import VERDICTS
from shardlint.runtime.records.observation import CALLER
from shardlint.runtime.records.wording import counted, listed, ranks_named

_EVIDENCE_SHOWN = 3
_QUIET_SHOWN = 10  # findings with no evidence; a large project has many that a run never meets


def lines(report: dict[str, Any]) -> Iterator[str]:
    entries = sorted(report["findings"], key=lambda entry: VERDICTS.index(entry["verdict"]))
    quiet = sum(not entry["evidence"] for entry in entries)
    for entry in entries:
        if entry["evidence"] or quiet <= _QUIET_SHOWN:
            yield from _entry(entry)
    counts = Counter(entry["verdict"] for entry in entries)
    totals = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    failure, preflight = report.get("failure"), report.get("preflight")
    violated = any(verdict in counts for verdict in VERDICTS[:2])
    if failure:
        yield f"shardlint: could not tell: {failure}"
    elif preflight and not violated:
        yield f"shardlint: {counted(preflight['steps'], 'step')} ran clean"
    if totals or not (failure or preflight):
        yield f"shardlint: {totals or 'no findings and no violations'}"
    yield f"ran on {environment.sentence(report['environment'], rehearsed=bool(preflight))}"
    if preflight:
        if preflight["simulated"]:
            yield f"simulated: {listed(preflight['simulated'])}"
        yield from (f"note: {note}" for note in preflight["notes"])


def _entry(entry: dict[str, Any]) -> Iterator[str]:
    location = entry["location"]
    where = f"{entry['filename']}:{location['row']}:{location['column']}"
    yield f"{where}: {entry['code']} {entry['name']}: {entry['verdict']}"
    if reason := entry.get("latent"):
        yield f"    it was latent: {reason}"
    for item in entry["evidence"][:_EVIDENCE_SHOWN]:
        notes = [f"{item['filename']}:{item['row']}"] if "filename" in item else []
        if (rank := item["process"]["rank"]) is not None:
            notes.append(f"rank {rank}")
        if item["test"]:
            notes.append(f"{'expected by' if item['expected'] else 'in'} {item['test']}")
        yield f"    {item['message']}" + (f" [{', '.join(notes)}]" if notes else "")
        if "calls" in item:
            yield from _side_by_side(item["calls"])
        else:
            steps = (step for step in item.get("trail", ())[1:] if step["message"] != CALLER)
            yield from (f"      {s['filename']}:{s['row']}: {s['message']}" for s in steps)
    if (more := len(entry["evidence"]) - _EVIDENCE_SHOWN) > 0:
        yield f"    and {more} more in the report"


def _side_by_side(calls: dict[str, list[str]]) -> Iterator[str]:
    """The ranks' last calls, in one column for the ranks that made the same ones."""
    ranks: dict[tuple[str, ...], list[int]] = {}
    for rank, made in calls.items():
        ranks.setdefault(tuple(made), []).append(int(rank))
    columns = [[ranks_named(named), *made] for made, named in ranks.items()]
    widths = [max(map(len, column)) for column in columns]
    for row in zip_longest(*columns, fillvalue=""):
        yield f"      {' | '.join(map(str.ljust, row, widths))}".rstrip()
