"""What a session tells each watched process: the findings, and where to write."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

from shardlint.findings import Payload
from shardlint.runtime.records.rehearsal import Rehearsal

VARIABLE = "SHARDLINT_PLAN"

_OWN_FOLDER = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
_INSTALLED = frozenset({"site-packages", "dist-packages"})


class Place(NamedTuple):
    filename: str
    row: int

    def __str__(self) -> str:
        return f"{self.filename}:{self.row}"


class Span(NamedTuple):
    """Ends are (row, column), counted as the linter does."""

    filename: str
    start: tuple[int, int]
    end: tuple[int, int]

    @classmethod
    def of(cls, entry: dict[str, Any]) -> Span:
        start, end = entry["location"], entry["end_location"]
        return cls(entry["filename"], (start["row"], start["column"]), (end["row"], end["column"]))

    def holds(self, place: Place) -> bool:
        return place.filename == self.filename and self.start[0] <= place.row <= self.end[0]


@dataclass(frozen=True)
class Target:
    """A finding, as far as the watchers need it. `last` is where it would fail."""

    code: str
    primary: Span
    trail: tuple[Span, ...]
    payload: Payload

    @classmethod
    def of(cls, finding: dict[str, Any]) -> Target:
        trail = tuple(map(Span.of, finding["related"]))
        return cls(finding["code"], Span.of(finding), trail, Payload(**finding.get("payload", {})))

    @cached_property
    def key(self) -> str:
        ends = (f"{s.filename}:{s.start[0]}:{s.start[1]}" for s in (self.primary, self.last))
        return " ".join((self.code, *ends))

    @property
    def last(self) -> Span:
        return self.trail[-1] if self.trail else self.primary

    @property
    def spans(self) -> tuple[Span, ...]:
        return (self.primary, *self.trail)


@dataclass(frozen=True)
class Plan:
    """File names start from `base`, the working folder of the linter's run."""

    parts: str
    root: str
    base: str
    findings: list[dict[str, Any]]
    shard_attributes: list[str]
    simulated_devices: int | None
    versions: dict[str, str]
    rehearsal: Rehearsal | None = None

    @classmethod
    def load(cls, path: str) -> Plan:
        with open(path, encoding="utf-8") as file:
            fields = json.load(file)
        rehearsal = fields.pop("rehearsal", None)
        return cls(**fields, rehearsal=rehearsal and Rehearsal(**rehearsal))

    def save(self, path: str) -> None:
        with open(f"{path}.new", "w", encoding="utf-8") as file:
            json.dump(asdict(self), file)
        os.replace(f"{path}.new", path)

    @cached_property
    def targets(self) -> list[Target]:
        return [Target.of(finding) for finding in self.findings if not in_notebook(finding)]

    def name_of(self, path: str) -> str | None:
        """The name that findings use for a file, or None if it is not the project's."""
        if path not in self._names:
            # Resolving the links of every module that torch imports would take seconds.
            outside = path.removeprefix(self.root).split(os.sep)
            foreign = path.startswith("<") or not _INSTALLED.isdisjoint(outside)
            self._names[path] = None if foreign else self._name(os.path.realpath(path))
        return self._names[path]

    def path_of(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.base, name))

    def _name(self, path: str) -> str | None:
        if path in self._named:
            return self._named[path]
        inside = path.removeprefix(os.path.join(self.root, ""))
        if inside == path or not _INSTALLED.isdisjoint(inside.split(os.sep)):
            return None
        if path.startswith((os.path.join(_OWN_FOLDER, ""), self._standard_library)):
            return None
        return os.path.relpath(path, self.base).replace(os.sep, "/")

    @cached_property
    def _standard_library(self) -> str:
        return os.path.join(os.path.dirname(os.path.realpath(os.__file__)), "")

    @cached_property
    def _names(self) -> dict[str, str | None]:
        return {}

    @cached_property
    def _named(self) -> dict[str, str]:
        names = {span.filename for target in self.targets for span in target.spans}
        return {os.path.realpath(self.path_of(name)): name for name in names}


def in_notebook(finding: dict[str, Any]) -> bool:
    return any(step.get("cell") is not None for step in (finding, *finding["related"]))
