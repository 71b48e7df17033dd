"""Which paths are the same, however the program puts them together.

A path is spelt out as its parts between the slashes. Each value in it that the run does not know
becomes a mark, which is the same wherever that value is used.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable, Sequence
from itertools import product
from typing import NamedTuple

from shardlint.analysis import limits
from shardlint.analysis.conditions import Cond
from shardlint.analysis.refs import Session
from shardlint.analysis.values import (
    Const,
    Either,
    Number,
    Sampled,
    Unknown,
    Value,
    is_none,
    possible,
)
from shardlint.libraries.python import files

from . import making

_MARK = "\0"


class Spelling(NamedTuple):
    needs: Cond
    text: str

    @property
    def parts(self) -> list[str]:
        return [part for part in self.text.split("/") if part not in ("", ".")]


def same(session: Session, one: Value, other: Value) -> Cond:
    """When two paths are the same."""
    return within(session, one, other, range(1))


def within(
    session: Session, inner: Value, outer: Value, depths: range = range(limits.DEEPEST)
) -> Cond:
    """When a path is another, or lies some levels below it."""
    found = session.run.logic.false
    for low, high in product(spellings(session, inner), spellings(session, outer)):
        below, above = low.parts, high.parts
        if above and below[: len(above)] == above and len(below) - len(above) in depths:
            found |= low.needs & high.needs
    return found


def spellings(session: Session, path: Value, world: int | None = None) -> list[Spelling]:
    """With a `world`, as that rank spells it, and as a loop over the ranks does in its turn."""
    return session.once(_Speller, world).of(path)


def counts_the_ranks(session: Session, value: Value) -> bool:
    """Whether it is the index of a loop over `range(world_size)`."""
    if not isinstance(value, Number) or value.cause != "a loop index":
        return False
    sizes = tuple(world.devices for world in session.run.worlds.each)
    bounds = (option for source in value.sources for option in possible(source))
    return any(isinstance(each, Sampled) and each.samples == sizes for each in bounds)


class _Speller:
    def __init__(self, session: Session, world: int | None) -> None:
        self._session, self._world = session, world
        self._true = session.run.logic.true
        self._marks: dict[Hashable, str] = {}
        self._known: dict[Value, list[Spelling]] = {}

    def of(self, value: Value, depth: int = 0) -> list[Spelling]:
        if value not in self._known:
            found = self._spelt(value, depth + 1) if depth < limits.DEEPEST else None
            self._known[value] = (found or self._marked(making.identity(value)))[: limits.OPTIONS]
        return self._known[value]

    def _mark(self, key: Hashable) -> str:
        return self._marks.setdefault(key, f"{_MARK}{len(self._marks)}{_MARK}")

    def _marked(self, key: Hashable) -> list[Spelling]:
        return [Spelling(self._true, self._mark(key))]

    def _spelt(self, value: Value, depth: int) -> list[Spelling] | None:
        match value:
            case Const():
                return [Spelling(self._true, str(value.value))]
            case Sampled() if self._world is not None:
                return [Spelling(self._true, str(value.samples[self._world]))]
            case Number() if self._world is not None and counts_the_ranks(self._session, value):
                return [Spelling(self._true, str(self._session.run.worlds.each[self._world].rank))]
            case Sampled():
                return self._sampled(value)
            case Either():
                given = ((cond, option) for cond, option in value.options if not is_none(option))
                each = ((cond, s) for cond, option in given for s in self.of(option, depth))
                return [Spelling(both, s.text) for cond, s in each if (both := cond & s.needs)]
            case Unknown(at=at, sources=sources) if at and sources:
                if making.is_a_blend(value):
                    return [spelling for source in sources for spelling in self.of(source, depth)]
                return self._computed(value, at.node, depth)
        return None

    def _sampled(self, value: Sampled) -> list[Spelling]:
        """The folders that all ranks agree on are kept."""
        columns = zip(*(str(sample).split("/") for sample in value.samples), strict=False)
        parts = (each[0] if len(set(each)) == 1 else self._mark(each) for each in columns)
        return [Spelling(self._true, "/".join(parts))]

    def _computed(self, value: Unknown, node: ast.AST, depth: int) -> list[Spelling] | None:
        made = making.maker(self._session, value)
        name, sources = made.call.name if made else "", value.sources
        operator = getattr(node, "op", None)
        if isinstance(node, ast.JoinedStr) or isinstance(operator, ast.Add):
            return self._joined(sources, "", depth)
        if name in (*files.JOINERS, *files.SPELLINGS) or isinstance(operator, ast.Div):
            return self._joined(sources, "/", depth)
        if name.startswith(".") and name[1:] in files.PATH_METHODS:
            return self._joined(sources, "/", depth)
        if name == "os.path.dirname" or value.name == "parent":
            return [self._parent(spelling) for spelling in self.of(sources[0], depth)]
        if made and (files.listed(made.call) or files.looked_for(made.call)):
            return None  # each call has an answer of its own
        key = name or value.name or type(operator or node).__name__
        operands = self._joined(sources, _MARK, depth)
        return [Spelling(each.needs, self._mark((key, each.text))) for each in operands]

    def _parent(self, path: Spelling) -> Spelling:
        above = "/".join(path.parts[:-1])
        return Spelling(path.needs, above or self._mark(("parent", path.text)))

    def _joined(self, values: Sequence[Value], gap: str, depth: int) -> list[Spelling]:
        found = self.of(values[0], depth)
        for value in values[1:]:
            pairs = product(found, self.of(value, depth))
            longer = (Spelling(a.needs & b.needs, a.text + gap + b.text) for a, b in pairs)
            found = [each for each in longer if each.needs][: limits.OPTIONS]
        return found
