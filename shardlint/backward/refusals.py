"""Where a constructor or `__setstate__` refuses the shard state that it is given."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import calls, classes, flow, guards, narrowing, pickling, slices
from shardlint.backward.pickling import Carried, Harm, RoundTrip
from shardlint.backward.refs import Call, Frame, Guard, Ref
from shardlint.backward.values import Class, Const, Instance, Rank

_EQUALITIES: dict[type, bool] = {
    cst.Equal: True,
    cst.In: True,
    cst.NotEqual: False,
    cst.NotIn: False,
}


class _Refusal(NamedTuple):
    """The function raises `when` that holds, if the guards `around` let it get there."""

    when: Guard
    around: tuple[Guard, ...]


def _refusals(frame: Frame) -> Iterator[_Refusal]:
    for node in syntax.walk(frame.scope.node):
        if isinstance(node, (cst.Assert, cst.Raise)) and frame.tree.scope(node) is frame.scope:
            around = frame.ref(node).guards
            if isinstance(node, cst.Assert):
                yield _Refusal(Guard(frame.ref(node.test), False), around)
            elif around and frame.tree.within(node, around[-1].test.parent.node):
                yield _Refusal(around[-1], around[:-1])


def _strings(node: cst.CSTNode) -> set[str]:
    return set(filter(None, map(syntax.string, syntax.walk(node))))


def unexpected_keywords(trip: RoundTrip) -> Iterator[Harm]:
    """The shard goes by keyword to a constructor that has no such parameter."""
    nodes = (node for frame in trip.frames for node in syntax.walk(frame.scope.node))
    if any(isinstance(node, cst.CompIf) for node in nodes):
        return
    is_spread = trip.bulk == "__dict__" and _spreads_state(trip.cls)
    for entry in trip.shard:
        keyword = entry.parameter or entry.attribute * is_spread
        if keyword and (at := _refusing(trip.cls, keyword)):
            yield Harm("unexpected", entry, at, certain=True)


def _spreads_state(cls: Class) -> bool:
    """Whether `__setstate__` passes all of its state to `__init__`."""
    for frame in pickling.restoring(cls)[:1]:
        whole = {name for name in frame.scope.parameters if len(frame.tree.reads(name)) == 1}
        inits = (node for node in frame.scope.calls if syntax.dotted(node.func) == "self.__init__")
        return any(
            a.star == "**" and syntax.dotted(a.value) in whole for n in inits for a in n.args
        )
    return False


def _refusing(cls: Class, keyword: str) -> Ref | None:
    """The place where a class's constructor turns down a keyword that it does not know."""
    if not (init := classes.method(Instance(cls), "__init__")):
        field = classes.fields(cls).get(keyword)
        options = (n for n in syntax.walk(field.node) if isinstance(n, cst.Call)) if field else ()
        flags = filter(None, (syntax.keyword(node, "init") for node in options))
        return field if any(syntax.dotted(flag.value) == "False" for flag in flags) else None
    if keyword in init.scope.parameters:
        return None
    if not any(p.star == "**" for p in init.scope.parameters.values()):
        return init.definition
    made = classes.construction(Instance(cls))
    bodies = (*(entry.frame for entry in classes.lineage(cls)), *made)
    if any(keyword in {*f.scope.parameters, *_strings(f.scope.node)} for f in bodies):
        return None
    tests = (when.test for frame in made for when, _ in _refusals(frame))
    return next(filter(_asks_for_leftovers, tests), None)


def _asks_for_leftovers(test: Ref) -> bool:
    """`if kwargs:` or `if set(kwargs) - known:`, where the class spells out what it knows."""
    rest = {name for name, p in test.frame.scope.parameters.items() if p.star == "**"}
    differences = (
        source.node.left
        for source in slices.sources(test)
        if isinstance(source.node, cst.BinaryOperation)
        and isinstance(source.node.operator, cst.Subtract)
    )
    is_bare = test.text.removeprefix("not ") in rest
    return is_bare or any(rest & syntax.names_in(keys) for keys in differences)


def doubled_keywords(trip: RoundTrip) -> Iterator[Harm]:
    """The shard is in the `**` of a factory that also passes its own."""
    for function, *_ in pickling.results(trip.frames[0]):
        for frame in filter(None, map(calls.frame_for, calls.resolve(function, Call(function)))):
            rest = {name for name, p in frame.scope.parameters.items() if p.star == "**"}
            untouched = {name for name in rest if len(frame.tree.reads(name)) == 1}
            for node in frame.scope.calls:
                if any(a.star == "**" and syntax.dotted(a.value) in untouched for a in node.args):
                    for entry in trip.shard:
                        is_in_rest = entry.parameter not in frame.scope.parameters
                        if is_in_rest and syntax.keyword(node, entry.parameter):
                            yield Harm("rejected", entry, frame.ref(node), certain=True)


def rejected_arguments(trip: RoundTrip) -> Iterator[Harm]:
    passed = [entry for entry in trip.shard if entry.parameter]
    for frame in classes.construction(_sample_copy(trip, passed)) if passed else ():
        for when, around in _refusals(frame):
            test = when.test
            words = syntax.names_in(test.node) | _strings(test.node)
            entry = next((e for e in passed if e.spellings & words), None)
            if not entry or (is_reached := guards.all_hold(around)) is False:
                continue
            if guards.truth(test) is when.holds:
                asks_if_given = _strings(test.node) or any(
                    map(narrowing.none_test, syntax.walk(test.node))
                )
                yield Harm("rejected", entry, test, certain=bool(asks_if_given and is_reached))
            elif _insists_on_own_rank(when):
                yield Harm("rejected", entry, test)


def _sample_copy(trip: RoundTrip, passed: list[Carried]) -> Instance:
    """The copy of shard 3 of 8. Of the other arguments, only properties are known."""
    hook = trip.hook
    original = hook.holding(Instance(trip.cls))
    keywords = {}
    for name in sorted(pickling.constructor_parameters(trip.cls) - {"self", "args", "kwargs"}):
        is_computed = trip.bulk == "reflection" and classes.member(trip.cls, name)
        keywords[name] = original.part("attribute", name) if is_computed else hook.part("opaque")
    for entry in passed:
        keywords[entry.parameter] = hook.holding(Const(3 if entry.is_index else 8))
    return Instance(trip.cls, Call(hook, (), tuple(keywords.items())))


def _insists_on_own_rank(when: Guard) -> bool:
    for node, holds in narrowing.atoms(*when.condition):
        symbol = node.comparisons[0].operator if isinstance(node, cst.Comparison) else None
        if _EQUALITIES.get(type(symbol)) is (not holds):
            parts = (n for n in syntax.walk(node) if isinstance(n, (cst.Name, cst.Call)))
            if any(_is_own_rank(when.test.at(part)) for part in parts):
                return True
    return False


def _is_own_rank(ref: Ref) -> bool:
    return bool(ref.values) and all(isinstance(v, Rank) and v.kind != "named" for v in ref.values)


def rejected_state(trip: RoundTrip) -> Iterator[Harm]:
    """`__setstate__` restores everything, and then code refuses an object that has a shard."""
    frames = pickling.restoring(trip.cls)
    if not frames or not {"__dict__", "setattr", "vars"} & syntax.names_in(frames[0].scope.node):
        return
    for entry in (entry for entry in trip.shard if not entry.parameter):
        is_reset = any(pickling.assignments(frames[:1], entry.attribute))
        for frame in frames[:1] if is_reset else frames:
            for when, around in _refusals(frame):
                atoms = list(narrowing.atoms(*when.condition))
                if all(_is_about_presence(node) for node, _ in atoms):
                    yield from _refuses_presence(entry, when, atoms, not around)


def _is_about_presence(test: cst.BaseExpression) -> bool:
    """Whether a test asks if something is set, as opposed to comparing its value."""
    is_flag = bool(syntax.dotted(test)) or syntax.last_name(test) == "hasattr"
    return is_flag or bool(narrowing.none_test(test))


def _refuses_presence(
    entry: Carried, when: Guard, atoms: list[flow.Condition], is_reached: bool
) -> Iterator[Harm]:
    for node, holds in atoms:
        tested = narrowing.none_test(node)
        if tested and tested[1] != holds and syntax.last_name(tested[0]) == entry.attribute:
            yield Harm("rejected", entry, when.test)
        elif holds and syntax.last_name(node) == "hasattr" and entry.attribute in _strings(node):
            yield Harm("rejected", entry, when.test, certain=is_reached and len(atoms) == 1)
