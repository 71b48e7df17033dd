"""The codemod that SHL101 and SHL102 share: keeping shard state out of one class's pickles."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import libcst as cst
from libcst.helpers import parse_template_expression as template
from libcst.helpers import parse_template_statement as statement

from shardlint.analysis.concrete import syntax
from shardlint.analysis.concrete.scopes import unpacked
from shardlint.backward import classes, parameters, pickling, slices
from shardlint.backward.fixes import edits, other_users, same_shard, shard_state_safety
from shardlint.backward.pickling import Carried, Harm, RoundTrip
from shardlint.backward.refs import Frame, Ref
from shardlint.backward.values import Instance, Map, Seq
from shardlint.findings import Edit, Fix


def left_out(trip: RoundTrip, harm: Harm | None) -> Fix | None:
    if harm and harm.kind == "resliced":
        return same_shard.restored(trip, harm)
    is_reduced = trip.frames[0].scope.name != "__getstate__"
    remaking = list(classes.construction(Instance(trip.cls))) if is_reduced else []
    remaking += pickling.restoring(trip.cls)
    entries = [entry for entry in trip.shard if _is_worked_out(trip, remaking, entry, harm)]
    if not entries or (harm and harm.entry not in entries):
        return _not_worked_out(trip, harm)
    is_own = classes.owner(trip.frames[0]) == trip.cls
    is_whole = len(entries) == len(trip.shard)
    safe = bool(harm and is_whole and shard_state_safety.is_safe(trip, harm))
    only_it = _is_exactly(trip) if safe and other_users.is_importable(trip.cls.frame) else None
    if not all(entry.written for entry in entries):
        if is_own:
            change = _filtered(trip, entries, only_it)
        else:
            change = _overridden(trip, entries, harm, only_it=only_it)
    else:
        change = _unwritten(trip, entries) if is_own else _own_hook(trip)
        safe = safe and not only_it
    if change is None:
        return same_shard.restored(trip, harm) if harm else None
    return edits.fix("Leave the shard state out of the pickle", change, safe=safe)


def _is_exactly(trip: RoundTrip) -> cst.BaseExpression:
    """The test that keeps a change from heirs outside the project."""
    hook = trip.frames[0]
    own = classes.self_name(hook) if classes.owner(hook) == trip.cls else "self"
    return template(
        "type({own}) is {cls}", own=cst.Name(own), cls=cst.Name(classes.name_of(trip.cls))
    )


def _when(
    tests: Sequence[cst.BaseExpression | None], body: list[cst.BaseStatement]
) -> list[cst.BaseStatement]:
    if not (given := list(filter(None, tests))):
        return body
    test = reduce(lambda left, right: cst.BooleanOperation(left, cst.And(), right), given)
    return [cst.If(test, cst.IndentedBlock(body))]


def _not_worked_out(trip: RoundTrip, harm: Harm | None) -> Fix | None:
    """Leaving the state out would silently make the copy shard 0."""
    if harm and harm.kind == "unexpected" and trip.bulk == "__dict__":
        if pair := same_shard.returned_pair(trip):
            keys = _keys(trip, trip.shard, pair)
            state = template("{k: v for k, v in vars(self).items() if k in {keys}}", keys=keys)
            if classes.owner(pair.frame) != trip.cls:
                change = _overridden(trip, trip.shard, harm, state)
            else:
                change = edits.joined(_filtered(trip, trip.shard), edits.add_element(pair, state))
            return edits.fix("Set the shard state after the copy is made", change, safe=False)
    if harm and (fix := same_shard.restored(trip, harm)):
        return fix
    return edits.fix("Have the copy work out its own shard", _renewed(trip), safe=False)


def _is_worked_out(trip: RoundTrip, frames: list[Frame], entry: Carried, harm: Harm | None) -> bool:
    """Whether the copy sets the attribute without being given it."""
    getter = classes.method(Instance(trip.cls), entry.attribute)
    if getter and "cached_property" in getter.scope.decorators:
        return True
    if harm and harm.certain and isinstance(harm.at.node, cst.Call):
        if syntax.keyword(harm.at.node, entry.parameter):
            return True  # the factory passes its own
    for frame, _, value in pickling.assignments(frames, entry.attribute):
        sources = list(slices.sources(value))
        if any(isinstance(source.node, cst.Call) for source in sources):
            outermost = (s for s in sources if s.frame is not frame) if frame.call else sources
            words = {source.name for source in list(outermost) or sources}
            is_optional = value.guards or isinstance(value.node, (cst.IfExp, cst.BooleanOperation))
            if is_optional or words.isdisjoint({entry.parameter, entry.attribute}):
                return True
    return False


def _unwritten(trip: RoundTrip, entries: list[Carried]) -> list[Edit] | None:
    """Takes entries out of a dictionary, or the last arguments out of a tuple."""
    elements = [entry.written.parent for entry in entries if entry.written]
    holders = {element.parent for element in elements}
    if len(holders) != 1 or not isinstance((holder := holders.pop()).node, (cst.Dict, cst.Tuple)):
        return None
    dropped = [element.node for element in elements]
    if isinstance(holder.node, cst.Tuple):
        init = classes.method(Instance(trip.cls), "__init__")
        is_tail = all(element in dropped for element in holder.node.elements[-len(dropped) :])
        optional = (
            {name for name, p in init.scope.parameters.items() if p.default} if init else set()
        )
        if not is_tail or not optional.issuperset(entry.parameter for entry in entries):
            return None
    elif _is_read_back(trip, entries):
        return None
    return edits.without(holder, dropped)


def _is_read_back(trip: RoundTrip, entries: list[Carried]) -> bool:
    """Whether `__setstate__` asks for a key that would be missing."""
    keys = {name for entry in entries for name in (entry.attribute, entry.attribute.lstrip("_"))}
    nodes = (
        node for frame in pickling.restoring(trip.cls) for node in syntax.walk(frame.scope.node)
    )
    return any(isinstance(node, cst.Subscript) and syntax.last_name(node) in keys for node in nodes)


def _keys(trip: RoundTrip, entries: list[Carried], at: Ref) -> cst.Tuple:
    names = [entry.parameter if trip.bulk == "reflection" else entry.attribute for entry in entries]
    return cst.Tuple([cst.Element(cst.SimpleString(edits.quoted(at, name))) for name in names])


def _without(state: cst.BaseExpression, keys: cst.Tuple) -> cst.BaseExpression:
    return template("{k: v for k, v in {state}.items() if k not in {keys}}", state=state, keys=keys)


def _dropping(state: cst.BaseExpression, keys: cst.Tuple) -> cst.BaseStatement:
    return statement("{state} = {smaller}", state=state, smaller=_without(state, keys))


def _bulk_argument(frame: Frame) -> tuple[int, int | None, Ref] | None:
    """Where the dictionary is in what `__reduce__` returns: which part, and which of its items."""
    for function, packed, *state in pickling.results(frame):
        items = next((v.items for v in packed.values if isinstance(v, Seq)), ())
        places = [(1, i, item) for i, item in enumerate(items)] + [(2, None, s) for s in state[:1]]
        spread = (arg.value for arg in getattr(function.node, "args", ()) if arg.star == "**")
        places += [(0, None, function.at(node)) for node in spread]  # into a `partial`
        for part, position, ref in places:
            words = {source.name for source in slices.sources(ref)}
            is_dictionary = any(isinstance(value, Map) for value in ref.values) or words & {
                "__dict__",
                "vars",
            }
            if is_dictionary and not ref.via:
                return part, position, ref
    return None


def _filtered(
    trip: RoundTrip, entries: list[Carried], only_it: cst.BaseExpression | None = None
) -> list[Edit] | None:
    """In the class's own hook. A new dictionary is made, since the old may be the object's own."""
    frame = trip.frames[0]
    returns = [node for node in frame.scope.exits if isinstance(node, cst.Return)]
    if len(returns) != 1 or not returns[0].value or _is_read_back(trip, entries):
        return None
    found = (
        (0, None, frame.ref(returns[0].value))
        if frame.scope.name == "__getstate__"
        else _bulk_argument(frame)
    )
    if not found or found[2].frame is not frame:
        return None
    state, keys = found[2], _keys(trip, entries, found[2])
    if isinstance(state.node, cst.Name):
        return edits.insert_before(state, _when([only_it], [_dropping(state.node, keys)]))
    whole = edits.expression(state)
    smaller = _without(whole, keys)
    return edits.replace(state, cst.IfExp(only_it, smaller, whole) if only_it else smaller)


def _overridden(
    trip: RoundTrip,
    entries: list[Carried],
    harm: Harm | None,
    state: cst.BaseExpression | None = None,
    only_it: cst.BaseExpression | None = None,
) -> list[Edit] | None:
    """A hook of the class's own, so that its siblings keep the inherited one. It adds `state`."""
    hook, here = trip.frames[0], trip.cls.frame.ref(trip.cls.frame.scope.node)
    keys, inherited = _keys(trip, entries, here), _inherited(trip)
    if _is_read_back(trip, entries):
        return None
    if hook.scope.name == "__getstate__":
        body = [
            statement("state = {inherited}", inherited=inherited),
            *_when([only_it], [_dropping(cst.Name("state"), keys)]),
            statement("return state"),
        ]
        return _add_hook(trip, body)
    found = _bulk_argument(hook)
    if not found or found[0] == 0 or (conditions := _conditions(trip, harm)) is None:
        return None
    parts = "rebuild, args" if state else "rebuild, args, *rest"
    given = template("args[{i}]", i=cst.Integer(str(found[1] or 0)))
    if found[1] is None:
        parts, dropping = "rebuild, args, state, *rest", [_dropping(cst.Name("state"), keys)]
    elif trip.bulk == "reflection":
        removal = statement("{given}.pop(key, None)", given=given)
        dropping = [cst.For(cst.Name("key"), keys, cst.IndentedBlock([removal]))]
    else:  # the dictionary may be the object's own
        dropping = [
            statement("args = list(args)"),
            _dropping(given, keys),
            statement("args = tuple(args)"),
        ]
    why = "does not take the shard" if state else "works the shard out again"
    first, *others = _when([only_it, *conditions], dropping)
    comment = cst.EmptyLine(comment=cst.Comment(f"# The constructor {why}."))
    body = [
        statement(parts + " = {inherited}", inherited=inherited),
        first.with_changes(leading_lines=[comment]),
        *others,
        statement(f"return {parts}, {{state}}", state=state)
        if state
        else statement(f"return ({parts})"),
    ]
    return _add_hook(trip, body)


def _hook_parameters(trip: RoundTrip) -> list[cst.Name]:
    return [cst.Name("protocol")] if trip.frames[0].scope.name == "__reduce_ex__" else []


def _inherited(trip: RoundTrip) -> cst.BaseExpression:
    hook = cst.Attribute(cst.Call(cst.Name("super")), cst.Name(trip.frames[0].scope.name))
    return cst.Call(hook, [cst.Arg(name) for name in _hook_parameters(trip)])


def _add_hook(trip: RoundTrip, body: Sequence[cst.BaseStatement]) -> list[Edit] | None:
    taken = cst.Parameters([cst.Param(n) for n in (cst.Name("self"), *_hook_parameters(trip))])
    hook = cst.FunctionDef(cst.Name(trip.frames[0].scope.name), taken, cst.IndentedBlock(body))
    return edits.add_method(trip.cls.frame, [hook])


def _own(attribute: str) -> cst.Attribute:
    return cst.Attribute(cst.Name("self"), cst.Name(attribute))


def _conditions(trip: RoundTrip, harm: Harm | None) -> list[cst.BaseExpression] | None:
    """When the constructor rejects the state, in terms of `self`; None if that cannot be said."""
    if not harm or harm.kind != "rejected":
        return []
    terms: list[cst.BaseExpression] = []
    for test, holds in harm.at.guards:
        if test.frame.tree.within(harm.at.node, test.parent.node):
            stored = [n for n in (test.name, "_" + test.name) if classes.storing(trip.cls, n)]
            if not stored or not syntax.dotted(test.node):
                return None
            terms.append(
                _own(stored[0]) if holds else cst.UnaryOperation(cst.Not(), _own(stored[0]))
            )
    return terms


def _renewed(trip: RoundTrip) -> list[Edit] | None:
    """Repeats the constructor's own assignments in `__setstate__`."""
    made = list(classes.construction(Instance(trip.cls)))
    own = {f"self.{entry.attribute}" for entry in trip.shard}
    lines = []
    for entry in trip.shard:
        found = list(pickling.assignments(made, entry.attribute))
        if entry.parameter or len(found) != 1:
            return None
        frame, target, value = found[0]
        whole = frame.ref(value.node)
        targets = whole.assigned_to
        is_local = any(map(frame.scope.owns, syntax.names_in(whole.node)))
        is_elsewhere = frame.tree.path != trip.cls.frame.tree.path
        if is_local or is_elsewhere or target.guards or not targets or "\n" in edits.source(whole):
            return None
        if not own.issuperset(syntax.dotted(leaf) for leaf, _ in unpacked(targets)):
            return None
        lines.append(f"{edits.source(whole.at(targets))} = {edits.source(whole)}")
    return same_shard.after_restoring(trip, list(dict.fromkeys(lines)))


def _own_hook(trip: RoundTrip) -> list[Edit] | None:
    """For an heir whose constructor takes only the first of the arguments that are pickled."""
    taken = [entry.written for entry in trip.others if entry.parameter]
    init, pair = classes.method(Instance(trip.cls), "__init__"), same_shard.returned_pair(trip)
    if not (init and pair) or len(taken) != len(parameters.positional(init)):
        return None
    if not all(ref and isinstance(ref.parent.node, cst.Element) for ref in taken):
        return None
    args = cst.Tuple([cst.Element(_own(ref.name)) for ref in taken if ref])
    return _add_hook(trip, [statement("return type(self), {args}", args=args)])
