"""The report as lines for people."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from shardlint.runtime.host import environment
from shardlint.runtime.host.verdicts import VERDICTS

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
    yield f"shardlint: {totals or 'no findings and no violations'}"
    yield f"ran on {environment.sentence(report['environment'])}"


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
    if (more := len(entry["evidence"]) - _EVIDENCE_SHOWN) > 0:
        yield f"    and {more} more in the report"
