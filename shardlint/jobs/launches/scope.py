"""What a shell knows at one point of a script."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from shardlint.jobs.launches.slurm import Allocation
from shardlint.jobs.launches.words import Piece, Word

ROOT = "/\u2302"  # stands for the project's own folder in an absolute path


@dataclass
class Scope:
    """A variable is an array, mostly of one word. One that is not here is the user's to set.

    `arguments` is None where no caller is seen, and `folder` until the script says where it runs.
    """

    script: str
    variables: dict[str, tuple[Word, ...]] = field(default_factory=dict)
    exported: frozenset[str] = frozenset()
    arguments: tuple[Word, ...] | None = None
    folder: str | None = None
    is_above: bool = False  # the project, having just cloned it
    allocation: Allocation = field(default_factory=Allocation)

    def copy(self) -> Scope:
        return replace(self, variables=dict(self.variables))

    @property
    def where(self) -> str | None:
        """What `pwd` prints."""
        return None if self.folder is None else f"{ROOT}/{self.folder}".rstrip("/")

    def allocate(self, allocation: Allocation) -> None:
        self.allocation = allocation
        for name, value in allocation.variables().items():
            self.export(name, value)

    def export(self, name: str, value: Word) -> None:
        self.variables[name] = (value,)
        self.exported |= {name}

    @property
    def environment(self) -> dict[str, Word]:
        names = sorted(self.exported & self.variables.keys())
        return {name: self.variables[name][0] for name in names if self.variables[name]}

    def child(self, script: str, arguments: Sequence[Word]) -> Scope:
        """For a new process."""
        variables = {
            name: value[:1] for name, value in self.variables.items() if name in self.exported
        }
        return replace(self, script=script, variables=variables, arguments=tuple(arguments))

    def join(self, arms: Sequence[Scope]) -> None:
        """Goes on after one of some arms. What only one of them sets counts as its default."""
        for name in {name for arm in arms for name in arm.variables}:
            values = [arm.variables[name] for arm in arms if name in arm.variables]
            if len({tuple(word.text for word in value) for value in values}) == 1:
                self.variables[name] = values[0]
            else:
                self.variables[name] = (Word((Piece(None, max(values, key=len)[0].origin.at),)),)
        self.exported = self.exported.union(*(arm.exported for arm in arms))
        if len({arm.arguments for arm in arms}) > 1:
            self.arguments = None
        else:
            self.arguments = arms[0].arguments
        self.folder, self.is_above = arms[0].folder, arms[0].is_above
