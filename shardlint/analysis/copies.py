"""What goes wrong in the copy that a pickle round trip makes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

import libcst as cst

from shardlint.analysis import (
    calls,
    classes,
    departures,
    guards,
    narrowing,
    pickling,
    slices,
    syntax,
)
from shardlint.analysis.models import callbacks, naming
from shardlint.analysis.pickling import Carried, RoundTrip
from shardlint.analysis.refs import Call, Frame, Guard, Ref
from shardlint.analysis.values import Const, Instance, Rank

_TO_OTHER_RANKS = frozenset(
    {
        *callbacks.SPAWNERS,
        *(f"torch.distributed.{n}_object_list" for n in ("broadcast", "scatter", "send")),
    }
)


class Harm(NamedTuple):
    """`at` is where it happens. `certain` says that every round trip fails."""

    kind: Literal["rejected", "unexpected", "resliced", "moved"]
    entry: Carried
    at: Ref
    certain: bool = False


def harm(trip: RoundTrip) -> Harm | None:
    searches = (_unexpected, _rejected_argument, _rejected_state, _resliced, _moved)
    return next((found for search in searches for found in search(trip)), None)


def _unexpected(trip: RoundTrip) -> Iterator[Harm]:
    init = classes.method(Instance(trip.cls), "__init__")
    if init and not any(p.star == "**" for p in init.scope.parameters.values()):
        if trip.frames[0].scope.name != "__getstate__":
            for entry in trip.shard:
                if (
                    entry.parameter
                    and not entry.written
                    and entry.parameter not in init.scope.parameters
                ):
                    is_filtered = any(
                        isinstance(n, cst.CompIf)
                        for f in trip.frames
                        for n in syntax.walk(f.scope.node)
                    )
                    if not is_filtered:
                        yield Harm(
                            "unexpected", entry, (init.closure or init).ref(init.scope.node), True
                        )


def _refusals(frame: Frame) -> Iterator[tuple[Guard, tuple[Guard, ...]]]:
    """Each condition under which a function raises, with the conditions for getting there."""
    for node in syntax.walk(frame.scope.node):
        if isinstance(node, (cst.Assert, cst.Raise)) and frame.tree.scope(node) is frame.scope:
            around = frame.ref(node).guards
            if isinstance(node, cst.Assert):
                yield Guard(frame.ref(node.test), False), around
            elif around and frame.tree.within(node, around[-1].test.parent.node):
                yield around[-1], around[:-1]


def _rejected_argument(trip: RoundTrip) -> Iterator[Harm]:
    """Runs the constructor on the state of shard 3 of 8."""
    hook = trip.hook
    passed = [entry for entry in trip.shard if entry.parameter]
    if not passed:
        return
    original = hook.holding(Instance(trip.cls))
    keywords = {}
    for name in sorted(pickling.constructor_parameters(trip.cls) - {"self", "args", "kwargs"}):
        is_computed = trip.bulk == "reflection" and classes.member(trip.cls, name)
        keywords[name] = original.part("attribute", name) if is_computed else hook.part("opaque")
    for each in passed:
        keywords[each.parameter] = hook.holding(Const(3 if each.is_index else 8))
    for frame in classes.construction(Instance(trip.cls, Call(hook, (), tuple(keywords.items())))):
        for (test, fails), around in _refusals(frame):
            words = syntax.names_in(test.node) | set(map(syntax.string, syntax.walk(test.node)))
            entry = next((e for e in passed if {e.attribute, e.parameter} & words), None)
            if entry and guards.all_hold(around) is not False:
                if guards.truth(test) is fails:
                    is_always = any(
                        narrowing.none_test(n) or syntax.string(n) for n in syntax.walk(test.node)
                    )
                    yield Harm(
                        "rejected", entry, test, is_always and guards.all_hold(around) is True
                    )
                elif _insists_on_own_rank(test, fails):
                    yield Harm("rejected", entry, test)


def _insists_on_own_rank(test: Ref, fails: bool) -> bool:
    for node, holds in narrowing.atoms(*Guard(test, fails).condition):
        if isinstance(node, cst.Comparison):
            differs = isinstance(node.comparisons[0].operator, (cst.NotEqual, cst.NotIn)) == holds
            is_equality = isinstance(
                node.comparisons[0].operator, (cst.NotEqual, cst.NotIn, cst.Equal, cst.In)
            )
            parts = (test.at(n) for n in syntax.walk(node) if isinstance(n, (cst.Name, cst.Call)))
            if (
                differs
                and is_equality
                and any(
                    p.values and all(isinstance(v, Rank) and v.kind != "named" for v in p.values)
                    for p in parts
                )
            ):
                return True
    return False


def _rejected_state(trip: RoundTrip) -> Iterator[Harm]:
    frames = pickling.restoring(trip.cls)
    if not frames or not {"__dict__", "setattr", "vars"} & syntax.names_in(frames[0].scope.node):
        return
    for frame in frames:
        own = classes.self_name(frame)
        for (test, fails), around in _refusals(frame):
            for node, holds in narrowing.atoms(*Guard(test, fails).condition):
                tested = narrowing.none_test(node)
                for entry in trip.shard:
                    is_set = (
                        tested
                        and syntax.dotted(tested[0]) == f"{own}.{entry.attribute}"
                        and tested[1] != holds
                    )
                    is_there = (
                        syntax.last_name(node) == "hasattr"
                        and holds
                        and f"{entry.attribute}" in map(syntax.string, syntax.walk(node))
                    )
                    is_reset = frame is not frames[0] and any(
                        pickling.assignments(frames[:1], entry.attribute)
                    )
                    if (is_set or is_there) and not entry.parameter and not is_reset:
                        yield Harm("rejected", entry, test, bool(is_there) and not around)


def _resliced(trip: RoundTrip) -> Iterator[Harm]:
    """The data that is pickled was cut to one shard, and the copy cuts it again."""
    made = (
        list(classes.construction(Instance(trip.cls)))
        if any(e.parameter for e in trip.shard)
        else []
    )
    restored = pickling.restoring(trip.cls) if any(not e.parameter for e in trip.shard) else []
    for frames, by_constructor in ((made, True), (restored, False)):
        entries = [entry for entry in trip.shard if bool(entry.parameter) == by_constructor]
        for frame in frames:
            own = classes.self_name(frame) + "."
            for attribute in [
                key[len(own) :] for key in frame.scope.bindings if key.startswith(own)
            ]:
                sent = [entry for entry in trip.others if entry.attribute == attribute]
                for _, _, value in pickling.assignments([frame], attribute):
                    offsets = [
                        (value, e) for e in entries if by_constructor and _is_offset(value, e)
                    ]
                    for cut, entry in (*_cuts(value, entries), *offsets):
                        inputs = {syntax.last_name(source.node) for source in slices.sources(cut)}
                        if by_constructor:
                            is_again = any(other.parameter in inputs for other in sent)
                        else:
                            is_again = (
                                attribute in inputs
                                and bool(sent or trip.bulk)
                                and not _replaced(trip, attribute)
                            )
                        if is_again and all(
                            isinstance(g.test.parent.node, cst.Assert) or _is_about(g.test, entries)
                            for g in cut.guards
                        ):
                            yield Harm("resliced", entry, value)


def _is_offset(value: Ref, entry: Carried) -> bool:
    """Whether a number is computed from the shard's index."""
    is_sum = isinstance(value.node, cst.BinaryOperation) and isinstance(
        value.node.operator, cst.Add
    )
    return (
        entry.is_index
        and is_sum
        and bool({entry.attribute, entry.parameter} & syntax.names_in(value.node))
    )


def _is_about(test: Ref, entries: list[Carried]) -> bool:
    spellings = {
        name for e in entries for name in (e.attribute, e.attribute.lstrip("_"), e.parameter)
    }
    return bool(spellings & syntax.names_in(test.node))


def _replaced(trip: RoundTrip, attribute: str) -> bool:
    """Whether the hook stores something else under an attribute's name."""
    is_named = any(attribute in map(syntax.string, syntax.walk(f.scope.node)) for f in trip.frames)
    return is_named and all(entry.attribute != attribute for entry in trip.others)


def _cuts(value: Ref, entries: list[Carried]) -> Iterator[tuple[Ref, Carried]]:
    """The `data` of `data[index::total]`, `data.shard(...)` and `split(data, total)[index]`."""
    for node in [source.node for source in slices.sources(value) if source.frame is value.frame]:
        data: cst.BaseExpression | None = None
        by: list[cst.CSTNode] = []
        if isinstance(node, cst.Subscript) and (
            isinstance(node.slice[0].slice, cst.Slice) or "split" in syntax.last_name(node.value)
        ):
            data, by = node.value, list(node.slice)
        elif (
            isinstance(node, cst.Call)
            and isinstance(node.func, cst.Attribute)
            and node.func.attr.value == "shard"
        ):
            data, by = node.func.value, list(node.args)
        elif isinstance(node, cst.CompFor):
            data, by = node.iter, [test for test in node.ifs if "%" in syntax.code(test)]
        for part in by:
            words = {
                syntax.last_name(source.node)
                for source in slices.sources(value.frame.anywhere(part))
            }
            for entry in entries:
                if data and {entry.attribute, entry.parameter or entry.attribute} & words:
                    yield value.frame.anywhere(data), entry
                    return


def is_renewed(trip: RoundTrip, entry: Carried) -> bool:
    """Whether the copy ends up with a value of its own, whatever it was given."""
    renewing = pickling.restoring(trip.cls)
    renewing += classes.construction(Instance(trip.cls)) if entry.parameter else ()
    given = {entry.parameter, entry.attribute}
    values = (value for _, _, value in pickling.assignments(renewing, entry.attribute))
    return any(
        not value.guards and not given & {source.name for source in slices.sources(value)} - {""}
        for value in values
    )


def _moved(trip: RoundTrip) -> Iterator[Harm]:
    """The copy keeps a rank that was read from the environment, and is made on another one."""
    for entry in trip.shard:
        if (
            entry.is_index
            and not is_renewed(trip, entry)
            and pickling.from_launcher(trip.cls, entry.attribute)
        ):
            sites = filter(_goes_to_other_ranks, departures.of(trip.cls))
            yield from (Harm("moved", entry, site) for site in sites)


def _goes_to_other_ranks(site: Ref) -> bool:
    if not _TO_OTHER_RANKS.isdisjoint(calls.library_calls(site)):
        return True
    is_saved_once = guards.all_hold(site.guards, guards.World(rank=1)) is False
    if site.name in ("dump", "save") and is_saved_once:
        return True
    return site.name in departures.TO_BYTES | departures.TO_WORKERS and _changes_rank(site)


def _changes_rank(site: Ref) -> bool:
    """Whether the program sets a rank variable of the environment to more than one value."""
    values: list[object] = []
    for variable in sorted(naming.GLOBAL_RANK_VARIABLES | naming.LOCAL_RANK_VARIABLES):
        for unit in site.session.index.mentions_near(site.path, variable)[:12]:
            tree = site.session.tree(unit)
            for node in syntax.walk(tree.module):
                match node:
                    case cst.Assign(targets=[cst.AssignTarget(target=cst.Subscript() as key)]):
                        name = syntax.last_name(key)
                    case cst.Arg(keyword=cst.Name(name)) if (
                        syntax.last_name(tree.parent(node)) == "update"
                    ):
                        pass
                    case _:
                        continue
                if name == variable:
                    values.append(syntax.string(node.value))
    return None in values or len(set(values)) > 1
