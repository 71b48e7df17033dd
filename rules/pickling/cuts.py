"""Data that was cut to one shard before it was pickled, and that the copy cuts again."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from shardlint.analysis import limits
from shardlint.analysis.conditions import Cond
from shardlint.analysis.contexts import Context, Site, Way
from shardlint.analysis.events import Called
from shardlint.analysis.run import Run, Seen
from shardlint.analysis.values import (
    REST,
    Holder,
    Instance,
    Map,
    Number,
    Rank,
    Sampled,
    Seq,
    Unknown,
    Value,
    ancestry,
    possible,
)
from shardlint.libraries import names
from shardlint.libraries.python.pickle import TAKE_A_SHARE

from .experiments import Trace
from .trips import Trip

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "/",
    ast.Mod: "%",
}
_UNDOING = ({"+", "-"}, {"*", "/"}, {"%"})  # as in rounding, which changes nothing the second time


class Cut(NamedTuple):
    """An operation by which the shard changes some `data`. Arithmetic has an `operator`."""

    site: Site
    context: Context
    data: Value
    by: tuple[Value, ...]
    operator: str = ""


def _key(value: Value) -> int:
    """A value keeps its cells when its trail grows."""
    return id(value.cells if isinstance(value, Holder) else value)


def _varying(*values: Value, since: int = 0) -> tuple[Value, ...]:
    """The shard's numbers that went into some values, not counting those made before a time."""

    def is_older(value: Value) -> bool:
        return isinstance(value, Unknown) and value.born < since

    sources = (source for value in values for source in ancestry(value, is_older))
    return tuple(s for s in sources if len(set(getattr(s, "samples", ()))) > 1 or _name_of(s))


def _name_of(value: Value) -> str:
    """Of a shard's number in an object that the run cannot see into, such as `config.shard_id`."""
    name = value.name if isinstance(value, Unknown) else ""
    return name if names.is_shard_name(name) and name.strip("_") != "rank" else ""


def _has_rank(by: tuple[Value, ...]) -> bool:
    named = filter(None, map(_name_of, by))
    return any(isinstance(v, Rank) for v in by) or not all(map(names.is_shard_total, named))


class Lineage:
    """What each value of an experiment was made of. A list, unlike an array, does not know."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._inputs: dict[int, list[Value]] = {}
        self._cuts: dict[int, list[Cut]] = {}
        self._strided: dict[Context, Cut] = {}
        latest: dict[ast.AST, Value] = {}
        for seen in trace.seen:
            latest[seen.node] = seen.value
            self._read(seen, latest)
        for event in trace.events:
            if isinstance(event, Called):
                self._called(event)

    def _read(self, seen: Seen, latest: dict[ast.AST, Value]) -> None:
        node, site = seen.node, Site(seen.frame.path, seen.node)
        parts = [latest[child] for child in _operands(node) if child in latest]
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod) and len(parts) == 2:
            self._note_stride(seen, *parts)
        for value in possible(seen.value):
            is_new = isinstance(value, Holder) and value.born >= self._trace.start.time
            if not is_new or _key(value) in self._inputs:
                continue
            self._inputs[_key(value)] = parts
            cuts = self._cuts.setdefault(_key(value), [])
            if isinstance(node, ast.Subscript) and len(parts) == 2:
                by = _varying(*_pickers(parts[1]))
                cuts += [Cut(site, seen.context, parts[0], by)] * bool(by)
            elif isinstance(node, _COMPREHENSIONS):
                cuts += [cut for loop, cut in self._strided.items() if loop.site.node is node]

    def _note_stride(self, seen: Seen, left: Value, right: Value) -> None:
        """`i % n` picks by position, so it thins a list out again. A hash would not."""
        is_position = any(
            isinstance(v, Number) and v.cause == "a loop index" for v in ancestry(left)
        )
        loops = (link for link in seen.context.links(Way.LOOP) if isinstance(link.detail, Value))
        if is_position and (by := _varying(right)) and (loop := next(loops, None)):
            self._strided[loop] = Cut(loop.site, loop, loop.detail, by)

    def _called(self, event: Called) -> None:
        call = event.call
        if call.name == ".append":
            loops = [self._strided[k] for k in event.context.links(Way.LOOP) if k in self._strided]
            self._cuts.setdefault(_key(call.receiver), []).extend(loops)
        elif call.name in TAKE_A_SHARE and call.values:
            data, *others = (call.receiver, *call.values) if call.name[0] == "." else call.values
            if _has_rank(by := _varying(*others)):
                cut = Cut(event.site, event.context, data, by)
                self._cuts.setdefault(_key(event.result), []).append(cut)

    def _arithmetic(self, value: Value) -> Iterator[Cut]:
        if not isinstance(value, Unknown) or not value.at or value.born < self._trace.start.time:
            return
        operator = _OPERATORS.get(type(getattr(value.at.node, "op", None)))
        if operator and len(value.sources) == 2:
            orders = [value.sources, *[value.sources[::-1]] * (operator in "+*")]
            for data, other in orders:
                by = _varying(other, since=self._trace.start.time)
                if _has_rank(by) or (by and isinstance(other, Sampled) and operator in "*/%"):
                    yield Cut(value.at, self._trace.start, data, by, operator)

    def behind(self, value: Value) -> list[Value]:
        """A value, and all that went into it."""
        found, keys = [value], {_key(value)}
        for each in found:
            near = possible(each) if len(possible(each)) > 1 else self._made_of(each)
            for source in near if len(found) < limits.SOURCES else ():
                if _key(source) not in keys:
                    keys.add(_key(source))
                    found.append(source)
        return found

    def _made_of(self, value: Value) -> list[Value]:
        own = value.sources if isinstance(value, Unknown) else ()
        cut = (cut.data for cut in self._cuts.get(_key(value), ()))
        return [*self._inputs.get(_key(value), ()), *own, *cut]

    def cuts(self, value: Value) -> list[Cut]:
        """Those on the way to a value, unless some undo the others."""
        found = [
            cut
            for source in self.behind(value)
            for cut in (*self._cuts.get(_key(source), ()), *self._arithmetic(source))
        ]
        by_count = {cut.operator for cut in found if not _has_rank(cut.by)}
        by_rank = {cut.operator for cut in found if _has_rank(cut.by)}
        is_undone = any(pair <= by_count for pair in _UNDOING) or _UNDOING[0] <= by_rank
        return [cut for cut in found if not (cut.operator and (is_undone or cut.operator == "%"))]


def _operands(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.keyword, ast.Starred)):
            yield child.value
        else:
            yield child.iter if isinstance(child, ast.comprehension) else child


def _pickers(key: Value) -> Iterator[Value]:
    """Of a slice its start and step, since cutting at the same end twice changes nothing."""
    for option in possible(key):
        if isinstance(option, Seq) and option.kind == "slice":
            yield from option.items.placed[::2]
        elif isinstance(option, Seq) and option.kind == "tuple":
            yield from (picker for part in option.items.placed for picker in _pickers(part))
        elif isinstance(option, Rank):
            yield option


def _pairs(
    run: Run, old: Value, new: Value, when: Cond, depth: int = 2
) -> Iterator[tuple[Value, Value, Cond]]:
    """The same thing in the original and in the copy, also inside a record or a dictionary."""
    for before, was in run.options(old):
        for after, now in run.options(new):
            both = when & before & after
            if not both or _key(was) == _key(now):
                continue
            yield was, now, both
            if depth and isinstance(was, (Instance, Map)) and isinstance(now, (Instance, Map)):
                inside = run.entries(now)
                for name, part in run.entries(was).items():
                    if name in inside and name is not REST:
                        yield from _pairs(run, part, inside[name], both, depth - 1)


def repeated(trip: Trip) -> Iterator[tuple[str, Cut]]:
    """Each attribute that the copy makes by cutting the original's share of it."""
    run, original = trip.run, trip.original
    making, again = Lineage(original.making), cache(lambda: Lineage(trip.trace))
    for name, new in trip.attributes.items():
        old = original.instance.cells.get(name)
        for was, now, when in _pairs(run, old, new, run.logic.true) if old else ():
            for cut in again().cuts(now) if isinstance(was, Holder) and making.cuts(was) else ():
                is_same_data = _key(was) in map(_key, again().behind(cut.data))
                if is_same_data and trip.trace.surely(cut.context, when):
                    yield name, cut
