"""SHL101's codemod for a copy that cannot work its shard out: it becomes what the original is."""

from __future__ import annotations

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import classes, parameters, pickling
from shardlint.backward.fixes import edits
from shardlint.backward.pickling import Harm, RoundTrip
from shardlint.backward.refs import Frame, Ref
from shardlint.backward.values import Instance
from shardlint.findings import Edit, Fix


def restored(trip: RoundTrip, harm: Harm) -> Fix | None:
    attempts = (_uncut, _not_sharded_again, _put_back) if harm.kind == "resliced" else ()
    for attempt in attempts or (_not_sharded_again,):
        if change := attempt(trip, harm):
            return edits.fix("Give the copy the original's shard as it is", change, safe=False)
    return None


def returned_pair(trip: RoundTrip) -> Ref | None:
    """The one `return rebuild, args` of a `__reduce__` whose copy would take a state as it is."""
    hook = trip.frames[0]
    returns = [node.value for node in hook.scope.exits if isinstance(node, cst.Return)]
    if pickling.restoring(trip.cls) or classes.member(trip.cls, "__slots__"):
        return None
    match returns:
        case [cst.Tuple(elements=[cst.Element(), cst.Element()]) as pair]:
            return hook.ref(pair) if hook.scope.name != "__getstate__" else None
    return None


def _stored(harm: Harm) -> str:
    """The attribute that the second cut is assigned to."""
    return syntax.last_name(harm.at.assigned_to) if harm.kind == "resliced" else ""


def _as_state(at: Ref, attributes: list[str]) -> str:
    own = classes.self_name(at.frame)
    return "{" + ", ".join(f"{edits.quoted(at, name)}: {own}.{name}" for name in attributes) + "}"


def _uncut(trip: RoundTrip, harm: Harm) -> list[Edit] | None:
    """Pickles the whole data if an attribute has it. Else the copy is made as the only shard."""
    cut, stored = harm.at.node, _stored(harm)
    sent = [entry.written for entry in trip.others if entry.attribute == stored and entry.written]
    is_own = classes.owner(trip.frames[0]) == trip.cls
    if not (isinstance(cut, cst.Subscript) and is_own and len(sent) == 1):
        return None
    holder, _, whole = syntax.dotted(cut.value).partition(".")
    if holder == classes.self_name(harm.at.frame) and whole not in ("", stored):
        return edits.replace(sent[0], f"{classes.self_name(sent[0].frame)}.{whole}")
    pair, packed = returned_pair(trip), sent[0].parent.parent
    written = [(entry, entry.written) for entry in trip.shard if entry.written]
    if not pair or [at.parent.parent for _, at in written] != [packed] * len(trip.shard):
        return None
    neutral = (edits.replace(at, "0" if entry.is_index else "1") for entry, at in written)
    state = edits.add_element(pair, _as_state(pair, [entry.attribute for entry in trip.shard]))
    return edits.joined(*neutral, state)


def _not_sharded_again(trip: RoundTrip, harm: Harm) -> list[Edit] | None:
    """Replaces `self.shard(i, n)` in `__setstate__` with the assignments that it would make."""
    helper = harm.at.frame
    site = helper.call.site if helper.call else None
    if (
        not site
        or site.frame.scope.name != "__setstate__"
        or type(site.parent.node) is not cst.Expr
    ):
        return None
    own = classes.self_name(helper) + "."
    stored = {key.removeprefix(own) for key in helper.scope.bindings} - {_stored(harm)}
    has_effects = any(type(call.parent.node) is cst.Expr for call in helper.calls)
    if has_effects or stored != {entry.attribute for entry in trip.shard}:
        return None
    targets, values = [], []
    for entry in trip.shard:
        assigned = [value for *_, value in pickling.assignments([helper], entry.attribute)]
        given = _parameter_in(helper, assigned[0]) if len(assigned) == 1 else None
        if not given or given.via or given.frame is not site.frame:
            return None
        targets.append(f"{classes.self_name(site.frame)}.{entry.attribute}")
        values.append(edits.operand(given))
    is_plain = "#" not in edits.source(site)
    return edits.replace(site, f"{', '.join(targets)} = {', '.join(values)}") if is_plain else None


def _parameter_in(frame: Frame, value: Ref) -> Ref | None:
    """The caller's argument, if a value is a parameter, alone or as part of `a, b = x, y`."""
    node = value.node
    if len(value.via) == 1 and isinstance(node, cst.Tuple):
        node = node.elements[value.via[0][1]].value
    name = syntax.dotted(node)
    return parameters.argument(frame, name) if name in frame.scope.parameters else None


def _put_back(trip: RoundTrip, harm: Harm) -> list[Edit] | None:
    """Overwrites what was cut twice, provided that nothing else was computed from it."""
    stored, order = _stored(harm), harm.at.frame.tree.order
    reads = [
        (frame, node)
        for frame in classes.construction(Instance(trip.cls))
        for node in frame.tree.reads("." + stored)
        if frame.tree.within(node, frame.scope.node)
    ]
    cut = harm.at
    if not stored or any(
        frame.scope is not cut.frame.scope
        or (order(node) > order(cut.node) and not frame.tree.within(node, cut.node))
        for frame, node in reads
    ):
        return None
    if pair := returned_pair(trip):
        is_own = classes.owner(pair.frame) == trip.cls
        return edits.add_element(pair, _as_state(pair, [stored])) if is_own else None
    restoring = pickling.restoring(trip.cls)
    if not restoring or cut.frame.scope.name not in classes.CONSTRUCTORS or not trip.bulk:
        return None
    return after_restoring(trip, [f"self.{stored} = {{state}}[{edits.quoted(cut, stored)}]"])


def after_restoring(trip: RoundTrip, lines: list[str]) -> list[Edit] | None:
    """Adds lines to the end of the class's own `__setstate__`. `{state}` is its parameter."""
    restoring = pickling.restoring(trip.cls)
    if restoring and classes.owner(restoring[0]) == trip.cls:
        method = restoring[0]
        statements, names = edits.body(method), list(method.scope.parameters)
        if not statements or method.scope.exits or len(names) != 2 or names[0] != "self":
            return None
        return edits.insert_after(statements[-1], [s.replace("{state}", names[1]) for s in lines])
    is_module = any("torch.nn" in base for base in classes.library_bases(trip.cls))
    if not restoring and (is_module or classes.member(trip.cls, "__slots__")):
        return None
    first = "super().__setstate__(state)" if restoring else "self.__dict__.update(state)"
    body = ["\t" + line.replace("{state}", "state") for line in (first, *lines)]
    return edits.add_method(trip.cls.frame, ["def __setstate__(self, state):", *body])
