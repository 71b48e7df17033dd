"""Data that was cut to one shard before it was pickled, and that the copy cuts again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import classes, pickling, slices
from shardlint.backward.pickling import Carried, Harm, RoundTrip
from shardlint.backward.refs import Frame, Guard, Ref
from shardlint.backward.values import Instance


def by_constructor(trip: RoundTrip) -> Iterator[Harm]:
    entries = [entry for entry in trip.shard if entry.parameter]
    made = classes.construction(Instance(trip.cls)) if entries else ()
    put_back = {entry.attribute for entry in trip.others if not entry.parameter}
    for sent in (entry for entry in trip.others if entry.attribute not in put_back):
        for _, _, value in pickling.assignments(made, sent.attribute):
            offsets = [(value, entry) for entry in entries if _is_offset(value, entry)]
            for data, entry in (*_cuts(value, entries), *offsets):
                if sent.parameter in _inputs(data) and _always(data, entries):
                    yield Harm("resliced", entry, value)


def by_setstate(trip: RoundTrip) -> Iterator[Harm]:
    entries = [entry for entry in trip.shard if not entry.parameter]
    restoring = pickling.restoring(trip.cls) if entries else []
    for attribute in dict.fromkeys(name for frame in restoring for name in _assigned(frame)):
        for _, _, value in pickling.assignments(restoring, attribute):
            cuts = [*_cuts(value, entries), *((value, e) for e in entries if _is_offset(value, e))]
            for data, entry in cuts if _is_sent(trip, attribute) else ():
                is_cut = _reads_old_value(data, attribute) and _always(data, entries)
                if is_cut and not _is_put_back(restoring[0], attribute, entries):
                    yield Harm("resliced", entry, value)


def _is_put_back(setstate: Frame, attribute: str, entries: list[Carried]) -> bool:
    """Whether the last thing that `__setstate__` does about an attribute is to restore it."""
    tree = setstate.tree
    helpers = (frame.call.site for frame in classes.with_helpers(setstate) if frame.call)
    called = [tree.order(site.node) for site in helpers if site.frame is setstate]
    for _, target, value in list(pickling.assignments([setstate], attribute))[-1:]:
        is_last = tree.order(target.node) > max(called, default=0) and not target.guards
        return is_last and not any(_cuts(value, entries))
    return False


def _assigned(frame: Frame) -> list[str]:
    own = classes.self_name(frame) + "."
    return [key.removeprefix(own) for key in frame.scope.bindings if key.startswith(own)]


def _is_sent(trip: RoundTrip, attribute: str) -> bool:
    """A hook that names an attribute without reading it stores something else under that name."""
    if any(entry.attribute == attribute for entry in trip.others):
        return True
    strings = (syntax.string(node) for f in trip.frames for node in syntax.walk(f.scope.node))
    return bool(trip.bulk) and attribute not in strings


def _inputs(value: Ref) -> set[str]:
    return {source.name for source in slices.sources(value)} - {""}


def _reads_old_value(data: Ref, attribute: str) -> bool:
    """As opposed to one that the same method has just made anew."""
    reads = (source for source in slices.sources(data) if source.name == attribute)
    origins = (list(slices.assigned(r.frame, r.node, syntax.dotted(r.node))) for r in reads)
    return any(all(map(_is_part_of_state, assigned)) for assigned in origins)


def _is_part_of_state(value: Ref) -> bool:
    """Whether it is unpacked from the argument of `__setstate__`."""
    scope = value.frame.scope
    return bool(value.via) and scope.name == "__setstate__" and value.text in scope.parameters


def _always(cut: Ref, entries: list[Carried]) -> bool:
    """Whether nothing but the shard state decides if the cut is made."""

    def is_neutral(guard: Guard) -> bool:
        words = syntax.names_in(guard.test.node)
        is_asserted = isinstance(guard.test.parent.node, cst.Assert)
        return is_asserted or any(entry.spellings & words for entry in entries)

    return all(map(is_neutral, cut.guards))


def _is_offset(value: Ref, entry: Carried) -> bool:
    """Whether the shard's index is added into a number."""
    match value.node:
        case cst.BinaryOperation(operator=cst.Add()):
            return entry.is_index and bool(entry.spellings & syntax.names_in(value.node))
    return False


def _cut(node: cst.CSTNode) -> tuple[cst.CSTNode, Sequence[cst.CSTNode]]:
    """The data that an expression takes a part of, and what picks the part."""
    match node:
        case cst.Subscript(value=data, slice=[cst.SubscriptElement(cst.Slice()), *_]):
            return data, node.slice
        case cst.Subscript(value=data) if syntax.last_name(data).endswith(("split", "chunk")):
            return data, node.slice
        case cst.Call(func=cst.Attribute(value=data, attr=cst.Name("shard"))):
            return data, node.args
        case cst.Call(args=[data, *bounds]) if syntax.last_name(node) == "islice":
            return data, bounds
        case cst.CompFor():
            return node.iter, [test for test in node.ifs if "%" in syntax.code(test)]
    return node, ()


def _cuts(value: Ref, entries: list[Carried]) -> Iterator[tuple[Ref, Carried]]:
    """The data that the shard state cuts on the way to a value."""
    for source in slices.sources(value, into_calls=True):
        frame, (data, picks) = source.frame, _cut(source.node)
        words = {word for pick in picks for word in _inputs(frame.anywhere(pick))}
        if entry := next((entry for entry in entries if entry.spellings & words), None):
            yield frame.anywhere(data), entry
