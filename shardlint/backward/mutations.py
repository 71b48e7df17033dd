"""What a container holds after it is changed in place."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.analysis.concrete.scopes import Binding
from shardlint.backward import calls, containers
from shardlint.backward.refs import Call, Fact, Frame, Ref
from shardlint.backward.values import Array, Map, Seq, Unknown, Value

_MOST_ITEMS = 8


def changed(frame: Frame, binding: Binding) -> Iterator[Fact]:
    target = binding.target
    assert isinstance(target, (cst.Subscript, cst.Attribute))
    container = frame.ref(target.value)
    for fact in container.facts:
        if isinstance(target, cst.Attribute):
            if fact.value == Unknown() and target.attr.value in ("add", "update"):
                continue  # in a loop, the receiver is what it was on the first round
            call = calls.arguments(frame.ref(binding.source))
            yield fact.of(_after_call(fact.value, target.attr.value, call))
        else:
            index = syntax.index(target)
            key = containers.key_of(frame.ref(index) if index else None)
            is_deleted = isinstance(binding.source, cst.Del)
            stored = None if is_deleted else frame.ref(binding.source, binding.via)
            yield fact.of(_with_item(fact.value, key, stored))


def _with_item(value: Value, key: object, stored: Ref | None) -> Value:
    if isinstance(value, Map):
        if key is ...:  # any entry may have been replaced
            return Map(((key, stored),) if stored else (), closed=False)
        if stored:
            return containers.merged(value, Map(((key, stored),)))
        return Map(tuple(entry for entry in value.entries if entry[0] != key), value.closed)
    if isinstance(value, Array) and value.tree and stored and isinstance(key, str):
        return Map(((..., stored.holding(value)), (key, stored)), closed=False)
    if isinstance(value, Seq):
        if stored and isinstance(key, int) and 0 <= key < value.placed:
            items = (*value.items[:key], stored, *value.items[key + 1 :])
            return Seq(value.kind, items, value.placed, value.closed, value.length)
        return Seq(value.kind, (stored,), length=value.length) if stored else _grown(value)
    return value


def _grown(value: Seq, *added: Ref) -> Seq:
    return Seq(value.kind, tuple(dict.fromkeys(value.items + added))[-_MOST_ITEMS:])


def _after_call(value: Value, method: str, call: Call) -> Value:
    first = call.arg(0)
    if isinstance(value, Seq):
        if first and method in ("extend", "update"):
            return _grown(value, first.part("element"))
        return _grown(value, *(call.args[-1:] if method not in ("pop", "remove") else ()))
    if isinstance(value, Map):
        if method == "update":
            given = containers.as_map(first) if first else Map((), not call.is_open)
            kept = value if given.closed else Map((), closed=False)
            return containers.merged(containers.merged(kept, given), Map(call.keywords))
        if method == "pop":
            return _with_item(value, containers.key_of(first), None)
        if method == "setdefault" and (default := call.arg(1)):
            return containers.merged(Map(((containers.key_of(first), default),)), value)
        return Map(())
    return value
