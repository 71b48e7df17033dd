"""Where in the source something is, and how the run came to be there."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

from shardlint.analysis.conditions import Cond


class Site(NamedTuple):
    path: str
    node: ast.AST


class Way(Enum):
    """One step on the way to a place. What `Context.detail` then holds is in the comment."""

    START = auto()  # a program, an import or a root: its definition's row, or None
    CALL = auto()  # the Frame that was entered
    TEST = auto()  # an arm of a test, whose site is the test
    CASE = auto()  # one of the things that a value may be
    LEFT = auto()  # past a `return`, `break`, `continue` or caught `raise`, whose site it is
    ASSUMED = auto()  # past a check that stops the job
    LOOP = auto()  # what is iterated, or None for `while`
    WITH = auto()  # a context manager, or a library's transformation such as `jit`: its value
    TRY = auto()  # the names of the exceptions that are handled
    HANDLER = auto()  # the same, for this handler


class Context:
    """A link in the chain of calls, tests, loops and handlers that leads to a place.

    `cond` is what this link requires, and `when` what the whole chain does. `branch` is the nearest
    link that makes a write conditional, and `looped` the time of the nearest open-ended loop.
    """

    __slots__ = (
        *("_since", "branch", "cond", "detail", "looped", "parent", "site", "time", "way", "when"),
    )

    def __init__(
        self,
        parent: Context | None,
        way: Way,
        site: Site,
        cond: Cond,
        time: int,
        detail: Any = None,
    ) -> None:
        self.parent = parent
        self.way = way
        self.site = site
        self.cond = cond
        self.time = time
        self.detail = detail
        self._since: tuple[int, Cond] | None = None
        self.when: Cond = cond if parent is None else parent.when & cond
        self.looped: int = -1 if parent is None else parent.looped
        is_branch = way is not Way.ASSUMED and cond is not cond.logic.true
        self.branch: Context = self if parent is None or is_branch else parent.branch

    def since(self, time: int) -> Cond:
        """What the branches taken after a time require."""
        branch = self.branch
        if branch.time <= time or branch.parent is None:
            return self.cond.logic.true
        if branch._since is None or branch._since[0] != time:
            branch._since = (time, branch.parent.since(time) & branch.cond)
        return branch._since[1]

    @property
    def unchecked(self) -> Cond:
        """When the place would be reached if no check had stopped the job."""
        return self.since(-1)

    def links(self, *ways: Way) -> Iterator[Context]:
        """From this link outward; only those of some ways, if any are given."""
        link: Context | None = self
        while link is not None:
            if not ways or link.way in ways:
                yield link
            link = link.parent

    @property
    def start(self) -> Context:
        return next(self.links(Way.START))

    def handles(self, *errors: str) -> bool:
        """Whether a handler around the place, here or in a caller, names one of these errors."""
        return any(not link.detail.isdisjoint(errors) for link in self.links(Way.TRY))
