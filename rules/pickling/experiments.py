"""Runs more code on a finished run, and keeps what that did apart from what the program did."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from shardlint.analysis import limits
from shardlint.analysis.conditions import Cond
from shardlint.analysis.contexts import Context, Site, Way
from shardlint.analysis.events import Event
from shardlint.analysis.interpreter import bodies
from shardlint.analysis.run import Run, Seen
from shardlint.analysis.values import Class, Frame

_DEPTH = 4  # a rebuild function, a factory, the constructors of a few bases, and their helpers
Assignment = ast.Assign | ast.AnnAssign | ast.AugAssign


class Store(NamedTuple):
    """A statement that was run, and that assigns an attribute."""

    frame: Frame
    statement: Assignment
    target: ast.Attribute
    seen: Seen

    @property
    def value(self) -> Site:
        return Site(self.frame.path, self.seen.node)


@dataclass
class Trace:
    """What one experiment did. It is not `finished` if it ran out of steps."""

    start: Context
    mark: int
    seen: list[Seen] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    finished: bool = False

    def surely(self, context: Context, cond: Cond | None = None) -> Cond:
        """The worlds and settings in which a place is reached, however its open tests go."""
        reached = context.since(self.start.time)
        reached = reached if cond is None else reached & cond
        return self.start.when & ~(~reached).before(self.mark)

    @cached_property
    def latest(self) -> dict[ast.AST, Seen]:
        return {seen.node: seen for seen in self.seen}

    @cached_property
    def frames(self) -> list[Frame]:
        """The calls of the project's functions."""
        return [frame for frame in dict.fromkeys(s.frame for s in self.seen) if frame.function]

    def stores(self, attribute: str) -> list[Store]:
        """In the order in which they were run."""
        targets: dict[ast.AST | None, tuple[Assignment, ast.Attribute]] = {
            statement.value: (statement, target)
            for frame in self.frames
            for statement, target in assignments(frame.function.node if frame.function else None)
            if target.attr == attribute
        }
        return [Store(s.frame, *targets[s.node], s) for s in self.seen if s.node in targets]


def assignments(
    function: ast.AST | None,
) -> Iterator[tuple[Assignment, ast.Attribute]]:
    """The statements of a function that assign an attribute, each with that target."""
    for node in bodies.statements(function.body if isinstance(function, ast.FunctionDef) else ()):
        if isinstance(node, (ast.Assign, ast.AnnAssign, ast.AugAssign)):
            for whole in node.targets if isinstance(node, ast.Assign) else [node.target]:
                leaves = getattr(whole, "elts", [whole])
                yield from ((node, leaf) for leaf in leaves if isinstance(leaf, ast.Attribute))


def paired(statement: Assignment, target: ast.Attribute) -> ast.AST | None:
    """The expression that a target gets, alone or as part of `a, b = x, y`."""
    whole = statement.targets[0] if isinstance(statement, ast.Assign) else target
    if not isinstance(whole, ast.Tuple):
        return statement.value
    pairs = zip(whole.elts, getattr(statement.value, "elts", ()), strict=False)
    return next((value for leaf, value in pairs if leaf is target), None)


@contextmanager
def experiment(run: Run, cls: Class, after: Context | None = None) -> Iterator[Trace]:
    """Goes on from a place, in a process that has joined its job. No other rule sees any of it."""
    site, seen, events = Site(cls.path, cls.node), len(run.seen), len(run.events)
    saved = dict(run.entered), set(run.exposed), run.spans_hosts, run.allowed, run.usual
    with run.undone():
        run.context, run.alive = after or run.origin, True
        trace = Trace(run.enter(Way.START, site), run.logic.mark())
        with run.allowance(limits.ROOT_STEPS, _DEPTH, site):
            run.frame = cls
            run.apply(run.lib("torch.distributed.init_process_group"), site)
            yield trace
            trace.finished = True
    trace.seen = list(map(Seen._make, run.seen[seen:]))
    trace.events = [event for event in run.events[events:] if event.context.start is trace.start]
    del run.seen[seen:], run.events[events:]
    run.entered, run.exposed, run.spans_hosts, run.allowed, run.usual = saved
