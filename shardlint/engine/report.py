"""What the engine hands back. File names start from the working directory."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING

from shardlint.engine.coverage import Coverage
from shardlint.findings import Finding, Related

if TYPE_CHECKING:
    from shardlint.engine.catalog import RuleInfo
    from shardlint.project.source import Source


class Fixable(Enum):
    """What `--fix` makes of a finding."""

    NO = auto()
    YES = auto()
    IF_UNSAFE = auto()
    OUTSIDE_PATHS = auto()


@dataclass(frozen=True)
class Rewrite:
    filename: str
    before: bytes
    after: bytes


@dataclass
class Report:
    """`failures` pairs a file with an internal error that cost some findings.

    `findings` decide the exit status, and `latent` ones never do. `exhausted` has the start of each
    run that used up its steps.
    """

    rules: dict[str, RuleInfo]
    findings: list[Finding] = field(default_factory=list)
    fixable: dict[Finding, Fixable] = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=dict)
    fixed: list[Finding] = field(default_factory=list)
    rewrites: list[Rewrite] = field(default_factory=list)
    baselined: int = 0
    warnings: list[str] = field(default_factory=list)
    failures: list[tuple[str, str]] = field(default_factory=list)
    latent: list[Finding] = field(default_factory=list)
    lists_latent: bool = False
    exhausted: list[Related] = field(default_factory=list)
    coverage: Coverage = field(default_factory=Coverage)
    lists_coverage: bool = False

    @property
    def listed(self) -> list[Finding]:
        """What a front end shows. Latent findings come last, and only on request."""
        return [*self.findings, *self.latent] if self.lists_latent else self.findings

    def count(self, state: Fixable) -> int:
        return sum(self.fixable[finding] is state for finding in self.findings)

    def line(self, filename: str, row: int, cell: int | None) -> str:
        source = self.sources.get(filename)
        return source.line(row, cell) if source else ""
