"""The codemod that SHL101 and SHL102 share: keeping shard state out of one class's pickles.

What may be left out is found by trying it: the round trip is run again without that state.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import reduce

import libcst as cst
from libcst.helpers import parse_template_expression as template
from libcst.helpers import parse_template_statement as statement

from shardlint.analysis.contexts import Site
from shardlint.analysis.refs import Ref, Session
from shardlint.analysis.values import Descriptor, Function, Map, Sampled, Seq, Unknown, possible
from shardlint.findings import Edit, Fix
from shardlint.fixes import edits

from . import cuts, harms, originals, safety, same_shard
from .harms import Harm, Verdict
from .same_shard import own
from .trips import ARGUMENTS, STATE, Carried, Trip

_LEAVE_OUT = "Leave the shard state out of the pickle"


def fix(session: Session, trip: Trip, verdict: Verdict) -> Fix | None:
    harm = verdict.harm
    if harm and harm.kind == "resliced":
        return same_shard.restored(session, harm)
    renewed = edits.fix(
        "Have the copy work out its own shard",
        same_shard.renewed(session, trip, verdict.trips[0].original.making)
        if verdict.trips
        else None,
        safe=False,
    )
    if not (harm and harm.failure):
        return renewed or _left_out(session, trip, verdict)
    return (
        _left_out(session, trip, verdict)
        or _set_afterwards(session, harm)
        or same_shard.restored(session, harm)
        or _left_out(session, trip, verdict, or_told=True)
    )


def _works(control: Trip) -> bool:
    is_made = control.copy is not None and control.trace.finished
    return is_made and not control.failures and not any(cuts.repeated(control))


def _is_worked_out(control: Trip, entry: Carried, or_told: bool) -> bool:
    """Else the copy would silently be shard 0. It may be told the shard in another argument."""
    getter = control.run.member(control.cls, entry.attribute)
    if isinstance(getter, Descriptor) and getter.kind == "cached_property":
        return True
    for value in possible(control.attributes.get(entry.attribute, getter)):
        if isinstance(value, Sampled) and len(set(value.samples)) > 1:
            if or_told or not originals.is_marked(value):
                return True
        elif isinstance(value, Unknown) and value.at and isinstance(value.at.node, ast.Call):
            return True
    return False


def _left_out(session: Session, trip: Trip, verdict: Verdict, or_told: bool = False) -> Fix | None:
    harm, control = verdict.harm, trip.dropping(trip.carried)
    entries = [entry for entry in trip.carried if _is_worked_out(control, entry, or_told)]
    is_whole = len(entries) == len(trip.carried)
    if not entries or (harm and harm.entry not in entries) or _is_read_back(control, entries):
        return None
    if len({entry.path[:-1] for entry in entries}) > 1 or trip.hook.name == "__setstate__":
        return None
    if not _works(control if is_whole else trip.dropping(entries)):
        return None
    safe = is_whole and safety.is_safe(session, verdict, control)
    only_it = _is_exactly(trip) if safe and safety.is_importable(session, trip.cls) else None
    is_keyed = isinstance(entries[0].path[-1], str)
    if trip.is_own and (change := _unwritten(session, trip, entries)):
        safe = safe and not only_it
    elif not is_keyed:
        change, safe = _own_hook(session, trip, entries), safe and not only_it
    elif trip.is_own:
        change = _filtered(session, trip, entries, only_it)
    else:
        change = _overridden(session, trip, entries, harm, only_it=only_it)
    return edits.fix(_LEAVE_OUT, change, safe=safe)


def _set_afterwards(session: Session, harm: Harm) -> Fix | None:
    """For a constructor that is given the object's dictionary, and has no place for the shard."""
    trip, pair = harm.trip, same_shard.returned_pair(session, harm.trip)
    if harm.kind != "unexpected" or not pair or not _reads_own_dictionary(trip):
        return None
    if len({entry.path[:-1] for entry in trip.carried}) > 1 or not _works(
        trip.dropping(trip.carried)
    ):
        return None
    keys = _strings(pair, [entry.attribute for entry in trip.carried])
    subject = cst.Name(same_shard.self_name(trip.hook) if trip.is_own else "self")
    state = template(
        "{k: v for k, v in vars({own}).items() if k in {keys}}", own=subject, keys=keys
    )
    if trip.is_own:
        change = edits.joined(
            _filtered(session, trip, trip.carried), edits.add_element(pair, state)
        )
    else:
        change = _overridden(session, trip, trip.carried, harm, state)
    return edits.fix("Set the shard state after the copy is made", change, safe=False)


def _reads_own_dictionary(trip: Trip) -> bool:
    cells = trip.original.instance.cells
    return any(isinstance(s.value, Map) and s.value.cells is cells for s in trip.trace.seen)


def _is_read_back(control: Trip, entries: Sequence[Carried]) -> bool:
    """Whether the copy asks for a key that would be missing."""
    keys = {entry.path[-1] for entry in entries if isinstance(entry.path[-1], str)}
    for seen in control.trace.seen:
        if (
            isinstance(seen.node, (ast.Subscript, ast.Call))
            and seen.context.time > control.restoring
        ):
            match seen.node:
                case (
                    ast.Subscript(slice=key) | ast.Call(func=ast.Attribute(attr="pop"), args=[key])
                ):
                    asked = control.trace.latest.get(key)
                    is_lost = not any(map(originals.is_marked, possible(seen.value)))
                    if is_lost and asked and getattr(asked.value, "value", None) in keys:
                        return True
    return False


def _is_exactly(trip: Trip) -> cst.BaseExpression:
    """The test that keeps a change from heirs outside the project."""
    subject = cst.Name(same_shard.self_name(trip.hook) if trip.is_own else "self")
    return template("type({own}) is {cls}", own=subject, cls=cst.Name(trip.cls.node.name))


def _when(
    tests: Sequence[cst.BaseExpression | None], body: list[cst.BaseStatement]
) -> list[cst.BaseStatement]:
    if not (given := list(filter(None, tests))):
        return body
    test = reduce(lambda left, right: cst.BooleanOperation(left, cst.And(), right), given)
    return [cst.If(test, cst.IndentedBlock(body))]


def _unwritten(session: Session, trip: Trip, entries: Sequence[Carried]) -> list[Edit] | None:
    """Takes entries out of a dictionary, or the last arguments out of a tuple."""
    at = getattr(entries[0].holder, "at", None)
    if not at or not isinstance(at.node, (ast.Dict, ast.Tuple)) or not _is_in_hook(trip, at):
        return None
    elements = at.node.values if isinstance(at.node, ast.Dict) else at.node.elts
    written = [entry.written.node if entry.written else None for entry in entries]
    positions = sorted(elements.index(node) for node in written if node in elements)
    if len(positions) < len(entries):
        return None
    if isinstance(at.node, ast.Tuple):
        is_tail = positions[0] == len(elements) - len(positions)
        if not is_tail or entries[0].path[:-1] != (ARGUMENTS,) or positions[0] < _takes(trip)[0]:
            return None
    elif None in at.node.keys:  # what is spread into it may have the same keys
        return None
    holder = session.at(at)
    assert isinstance(holder.node, (cst.Dict, cst.Tuple))
    return edits.without(holder, [holder.node.elements[position] for position in positions])


def _takes(trip: Trip) -> tuple[int, int]:
    """The fewest and the most positional arguments of what rebuilds the copy."""
    entered = (frame for frame in trip.trace.frames if frame.born > trip.restoring)
    function = next((frame.function for frame in entered), None)
    if not isinstance(function, Function):
        return 1 << 8, 0
    declared = function.node.args
    most = len(declared.posonlyargs) + len(declared.args) - (function.name == "__init__")
    return most - len(declared.defaults), most


def _is_in_hook(trip: Trip, site: Site) -> bool:
    return site.node in ast.walk(trip.hook.node)


def _strings(at: Ref, texts: Sequence[object]) -> cst.Tuple:
    return cst.Tuple([cst.Element(cst.SimpleString(edits.quoted(at, str(t)))) for t in texts])


def _without(state: cst.BaseExpression, keys: cst.Tuple) -> cst.BaseExpression:
    return template("{k: v for k, v in {state}.items() if k not in {keys}}", state=state, keys=keys)


def _dropping(state: cst.BaseExpression, keys: cst.Tuple) -> cst.BaseStatement:
    return statement("{state} = {smaller}", state=state, smaller=_without(state, keys))


def _dictionary(trip: Trip, entry: Carried) -> Site | None:
    """Where the hook writes the dictionary that holds an entry into its result."""
    returned, path = same_shard.returned(trip.hook), entry.path[:-1]
    if returned is None or not isinstance(entry.path[-1], str) or not isinstance(trip.sent, Seq):
        return None
    if not trip.is_reduced:
        return Site(trip.hook.site.path, returned) if path == (STATE,) else None
    held, site = trip.sent.items, None
    for step in path:
        if not isinstance(step, int) or step >= len(held.sites):
            return None
        site, inner = held.sites[step], held.placed[step]
        held = inner.items if isinstance(inner, Seq) else held._replace(sites=())
    if site and path == (0,):  # the keywords of a `partial`
        spread = [k.value for k in getattr(site.node, "keywords", ()) if k.arg is None]
        is_named = any(k.arg == entry.path[-1] for k in getattr(site.node, "keywords", ()))
        site = Site(site.path, spread[0]) if len(spread) == 1 and not is_named else None
    return site if site and _is_in_hook(trip, site) else None


def _filtered(
    session: Session,
    trip: Trip,
    entries: Sequence[Carried],
    only_it: cst.BaseExpression | None = None,
) -> list[Edit] | None:
    """In the class's own hook. A new dictionary is made, since the old may be the object's own."""
    if not (site := _dictionary(trip, entries[0])):
        return None
    state = session.at(site)
    keys = _strings(state, [entry.path[-1] for entry in entries])
    if isinstance(state.node, cst.Name):
        return edits.insert_before(state, _when([only_it], [_dropping(state.node, keys)]))
    whole = edits.expression(state)
    smaller = _without(whole, keys)
    return edits.replace(state, cst.IfExp(only_it, smaller, whole) if only_it else smaller)


def _overridden(
    session: Session,
    trip: Trip,
    entries: Sequence[Carried],
    harm: Harm | None,
    state: cst.BaseExpression | None = None,
    only_it: cst.BaseExpression | None = None,
) -> list[Edit] | None:
    """A hook of the class's own, so that its siblings keep the inherited one. It adds `state`."""
    here, path = same_shard.definition(session, trip.cls), entries[0].path[:-1]
    keys, inherited = _strings(here, [entry.path[-1] for entry in entries]), _inherited(trip)
    if not trip.is_reduced:
        body = [
            statement("state = {inherited}", inherited=inherited),
            *_when([only_it], [_dropping(cst.Name("state"), keys)]),
            statement("return state"),
        ]
        return _add_hook(session, trip, body) if path == (STATE,) else None
    is_argument = len(path) == 2 and path[0] == ARGUMENTS
    if not (is_argument or path == (STATE,)) or (conditions := _conditions(trip, harm)) is None:
        return None
    parts = "rebuild, args" if state else "rebuild, args, *rest"
    given, holder = template("args[{i}]", i=cst.Integer(str(path[-1]))), entries[0].holder
    is_new = isinstance(holder, Map) and holder.born >= trip.trace.start.time
    if not is_argument:
        parts, dropping = "rebuild, args, state, *rest", [_dropping(cst.Name("state"), keys)]
    elif is_new and not _reads_own_dictionary(trip):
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
    return _add_hook(session, trip, body)


def _hook_parameters(trip: Trip) -> list[cst.Name]:
    return [cst.Name("protocol")] if trip.hook.name == "__reduce_ex__" else []


def _inherited(trip: Trip) -> cst.BaseExpression:
    hook = cst.Attribute(cst.Call(cst.Name("super")), cst.Name(trip.hook.name))
    return cst.Call(hook, [cst.Arg(name) for name in _hook_parameters(trip)])


def _add_hook(session: Session, trip: Trip, body: Sequence[cst.BaseStatement]) -> list[Edit] | None:
    taken = cst.Parameters([cst.Param(n) for n in (cst.Name("self"), *_hook_parameters(trip))])
    hook = cst.FunctionDef(cst.Name(trip.hook.name), taken, cst.IndentedBlock(body))
    return edits.add_method(same_shard.definition(session, trip.cls).inside, [hook])


def _conditions(trip: Trip, harm: Harm | None) -> list[cst.BaseExpression] | None:
    """When the constructor rejects the state, in terms of `self`; None if that cannot be said."""
    if not harm or harm.kind != "rejected":
        return []
    terms: list[cst.BaseExpression] = []
    for test, holds in harms.guards(trip.run, harm.at):
        name = getattr(test, "id", None) or getattr(test, "attr", "")
        stored = [
            each for each in (name, "_" + name) if name and each in trip.original.instance.cells
        ]
        if not stored:
            return None
        terms.append(own(stored[0]) if holds else cst.UnaryOperation(cst.Not(), own(stored[0])))
    return terms


def _own_hook(session: Session, trip: Trip, entries: Sequence[Carried]) -> list[Edit] | None:
    """For an heir whose constructor takes only the first of the arguments that are pickled."""
    at, count = getattr(entries[0].holder, "at", None), _takes(trip)[1]
    if trip.is_own or not same_shard.returned_pair(session, trip) or not at:
        return None
    elements = at.node.elts if isinstance(at.node, ast.Tuple) else []
    taken = [same_shard.attribute_read(trip.hook, node) for node in elements[:count]]
    is_tail = sorted(e.path for e in entries) == [
        (ARGUMENTS, i) for i in range(count, len(elements))
    ]
    is_direct = isinstance(trip.sent, Seq) and trip.sent.items.placed[0] is trip.cls
    if not (is_tail and is_direct and all(taken)):
        return None
    args = cst.Tuple([cst.Element(own(name)) for name in taken])
    return _add_hook(session, trip, [statement("return type(self), {args}", args=args)])
