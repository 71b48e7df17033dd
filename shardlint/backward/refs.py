"""Expressions in a calling context, and the facts known of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from itertools import islice
from typing import Any, NamedTuple, TypeVar, cast

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.analysis.concrete.scopes import Projection, Scope
from shardlint.analysis.concrete.trees import Forest, Tree
from shardlint.backward import flow
from shardlint.backward.values import Const, Unknown, Value
from shardlint.findings import Location
from shardlint.project.index import UnitId
from shardlint.settings.options import Options

_Function = TypeVar("_Function", bound=Callable[..., Any])

_STEPS = 8_000  # for one origin
_SIDE_STEPS = 600
_SEARCHES = 24
_NESTED_SEARCHES = 3
_LINES_PER_STEP = 2
_DEPTH = 120
_MOST_FACTS = 12
_MOST_UNKNOWN = 4


class OutOfBudget(Exception):
    """An origin has had its share of steps. What it has not yet shown stays unreported."""


class Step(NamedTuple):
    at: Ref
    note: str


class Guard(NamedTuple):
    test: Ref
    holds: bool

    @property
    def condition(self) -> flow.Condition:
        return cast(cst.BaseExpression, self.test.node), self.holds


class Fact(NamedTuple):
    """One thing that an expression may be, and how it comes to be that.

    `picks` pairs functions with the caller that was assumed, so that facts from different callers
    are never combined. A `loose` fact rests on a guess by name, or on an order of calls.
    """

    value: Value
    trail: tuple[Step, ...] = ()
    guards: tuple[Guard, ...] = ()
    picks: tuple[tuple[object, object], ...] = ()
    loose: bool = False

    def of(self, value: Value) -> Fact:
        return Fact(value, self.trail, self.guards, self.picks, self.loose)

    def noting(self, at: Ref, note: str) -> Fact:
        if type(self.value) is Unknown:
            return self
        return Fact(self.value, (*self.trail, Step(at, note)), self.guards, self.picks, self.loose)

    def under(self, guards: tuple[Guard, ...]) -> Fact:
        return self._replace(guards=_union(self.guards, guards)) if guards else self

    def agrees(self, other: Fact) -> bool:
        if not (self.picks and other.picks):
            return True
        mine = dict(self.picks)
        return all(mine.get(key, choice) == choice for key, choice in other.picks)

    def then(self, parts: Iterable[Fact], *, trail: bool = True) -> Iterator[Fact]:
        """The facts of a part of this value, given all that this fact assumes."""
        for part in parts:
            if not (self.guards or self.picks or self.loose or (trail and self.trail)):
                yield part
            elif self.agrees(part):
                yield Fact(
                    part.value,
                    part.trail + self.trail if trail else part.trail,
                    _union(part.guards, self.guards),
                    _union(part.picks, self.picks),
                    part.loose or self.loose,
                )


def _union(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(first + second)) if first and second else first or second


@dataclass(frozen=True)
class Call:
    """The arguments of one call, after `partial`, `*` and `**`, as far as they are known."""

    site: Ref
    args: tuple[Ref, ...] = ()
    keywords: tuple[tuple[str, Ref], ...] = ()
    more_args: bool = False
    more_keywords: bool = False

    def arg(self, position: int | None, *names: str) -> Ref | None:
        if position is not None and position < len(self.args):
            return self.args[position]
        return next((ref for name, ref in self.keywords if name in names), None)

    @property
    def everything(self) -> tuple[Ref, ...]:
        return (*self.args, *(ref for _, ref in self.keywords))

    @property
    def is_open(self) -> bool:
        return self.more_args or self.more_keywords


class Session:
    """The memo of one rule's origins in one unit, and the budget of each."""

    def __init__(
        self, forest: Forest, options: Options, evaluate: Callable[[Ref], Iterable[Fact]]
    ) -> None:
        self.index = forest.index
        self.options = options
        self.evaluate = evaluate
        self.counts = tuple(sorted({*range(1, 9), 12, 16, *options.device_counts}))
        self.memo: dict[Hashable, Any] = {}
        self.depth = 0
        self.trusts_names = False  # takes a `rank` from outside for one, without looking
        self._open_searches = 0
        self._side_steps: int | None = None
        self._forest = forest
        self.refill()
        self._trees: dict[UnitId, Tree] = {}
        self._frames: dict[Hashable, Frame] = {}

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *error: object) -> None:
        # The collector is paused, so cycles are broken by hand.
        for frame in self._frames.values():
            for ref in frame.refs.values():
                ref.known = None
            frame.refs.clear()
        self._frames.clear()
        self.memo.clear()

    def refill(self) -> None:
        self._steps, self._searches_left = _STEPS, _SEARCHES

    def ration(self, steps: int) -> None:
        """Lowers the budget of an origin that is common and seldom leads anywhere."""
        self._steps = min(self._steps, steps)

    @contextmanager
    def searching(self) -> Iterator[bool]:
        """Whether one more search for callers is allowed. Those not searched for are unknown."""
        self._searches_left -= 1
        self._open_searches += 1
        try:
            is_shallow = self._open_searches <= _NESTED_SEARCHES
            yield is_shallow and self._searches_left >= 0 and not self.is_spent
        finally:
            self._open_searches -= 1

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For a side question, which gets a small budget and then an unknown answer."""
        if self._side_steps is not None:
            yield
            return
        self._side_steps = _SIDE_STEPS
        try:
            yield
        finally:
            used, self._side_steps = _SIDE_STEPS - self._side_steps, None
        self.spend(min(used, _SIDE_STEPS) // 4)

    @property
    def is_spent(self) -> bool:
        is_aside_spent = self._side_steps is not None and self._side_steps < 0
        return is_aside_spent or self.depth > _DEPTH

    def spend(self, steps: int = 1) -> None:
        if self._side_steps is not None:
            self._side_steps -= steps
            return
        self._steps -= steps
        if self._steps < 0:
            raise OutOfBudget

    def tree(self, unit: UnitId) -> Tree:
        """Costs the same whether or not it was parsed before, so results never depend on order."""
        if unit not in self._trees:
            # Paid first, so that an origin which cannot afford a unit does not parse it.
            self.spend(len(self.index.unit(unit).rows()) // _LINES_PER_STEP)
            self._trees[unit] = self._forest.tree(unit)
        return self._trees[unit]

    def frame_of(
        self,
        scope: Scope,
        call: Call | None = None,
        closure: Frame | None = None,
        receiver: Value | None = None,
    ) -> Frame:
        if closure is None and scope.parent:
            closure = self.frame_of(scope.parent)
        key = (scope, call, closure, receiver)
        if key not in self._frames:
            self._frames[key] = Frame(self, scope, call, closure, receiver)
        return self._frames[key]

    def top_frame(self, unit: UnitId) -> Frame:
        return self.frame_of(self.tree(unit).top)

    def mentions(self, unit: UnitId, word: str) -> list[Ref]:
        """The reads of a word of `Tree.words`, for any caller."""
        tree = self.tree(unit)
        return [self.frame_of(tree.scope(node)).ref(node) for node in tree.reads(word)]


class Frame:
    """A scope as one call runs it, or as any caller does when `call` is None."""

    def __init__(
        self,
        session: Session,
        scope: Scope,
        call: Call | None,
        closure: Frame | None,
        receiver: Value | None,
    ) -> None:
        self.session = session
        self.scope = scope
        self.tree = scope.tree
        self.call = call
        self.closure = closure
        self.receiver = receiver
        self.depth: int = call.site.frame.depth + 1 if call else closure.depth if closure else 0
        self.refs: dict[Hashable, Ref] = {}

    def ref(self, node: cst.CSTNode, via: tuple[Projection, ...] = ()) -> Ref:
        key = (id(node), via) if via else id(node)
        if key not in self.refs:
            self.refs[key] = Ref(self, node, via)
        return self.refs[key]

    def anywhere(self, node: cst.CSTNode) -> Ref:
        """A node of this tree, which may lie in an inner or outer scope."""
        return self._around(self.tree.scope(node)).ref(node)

    def _around(self, scope: Scope) -> Frame:
        frame: Frame | None = self
        while frame and frame.scope is not scope:
            frame = frame.closure
        if frame:
            return frame
        closure = self._around(scope.parent) if scope.parent else None
        return self.session.frame_of(scope, None, closure)

    def guards(self, path: flow.Path) -> tuple[Guard, ...]:
        return tuple(Guard(self.ref(test), holds) for test, holds in path)

    @property
    def definition(self) -> Ref:
        """Its `def`, `lambda` or `class`, in the frame that runs that statement."""
        return (self.closure or self).ref(self.scope.node)

    @property
    def calls(self) -> list[Ref]:
        return [self.ref(node) for node in self.scope.calls]


class Ref:
    """A node in a frame, or the part of its value that `via` leads to. Compared by identity."""

    __slots__ = ("frame", "known", "node", "via")

    def __init__(self, frame: Frame, node: cst.CSTNode, via: tuple[Projection, ...]) -> None:
        self.frame = frame
        self.node = node
        self.via = via
        self.known: tuple[Fact, ...] | None = None

    def __repr__(self) -> str:
        return f"<{self.text}{self.via or ''} in {self.frame.tree.id.key}>"

    @property
    def facts(self) -> tuple[Fact, ...]:
        """All that it may be. A value that depends on itself is unknown."""
        if self.known is None:
            session = self.frame.session
            session.spend()
            if session.is_spent:
                return (Fact(Unknown()),)
            self.known = (Fact(Unknown()),)
            session.depth += 1
            try:
                self.known = _trimmed(session.evaluate(self))
            finally:
                session.depth -= 1
        return self.known

    @property
    def values(self) -> list[Value]:
        return [fact.value for fact in self.facts]

    @property
    def constant(self) -> Const | None:
        """Its value, when that is always the same constant."""
        values = self.values
        same = all(
            isinstance(v, Const) and v.value == getattr(values[0], "value", v) for v in values
        )
        return cast(Const, values[0]) if values and same else None

    @property
    def session(self) -> Session:
        return self.frame.session

    @property
    def path(self) -> str:
        return self.frame.tree.path

    @property
    def text(self) -> str:
        return syntax.brief(self.node)

    @property
    def name(self) -> str:
        """Its last name, or what that is an import's alias for."""
        node = self.node.func if type(self.node) is cst.Call else self.node
        if type(node) is cst.Name:
            return self.session.index.aliases(self.path).get(node.value, node.value)
        return syntax.last_name(node)

    @property
    def parent(self) -> Ref:
        return self.frame.anywhere(self.frame.tree.parent(self.node))

    @property
    def for_any_caller(self) -> Ref:
        """The same expression without the call that led here. An edit affects every caller."""
        return self.session.frame_of(self.frame.scope).ref(self.node, self.via)

    @property
    def assigned_to(self) -> cst.BaseExpression | None:
        """The target of the assignment whose whole value this is."""
        match self.frame.tree.parent(self.node):
            case cst.Assign(targets=[first, *_]):
                return first.target
            case cst.AnnAssign(target=target, value=value) if value is self.node:
                return target
        return None

    @property
    def guards(self) -> tuple[Guard, ...]:
        """What must hold for it to run, once its function is called."""
        return self.frame.guards(flow.conditions(self.frame.scope, self.node))

    @property
    def loops(self) -> list[cst.For | cst.While]:
        return flow.loops_around(self.frame.scope, self.node)

    @property
    def unknown(self) -> Fact:
        return Fact(Unknown(self))

    def at(self, node: cst.CSTNode) -> Ref:
        return self.frame.ref(node)

    def part(self, *step: Any) -> Ref:
        return self.frame.ref(self.node, (*self.via, step))

    def holding(self, value: Value) -> Ref:
        """A stand-in, at the same place, for a value that no expression spells out."""
        return self.frame.ref(self.node, (("value", value),))

    def span(self) -> tuple[str, Location, Location]:
        self.session.index.lines(self.path)  # a cached result must not outlive these rows
        node = self.node
        if isinstance(node, (cst.FunctionDef, cst.ClassDef)):
            node = node.name
        return (self.path, *self.frame.tree.span(node))


def _trimmed(facts: Iterable[Fact]) -> tuple[Fact, ...]:
    found = tuple(islice(facts, 8 * _MOST_FACTS))
    if len(found) < 2:
        return found
    distinct: dict[Hashable, Fact] = {}
    for fact in found:
        first = distinct.setdefault(key := (fact.value, fact.picks, 0), fact)
        if first.guards != fact.guards and type(fact.value) is not Unknown:
            first = distinct.setdefault(key := (fact.value, fact.picks, 1), fact)
        if first.guards != fact.guards:  # either way will do, so only what both need must hold
            distinct[key] = first._replace(
                guards=tuple(g for g in first.guards if g in fact.guards)
            )
    unknown = [fact for fact in distinct.values() if type(fact.value) is Unknown]
    known = [fact for fact in distinct.values() if type(fact.value) is not Unknown]
    if len(known) > _MOST_FACTS:  # the many ways to one value must not crowd out the others
        seen: Counter[Value] = Counter()
        known.sort(key=lambda fact: seen.update([fact.value]) or seen[fact.value])
    if len(known) > _MOST_FACTS or len(unknown) > _MOST_UNKNOWN:
        unknown = [*unknown[: _MOST_UNKNOWN - 1], Fact(Unknown())]
    return (*known[:_MOST_FACTS], *unknown)


def remembered(meanwhile: object) -> Callable[[_Function], _Function]:
    """Memoises per session. A call that leads back to itself gets `meanwhile`."""

    def decorate(function: _Function) -> _Function:
        @wraps(function)
        def ask(first: Any, *rest: Hashable) -> Any:
            session = first if type(first) is Session else first.session
            key = (function, first, *rest)
            if key not in session.memo:
                session.spend()
                session.memo[key] = meanwhile
                session.memo[key] = function(first, *rest)
            return session.memo[key]

        return cast(_Function, ask)

    return decorate
