"""The codemod that SHL101 and SHL102 share: keeping shard state out of one class's pickles."""

from __future__ import annotations

import libcst as cst

from shardlint.analysis import classes, parameters, pickling, slices, syntax
from shardlint.analysis.pickling import Carried, Harm, RoundTrip
from shardlint.analysis.refs import Frame, Ref
from shardlint.analysis.scopes import unpacked
from shardlint.analysis.values import Instance, Map, Seq
from shardlint.findings import Edit, Fix
from shardlint.fixes import edits, same_shard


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
    if all(entry.written for entry in entries):
        change = _unwritten(trip, entries) if is_own else _own_hook(trip)
    else:
        change = _filtered(trip, entries) if is_own else _overridden(trip, entries, harm)
    if change is None:
        return same_shard.restored(trip, harm) if harm else None
    safe = bool(harm and harm.certain) and len(entries) == len(trip.shard)
    return edits.fix("Leave the shard state out of the pickle", change, safe=safe)


def _not_worked_out(trip: RoundTrip, harm: Harm | None) -> Fix | None:
    """Leaving the state out would silently make the copy shard 0."""
    if harm and harm.kind == "unexpected" and trip.bulk == "__dict__":
        if pair := same_shard.returned_pair(trip):
            keys = _keys(trip, trip.shard, pair)
            state = f"{{k: v for k, v in vars(self).items() if k in {keys}}}"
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


def _keys(trip: RoundTrip, entries: list[Carried], at: Ref) -> str:
    names = [entry.parameter if trip.bulk == "reflection" else entry.attribute for entry in entries]
    return "(" + ", ".join(edits.quoted(at, name) for name in names) + "," * (len(names) == 1) + ")"


def _comprehension(source: str, keys: str) -> str:
    return f"{{k: v for k, v in {source}.items() if k not in {keys}}}"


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


def _filtered(trip: RoundTrip, entries: list[Carried]) -> list[Edit] | None:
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
        return edits.insert_before(state, [f"{state.text} = {_comprehension(state.text, keys)}"])
    return edits.replace(state, _comprehension(edits.operand(state), keys))


def _overridden(
    trip: RoundTrip, entries: list[Carried], harm: Harm | None, state: str = ""
) -> list[Edit] | None:
    """A hook of the class's own, so that its siblings keep the inherited one. It adds `state`."""
    hook, here = trip.frames[0], trip.cls.frame.ref(trip.cls.frame.scope.node)
    name, keys = hook.scope.name, _keys(trip, entries, here)
    if _is_read_back(trip, entries):
        return None
    if name == "__getstate__":
        lines = ["\tstate = super().__getstate__()", f"\treturn {_comprehension('state', keys)}"]
        return edits.add_method(trip.cls.frame, ["def __getstate__(self):", *lines])
    found = _bulk_argument(hook)
    if not found or found[0] == 0 or (condition := _condition(trip, harm)) is None:
        return None
    parts, given = ("rebuild, args" if state else "rebuild, args, *rest"), f"args[{found[1]}]"
    if found[1] is None:
        parts, dropping = (
            "rebuild, args, state, *rest",
            [f"state = {_comprehension('state', keys)}"],
        )
    elif trip.bulk == "reflection":
        dropping = [f"for key in {keys}:", f"\t{given}.pop(key, None)"]
    else:  # the dictionary may be the object's own
        filtered = f"{given} = {_comprehension(given, keys)}"
        dropping = ["args = list(args)", filtered, "args = tuple(args)"]
    if condition:
        dropping = [f"if {condition}:", *("\t" + line for line in dropping)]
    extra = "protocol" if name == "__reduce_ex__" else ""
    why = "does not take the shard" if state else "works the shard out again"
    body = [
        f"{parts} = super().{name}({extra})",
        f"# The constructor {why}.",
        *dropping,
        f"return {parts}, {state}" if state else f"return ({parts})",
    ]
    header = f"def {name}({', '.join(filter(None, ['self', extra]))}):"
    return edits.add_method(trip.cls.frame, [header, *("\t" + line for line in body)])


def _condition(trip: RoundTrip, harm: Harm | None) -> str | None:
    """When the constructor rejects the state, in terms of `self`; None if that cannot be said."""
    if not harm or harm.kind != "rejected":
        return ""
    terms = []
    for test, holds in harm.at.guards:
        if test.frame.tree.within(harm.at.node, test.parent.node):
            stored = [n for n in (test.name, "_" + test.name) if classes.storing(trip.cls, n)]
            if not stored or not syntax.dotted(test.node):
                return None
            terms.append(f"{'' if holds else 'not '}self.{stored[0]}")
    return " and ".join(terms)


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
    args = ", ".join(f"self.{ref.name}" for ref in taken if ref) + "," * (len(taken) == 1)
    name = trip.frames[0].scope.name
    header = f"def {name}(self{', protocol' * (name == '__reduce_ex__')}):"
    return edits.add_method(trip.cls.frame, [header, f"\treturn type(self), ({args})"])
