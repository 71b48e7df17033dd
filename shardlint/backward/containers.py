"""Lists, tuples and dictionaries: making them and taking them apart."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import calls, classes
from shardlint.backward.models import objects, records, slicing
from shardlint.backward.refs import Fact, Ref
from shardlint.backward.values import (
    Array,
    Const,
    Instance,
    Lib,
    Made,
    Map,
    Scalar,
    Seq,
    Unknown,
    library_of,
)

_KINDS: dict[type, Any] = {
    cst.Tuple: "tuple",
    cst.List: "list",
    cst.Set: "set",
    cst.ListComp: "list",
    cst.SetComp: "set",
    cst.GeneratorExp: "iterator",
}


def display(ref: Ref, node: Any) -> list[Fact]:
    if isinstance(node, cst.Dict):
        whole = Map(())
        for element in node.elements:
            value = ref.at(element.value)
            if isinstance(element, cst.DictElement):
                whole = merged(whole, Map(((key_of(ref.at(element.key)), value),)))
            else:
                whole = merged(whole, as_map(value))
        return [Fact(whole)]
    if isinstance(node, cst.DictComp):
        return [Fact(Map(((..., ref.at(node.value)),)))]
    kind = _KINDS[type(node)]
    if isinstance(node, (cst.ListComp, cst.SetComp, cst.GeneratorExp)):
        clause = node.for_in
        is_plain = not clause.ifs and not clause.inner_for_in
        length = ref.at(clause.iter).part("length") if is_plain else None
        return [Fact(Seq(kind, (ref.at(node.elt),), length=length))]
    starred = [isinstance(element, cst.StarredElement) for element in node.elements]
    items = [ref.at(element.value) for element in node.elements]
    items = [
        item.part("element") if star else item for item, star in zip(items, starred, strict=True)
    ]
    placed = starred.index(True) if any(starred) else len(items)
    length = None if any(starred) else ref.holding(Const(len(items), (ref,)))
    return [Fact(Seq(kind, tuple(items), placed, not any(starred), length))]


def key_of(ref: Ref | None) -> Any:
    constant = ref and ref.constant
    return constant.value if constant else ...


def as_map(ref: Ref) -> Map:
    """The one dictionary that `ref` is, or else one of which nothing is known."""
    maps = [value for value in ref.values if isinstance(value, Map)]
    if not maps:
        return Map((), closed=False)
    return maps[0] if len(ref.values) == 1 else replace(maps[0], closed=False)


def merged(first: Map, second: Map) -> Map:
    replaced = {key for key, _ in second.entries} - {...}
    kept = tuple(entry for entry in first.entries if entry[0] not in replaced)
    return Map((kept + second.entries)[-64:], first.closed and second.closed)


def subscript(ref: Ref, node: cst.Subscript) -> Sequence[Fact]:
    base, index = ref.at(node.value), syntax.index(node)
    key = key_of(ref.at(index) if index else None)
    found: list[Fact] = []
    for fact in base.facts:
        if isinstance(fact.value, Lib):
            found += objects.subscript(fact.value, key, ref)
        elif isinstance(fact.value, Map) or key is not ...:
            found += item(fact, ref, key)
        elif isinstance(fact.value, Seq) and index:
            found += element(fact, ref)
        else:
            found += slicing.rows(fact, ref, node)
    return found


def _all_of(fact: Fact, parts: Iterable[Ref]) -> Iterator[Fact]:
    return fact.then(part for ref in parts for part in ref.facts)


def _unknown_part(fact: Fact, at: Ref) -> Fact:
    return fact.of(Unknown(at, library_of(fact.value)))


def item(fact: Fact, at: Ref, key: Any) -> Iterator[Fact]:
    match value := fact.value:
        case Seq() if isinstance(key, int):
            if 0 <= key < value.placed or (value.closed and -value.placed <= key < 0):
                yield from _all_of(fact, [value.items[key]])
            elif not value.closed:
                rest = value.items[value.placed if key >= 0 else 0 :]
                yield from _all_of(fact, rest) if rest else [_unknown_part(fact, at)]
        case Map():
            matching = [ref for k, ref in value.entries if key is ... or k is ... or k == key]
            exact = [ref for k, ref in value.entries if k == key and k is not ...]
            parts = list(_all_of(fact, exact or matching))
            is_sure = exact and value.closed and len(matching) == 1
            yield from parts if exact else (part._replace(loose=True) for part in parts)
            if not is_sure:
                yield _unknown_part(fact, at)
        case Array(tree=True) if isinstance(key, str) or value.kind in ("batch", "ragged"):
            yield fact
        case Array(dims=(_,), closed=True, kind="") if isinstance(key, int):
            yield fact.of(Scalar(value.library, "one element of an array"))
        case Array(dims=(_, _, *_), kind="", tree=False) if isinstance(key, int):
            yield fact.of(Array(value.library, value.dims[1:], value.closed))
        case Array(kind="keys", closed=True):
            yield fact.of(Scalar("jax", "a PRNG key", content="key"))
        case Instance() if (plain := records.plain(value, at)) != value:
            yield from item(fact.of(plain), at, key)
        case Instance() if isinstance(key, str) and records.takes_any_name(value):
            yield from fact.then(at.holding(value).part("attribute", key).facts, trail=False)
        case Made() if isinstance(key, str):
            yield from fact.then(at.holding(value).part("attribute", key).facts, trail=False)
        case Const(None):
            return
        case _:
            yield _unknown_part(fact, at)


def unpack(fact: Fact, at: Ref, position: int, count: int | None) -> Iterable[Fact]:
    """`count` is the number of targets. A sequence of another length is meant for other code."""
    if isinstance(fact.value, Seq) and fact.value.closed and count not in (None, fact.value.placed):
        return []
    if isinstance(fact.value, Array) and fact.value.tree:
        return [fact]
    if isinstance(fact.value, Made):
        return objects.unpack(fact, fact.value, at, position)
    if isinstance(fact.value, Seq) and fact.value.kind in ("set", "iterator", "view"):
        return element(fact, at)
    return item(fact, at, position)


def element(fact: Fact, at: Ref) -> Iterable[Fact]:
    match value := fact.value:
        case Seq():
            return _all_of(fact, value.items[:8]) if value.items or value.closed else [at.unknown]
        case Map():
            keys = [Fact(Const(key)) if key is not ... else at.unknown for key, _ in value.entries]
            return fact.then(keys if value.closed else [*keys, at.unknown])
        case Instance() if frame := classes.method(value, "__iter__"):
            iterators = [f for f in calls.returned(frame) if not isinstance(f.value, Instance)]
            return fact.then((p for f in iterators for p in element(f, at)), trail=False)
        case Made():
            return objects.element(fact, value, at)
        case Const(None):
            return []
    return (
        item(fact, at, 0)
        if isinstance(value, Array) and not value.tree
        else [_unknown_part(fact, at)]
    )


def leaf(fact: Fact, at: Ref, depth: int = 4) -> Iterator[Fact]:
    """The leaves of a pytree."""
    value = fact.value
    parts = branches(fact, at)
    if parts is None:
        is_tree = isinstance(value, Array) and value.tree
        yield fact.of(replace(value, tree=False)) if is_tree and isinstance(value, Array) else fact
    elif depth:
        for inner in _all_of(fact, [part for _, part in parts[:16]]):
            yield from leaf(inner, at, depth - 1)


def branches(fact: Fact, at: Ref) -> list[tuple[Any, Ref]] | None:
    """The children of a pytree node, by key; None for a leaf."""
    match value := fact.value:
        case Seq("list" | "tuple"):
            return [(i if i < value.placed else ..., part) for i, part in enumerate(value.items)]
        case Map():
            return list(value.entries)
        case Instance() if value.call and is_pytree(value):
            holder = value.call.site.holding(value)
            fields = classes.fields(value.cls)
            traced = [
                n for n, field in fields.items() if "pytree_node" not in syntax.code(field.node)
            ]
            return [(name, holder.part("attribute", name)) for name in traced]
        case Made():
            return objects.branches(value)
    return None


def is_pytree(instance: Instance) -> bool:
    bases = classes.library_bases(instance.cls)
    frame = instance.cls.frame
    decorators = cst.ensure_type(frame.scope.node, cst.ClassDef).decorators
    applied = [v for d in decorators for v in (frame.closure or frame).ref(d.decorator).values]
    bases += [value.name for value in applied if isinstance(value, Lib)]
    kinds = {
        "typing.NamedTuple",
        "flax.struct.PyTreeNode",
        "flax.struct.dataclass",
        "chex.dataclass",
    }
    return not kinds.isdisjoint(bases)


def length(fact: Fact, at: Ref) -> Iterable[Fact]:
    match value := fact.value:
        case Seq(length=Ref() as size) | Array(dims=(Ref() as size, *_), tree=False):
            return fact.then(size.facts)
    return [fact.of(Scalar(cause="a length"))] if type(value) is not Const else []


def enter(fact: Fact, at: Ref) -> Iterable[Fact]:
    if isinstance(fact.value, Instance) and (frame := classes.method(fact.value, "__enter__")):
        return fact.then(calls.returned(frame), trail=False)
    is_generator = isinstance(fact.value, Seq) and fact.value.kind == "iterator"
    return element(fact, at) if is_generator else [fact]


def mapped(fact: Fact, at: Ref) -> Iterable[Fact]:
    """An argument as a mapped function sees it: arrays have lost an axis."""
    return [_unknown_part(fact, at) if isinstance(fact.value, (Array, Seq, Map)) else fact]


PROJECTIONS: dict[str, Callable[..., Iterable[Fact]]] = {
    function.__name__: function for function in (item, unpack, element, leaf, length, enter, mapped)
}
