"""Sets of known strings, as in a check of a dictionary's keys. Their order stays unknown."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from shardlint.analysis.contexts import Site
from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    MISSING,
    Call,
    Const,
    Items,
    Map,
    Seq,
    Value,
    constant,
    possible,
)
from shardlint.libraries.registry import table

_MEMBERS = ("members",)  # the cell with them, and with the items that they are true of
_OPERATORS: dict[object, Callable[[Any, Any], Any]] = {
    "-": operator.sub,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_METHODS = ("difference", "intersection", "isdisjoint", "issubset", "issuperset", "union")


def _members(run: Run, value: Value) -> frozenset[str] | None:
    keys: list[object] = [None]
    if isinstance(value, Map):
        entries = run.entries(value)
        keys = [key if MISSING not in possible(entry) else None for key, entry in entries.items()]
    elif isinstance(value, Seq):
        items, known = value.cells.get(_MEMBERS, (None, None))
        if items is value.items:
            return frozenset(known)
        keys = [*map(constant, value.items.placed), *[None] * (value.items.rest is not None)]
    texts = [key for key in keys if isinstance(key, str)]
    return frozenset(texts) if len(texts) == len(keys) else None


def _result(run: Run, found: bool | frozenset[str], site: Site) -> Value:
    if isinstance(found, bool):
        return Const(found)
    held = Items(tuple(map(Const, sorted(found))))
    if len(found) > 1:
        held = Items((), run.element(held), Const(len(found)))
    made = run.seq("set", held, site)
    made.cells[_MEMBERS] = (made.items, found)
    return made


def of(run: Run, value: Value, site: Site) -> Value | None:
    found = _members(run, value)
    return None if found is None else _result(run, found, site)


@table.function(".__operator__", "set.__compare__", "view.__compare__")
def _operator(run: Run, call: Call) -> Value | None:
    symbol, *sides = call.values
    if not all(isinstance(side, Seq) and side.kind in ("set", "view") for side in sides):
        return None
    left, right = (_members(run, side) for side in sides)
    if left is None or right is None or constant(symbol) not in _OPERATORS:
        return None
    return _result(run, _OPERATORS[constant(symbol)](left, right), call.site)


@table.function(*(f"set.{name}" for name in _METHODS))
def _method(run: Run, call: Call) -> Value | None:
    if len(call.args) != 1 or call.is_open:
        return None
    own, other = _members(run, call.receiver), _members(run, call.args[0].value)
    if own is None or other is None:
        return None
    return _result(run, getattr(own, call.name.removeprefix("set."))(other), call.site)


@table.function("set.__contains__")
def _contains(run: Run, call: Call) -> Value | None:
    wanted = constant(call.value(0))
    own = _members(run, call.receiver) if isinstance(wanted, str) else None
    return None if own is None else Const(wanted in own)
