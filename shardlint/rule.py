"""All that a rule file needs to know of the engine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from shardlint.analysis import origins
from shardlint.analysis.conditions import Cond
from shardlint.analysis.refs import Ref, Step
from shardlint.findings import Fix, Payload, Severity
from shardlint.libraries import registry


@dataclass(frozen=True)
class Report:
    """`trail` runs from the cause to the failure. A `fix` that is a function is called if needed.

    The gate looks for a witness: a run that gets to the origin and in which `when` holds. `needs`
    must hold too, and not by the luck of a test that the run could not see into. It is the
    condition of a value, such as `Fact.needs`. A `doubt` is a reason for it to be latent.
    """

    at: Ref
    message: str
    trail: Sequence[Step] = ()
    fix: Fix | Callable[[], Fix | None] | None = None
    payload: Payload = field(default_factory=Payload)
    when: Cond | None = None
    needs: Cond | None = None
    doubt: str = ""


class Rule(ABC):
    """A subclass's docstring is its manual page.

    `origins` says where it starts: a class of events at each of them, "jax.pmap" at each call of
    that function under any alias, ".squeeze" at each read of such an attribute, "def __reduce__"
    at each such definition, "'RANK'" at each such string, and "~.*_rank" at each read of a variable
    or attribute whose name matches that regular expression.

    Where no program reaches them, the functions that name an origin or one of `near` are run, and
    so are their callers, up to `hops` calls away. With `by_result`, a caller counts only if its
    result comes from there. With `beside`, a root must also name one of these, or get a value from
    something that does. A name may have a mark of `project/uses.py`: "?rank" stands in a test.
    `iterated` are calls too common for all that: a function is run for their sake only if it
    may iterate their result.

    `topologies` are those on which it counts: the
    ones that the project shows, those and their like on several "hosts", or "all".

    A rule with a `subject`, "split" or "collective", has those counted in the coverage.
    """

    code: ClassVar[str]
    name: ClassVar[str]
    origins: ClassVar[Sequence[origins.Origin]]
    near: ClassVar[Sequence[str]] = ()
    hops: ClassVar[int] = 1
    by_result: ClassVar[bool] = False
    beside: ClassVar[Sequence[str]] = ()
    iterated: ClassVar[Sequence[str]] = ()
    topologies: ClassVar[Literal["shown", "hosts", "all"]] = "shown"
    severity: ClassVar[Severity] = "error"
    default: ClassVar[bool] = True
    fixable: ClassVar[bool] = False
    subject: ClassVar[str] = ""

    def words(self) -> set[str]:
        return _words((*self.origins, *self.near))

    def words_beside(self) -> set[str]:
        return _words(self.beside)

    def words_iterated(self) -> set[str]:
        return _words(self.iterated)

    def worth_parsing(self, code: str, words: Sequence[str]) -> bool:
        """Is not asked. It stays for the rules that override it."""
        return True

    def unresolved(self, origin: Ref) -> str | None:
        """What keeps it from judging an origin: nothing if it can, and None for no subject."""
        return ""

    @abstractmethod
    def check(self, origin: Ref) -> Iterator[Report]: ...


def _words(places: Sequence[origins.Origin]) -> set[str]:
    written = (place for place in places if isinstance(place, str))
    return {word for place in written for word in origins.words_of(place, registry.load())}
