"""The codemod that SHL101 and SHL102 share: keeping shard state out of one class's pickles."""

from __future__ import annotations

import libcst as cst

from shardlint.analysis import classes, pickling, slices, syntax
from shardlint.analysis.pickling import Carried, Harm, RoundTrip
from shardlint.analysis.refs import Frame, Ref
from shardlint.analysis.values import Instance, Map, Seq
from shardlint.findings import Edit, Fix
from shardlint.fixes import edits


def left_out(trip: RoundTrip, harm: Harm | None) -> Fix | None:
    if harm and harm.kind == "resliced":
        return edits.fix("Pickle the data from before the cut", _uncut(trip, harm), safe=False)
    is_reduced = trip.frames[0].scope.name != "__getstate__"
    remaking = list(classes.construction(Instance(trip.cls))) if is_reduced else []
    remaking += pickling.restoring(trip.cls)
    entries = [entry for entry in trip.shard if _is_worked_out(remaking, entry)]
    if not entries or (harm and harm.entry not in entries):
        return edits.fix("Have the copy work out its own shard", _renewed(trip), safe=False)
    is_own = classes.owner(trip.frames[0]) == trip.cls
    if all(entry.written for entry in entries):
        change = _unwritten(trip, entries) if is_own else None
    else:
        change = _filtered(trip, entries) if is_own else _overridden(trip, entries, harm)
    safe = bool(harm and harm.certain) and len(entries) == len(trip.shard)
    return edits.fix("Leave the shard state out of the pickle", change, safe=safe)


def _is_worked_out(frames: list[Frame], entry: Carried) -> bool:
    """Whether the copy sets the attribute without being given it."""
    for _, _, value in pickling.assignments(frames, entry.attribute):
        sources = list(slices.sources(value))
        if any(isinstance(source.node, cst.Call) for source in sources):
            given = {entry.parameter, entry.attribute}
            if (
                not given & {source.name for source in sources}
                or value.guards
                or isinstance(value.node, (cst.IfExp, cst.BooleanOperation))
            ):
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
    for _, packed, *state in pickling.results(frame):
        items = next((v.items for v in packed.values if isinstance(v, Seq)), ())
        places = [(1, i, item) for i, item in enumerate(items)] + [(2, None, s) for s in state[:1]]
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


def _overridden(trip: RoundTrip, entries: list[Carried], harm: Harm | None) -> list[Edit] | None:
    """A hook of the class's own, so that its siblings keep the inherited one."""
    hook, here = trip.frames[0], trip.cls.frame.ref(trip.cls.frame.scope.node)
    name, keys = hook.scope.name, _keys(trip, entries, here)
    if _is_read_back(trip, entries):
        return None
    if name == "__getstate__":
        lines = ["\tstate = super().__getstate__()", f"\treturn {_comprehension('state', keys)}"]
        return edits.add_method(trip.cls.frame, ["def __getstate__(self):", *lines])
    if not (found := _bulk_argument(hook)) or (condition := _condition(trip, harm)) is None:
        return None
    extra = "protocol" if name == "__reduce_ex__" else ""
    if found[1] is None:
        unpacked, dropping = (
            "rebuild, args, state, *rest",
            [f"state = {_comprehension('state', keys)}"],
        )
    else:
        unpacked, dropping = (
            "rebuild, args, *rest",
            [f"for key in {keys}:", f"\targs[{found[1]}].pop(key, None)"],
        )
        if trip.bulk != "reflection":  # the dictionary may be the object's own
            dropping = [
                "args = list(args)",
                f"args[{found[1]}] = {_comprehension(f'args[{found[1]}]', keys)}",
                "args = tuple(args)",
            ]
    if condition:
        dropping = [f"if {condition}:", *("\t" + line for line in dropping)]
    body = [
        f"{unpacked} = super().{name}({extra})",
        "# The constructor works the shard out again.",
        *dropping,
        f"return ({unpacked})",
    ]
    return edits.add_method(
        trip.cls.frame,
        [
            f"def {name}({', '.join(filter(None, ['self', extra]))}):",
            *("\t" + line for line in body),
        ],
    )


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
    lines = []
    for entry in trip.shard:
        found = list(pickling.assignments(made, entry.attribute))
        if entry.parameter or len(found) != 1:
            return None
        frame, target, value = found[0]
        is_local = any(
            frame.scope.owns(node.value)
            for node in syntax.walk(value.node)
            if isinstance(node, cst.Name)
        )
        is_elsewhere = frame.tree.path != trip.cls.frame.tree.path
        if is_local or is_elsewhere or value.via or target.guards or "\n" in edits.source(value):
            return None
        lines.append(f"self.{entry.attribute} = {edits.source(value)}")
    restoring = pickling.restoring(trip.cls)
    if restoring and classes.owner(restoring[0]) == trip.cls:
        statements = edits.body(restoring[0])
        is_plain = (
            statements
            and classes.self_name(restoring[0]) == "self"
            and not restoring[0].scope.exits
        )
        return edits.insert_after(statements[-1], lines) if is_plain else None
    has_base = restoring or classes.library_bases(trip.cls)
    if (
        has_base
        and not restoring
        and any("torch.nn" in base for base in classes.library_bases(trip.cls))
    ):
        return None
    first = "super().__setstate__(state)" if restoring else "self.__dict__.update(state)"
    return edits.add_method(
        trip.cls.frame,
        ["def __setstate__(self, state):", *("\t" + line for line in (first, *lines))],
    )


def _uncut(trip: RoundTrip, harm: Harm) -> list[Edit] | None:
    """If another attribute holds the whole of the data, pickles that."""
    cut = harm.at.node
    if not isinstance(cut, cst.Subscript) or classes.owner(trip.frames[0]) != trip.cls:
        return None
    target = harm.at.parent.node
    stored = syntax.last_name(target.targets[0].target) if isinstance(target, cst.Assign) else ""
    sent = [entry.written for entry in trip.others if entry.attribute == stored and entry.written]
    whole = cut.value
    if len(sent) == 1 and isinstance(whole, cst.Attribute) and whole.attr.value != stored:
        if syntax.dotted(whole.value) == classes.self_name(harm.at.frame):
            return edits.replace(sent[0], f"{classes.self_name(sent[0].frame)}.{whole.attr.value}")
    # Otherwise the copy is made as the only shard, and is then told which one it is.
    packed = sent[0].parent.parent if len(sent) == 1 else None
    returned = packed.parent.parent if packed else None
    if not returned or not isinstance(returned.node, cst.Tuple) or len(returned.node.elements) != 2:
        return None
    if pickling.restoring(trip.cls) or not all(
        e.written and e.written.parent.parent is packed for e in trip.shard
    ):
        return None
    assert packed and isinstance(packed.node, cst.Tuple)
    neutral = {
        id(e.written.node): "1" if e.attribute.lstrip("_") in pickling.TOTALS else "0"
        for e in trip.shard
        if e.written
    }
    args = ", ".join(
        neutral.get(id(e.value)) or edits.source(packed.at(e.value)) for e in packed.node.elements
    )
    state = ", ".join(
        f"{edits.quoted(packed, e.attribute)}: {edits.source(e.written)}"
        for e in trip.shard
        if e.written
    )
    function = edits.source(returned.at(returned.node.elements[0].value))
    return (
        None
        if "#" in edits.source(returned)
        else edits.replace(returned, f"{function}, ({args}), {{{state}}}")
    )
