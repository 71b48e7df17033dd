"""From the file names and rows that the analysis uses to those that a user knows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeVar

from shardlint.findings import Finding, Fix, Related
from shardlint.project.documents import is_document
from shardlint.project.source import Source
from shardlint.settings.options import COMMAND_LINE

_Spot = TypeVar("_Spot", Finding, Related)


def renamed(finding: Finding, rename: Callable[[str], str]) -> Finding:
    fix = _renamed_fix(finding.fix, rename)
    related = tuple(replace(step, filename=rename(step.filename)) for step in finding.related)
    return replace(finding, filename=rename(finding.filename), related=related, fix=fix)


def _renamed_fix(fix: Fix | None, rename: Callable[[str], str]) -> Fix | None:
    if not fix:
        return None
    edits = tuple(replace(edit, filename=rename(edit.filename)) for edit in fix.edits)
    return replace(fix, edits=edits, instead=_renamed_fix(fix.instead, rename))


def is_python(name: str) -> bool:
    return name != COMMAND_LINE and not is_document(name)


def in_python(finding: Finding) -> Finding:
    """A finding in a config or a script, moved to the first step of its trail that is in Python."""
    step = next((step for step in finding.related if is_python(step.filename)), None)
    if is_python(finding.filename) or not step:
        return finding
    return replace(
        finding,
        filename=step.filename,
        location=step.location,
        end_location=step.end_location,
        cell=step.cell,
    )


def in_cells(finding: Finding, sources: Mapping[str, Source]) -> Finding:
    """Places in a notebook get their cell, and rows within it."""
    related = tuple(_in_cell(step, sources) for step in finding.related)
    return replace(_in_cell(finding, sources), related=related)


def _in_cell(spot: _Spot, sources: Mapping[str, Source]) -> _Spot:
    if not (source := sources.get(spot.filename)):
        return spot
    (cell, start), (last, end) = source.place(spot.location), source.place(spot.end_location)
    return replace(spot, cell=cell, location=start, end_location=end if last == cell else start)
