"""An exception as the watchers see it: its text, and the project's lines that it passed."""

from __future__ import annotations

import ast
import linecache
import re
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType

from shardlint.runtime.records.plan import Place, Plan

_PRINTED_FRAME = re.compile(r'^ *File "(.+)", line (\d+)', re.MULTILINE)
_PRINTED_ERROR = re.compile(r"^[\w.]+: .*", re.MULTILINE | re.DOTALL)
_HEADLINE_LENGTH = 300


@dataclass(frozen=True)
class Failure:
    """`places` run from the innermost outwards, and `frame` is the first of them."""

    text: str
    places: tuple[Place, ...]
    frame: FrameType | None = None
    error: BaseException | None = None

    @classmethod
    def of(cls, error: BaseException, plan: Plan) -> Failure:
        steps = [
            (frame, Place(name, row))
            for frame, row in traceback.walk_tb(error.__traceback__)
            if row and (name := plan.name_of(frame.f_code.co_filename))
        ][::-1]
        places = tuple(place for _, place in steps)
        frame = steps[0][0] if steps else None
        return cls(f"{type(error).__name__}: {error}", places, frame, error)

    @property
    def place(self) -> Place | None:
        return self.places[0] if self.places else None

    @property
    def headline(self) -> str:
        line = self.text.partition("\n")[0]
        return line if len(line) <= _HEADLINE_LENGTH else f"{line[:_HEADLINE_LENGTH]}..."


def fatal(error: BaseException, plan: Plan) -> Iterator[Failure]:
    """An exception that nothing handled, with those that it was raised from or stands for."""
    seen: set[int] = set()
    link: BaseException | None = error
    relayed = False
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        # A pool or a loader raises a worker's exception again, with the printed original.
        remote = _printed(str(link), plan) or _printed(str(link.__cause__ or ""), plan)
        if not relayed:
            yield remote or Failure.of(link, plan)
        relayed = remote is not None
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)


def stack(plan: Plan, start: FrameType | None = None) -> Iterator[Place]:
    """The project's lines that are running in this thread, from the innermost outwards."""
    frame: FrameType | None = start or sys._getframe(1)
    while frame:
        if (name := plan.name_of(frame.f_code.co_filename)) and frame.f_lineno:
            yield Place(name, frame.f_lineno)
        frame = frame.f_back


def raising_tests(error: BaseException) -> list[ast.expr]:
    """The `assert` that failed, or the conditions around the `raise`."""
    steps = list(traceback.walk_tb(error.__traceback__))
    if not steps:
        return []
    frame, row = steps[-1]
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except (SyntaxError, ValueError):
        return []
    around = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.If | ast.Assert | ast.Raise)
        and frame.f_code.co_firstlineno <= node.lineno <= row <= (node.end_lineno or 0)
    ]
    if all(isinstance(node, ast.If) for node in around):
        return []
    return [node.test for node in around if not isinstance(node, ast.Raise)]


def _printed(text: str, plan: Plan) -> Failure | None:
    _, heading, last = text.rpartition("Traceback (most recent call last):")
    if not heading or not (error := _PRINTED_ERROR.search(last)):
        return None
    named = ((plan.name_of(path), row) for path, row in _PRINTED_FRAME.findall(last))
    places = tuple(Place(name, int(row)) for name, row in named if name)[::-1]
    return Failure(error[0].rstrip('"\n'), places)
