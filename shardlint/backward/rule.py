"""All that a rule file needs to know of the engine."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from shardlint import rule
from shardlint.backward import origins
from shardlint.backward.refs import Ref, Step
from shardlint.findings import Fix, Payload


@dataclass(frozen=True)
class Report:
    """`trail` runs from the cause to the failure."""

    at: Ref
    message: str
    trail: Sequence[Step] = ()
    fix: Fix | None = None
    payload: Payload = field(default_factory=Payload)


class Rule(rule.Rule):
    """A subclass's docstring is its manual page.

    `origins` says where it starts: "jax.pmap" at each call of that function under any alias,
    ".squeeze" at each read of such an attribute, "def __reduce__" at each such definition,
    "'RANK'" at each such string, and "~.*_rank" at each read of a variable or attribute whose
    name matches that regular expression.
    """

    origins: ClassVar[Sequence[str]]
    is_backward = True

    def words(self) -> set[str]:
        return {word for origin in self.origins for word in origins.words_of(origin)}

    def worth_parsing(self, code: str, words: Sequence[str]) -> bool:
        """A cheap look at a definition that mentions `words`; False skips its origins."""
        return True

    @abstractmethod
    def check(self, origin: Any) -> Iterator[Any]: ...
