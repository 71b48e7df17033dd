"""The codemods that set a copy right once it is made: to the original's shard, or to its own."""

from __future__ import annotations

import ast
from collections.abc import Sequence

import libcst as cst
from libcst.helpers import parse_template_statement as statement

from shardlint.analysis.contexts import Site
from shardlint.analysis.interpreter import bodies
from shardlint.analysis.refs import Ref, Session
from shardlint.analysis.values import MISSING, Class, Function, Map, Seq
from shardlint.findings import Edit, Fix
from shardlint.fixes import edits

from . import cuts, harms
from .experiments import Trace, assignments, paired
from .harms import Harm
from .trips import ARGUMENTS, STATE, Trip


def definition(session: Session, cls: Class) -> Ref:
    return session.at(Site(cls.path, cls.node))


def self_name(method: Function) -> str:
    declared = method.node.args
    return next((p.arg for p in (*declared.posonlyargs, *declared.args)), "self")


def own(attribute: str, subject: str = "self") -> cst.Attribute:
    return cst.Attribute(cst.Name(subject), cst.Name(attribute))


def attribute_read(method: Function, node: ast.AST) -> str:
    """The `x` of `self.x`."""
    is_own = isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == self_name(method)
    return node.attr if isinstance(node, ast.Attribute) and is_own else ""


def _statements(function: Function) -> list[ast.AST]:
    body = function.node.body
    return list(bodies.statements(body)) if isinstance(body, list) else []


def returned(function: Function) -> ast.expr | None:
    """What its only `return` gives."""
    returns = [node for node in _statements(function) if isinstance(node, ast.Return)]
    return returns[0].value if len(returns) == 1 else None


def _has(trip: Trip, name: str) -> bool:
    return trip.run.member(trip.cls, name) is not MISSING


def returned_pair(session: Session, trip: Trip) -> Ref | None:
    """The one `return rebuild, args` of a `__reduce__` whose copy would take a state as it is."""
    pair = returned(trip.hook)
    if not trip.is_reduced or _has(trip, "__setstate__") or _has(trip, "__slots__"):
        return None
    if not isinstance(pair, ast.Tuple) or any(isinstance(e, ast.Starred) for e in pair.elts):
        return None
    return session.at(Site(trip.hook.site.path, pair)) if len(pair.elts) == 2 else None


def restored(session: Session, harm: Harm) -> Fix | None:
    attempts = (_uncut, _not_sharded_again, _put_back) if harm.stored else (_not_sharded_again,)
    if len({name for name, _ in cuts.repeated(harm.trip)}) > 1:
        return None  # each attempt mends one attribute
    for attempt in attempts:
        if change := attempt(session, harm):
            return edits.fix("Give the copy the original's shard as it is", change, safe=False)
    return None


def _as_state(trip: Trip, at: Ref, attributes: Sequence[str]) -> cst.Dict:
    keys = ((cst.SimpleString(edits.quoted(at, name)), name) for name in attributes)
    return cst.Dict([cst.DictElement(key, own(name, self_name(trip.hook))) for key, name in keys])


def _uncut(session: Session, harm: Harm) -> list[Edit] | None:
    """Pickles the whole data if an attribute has it. Else the copy is made as the only shard."""
    trip, cut, path = harm.trip, harm.at.node, harm.trip.hook.site.path
    sent = [n for n in ast.walk(trip.hook.node) if attribute_read(trip.hook, n) == harm.stored]
    cutter = trip.trace.latest[cut].frame.function if cut in trip.trace.latest else None
    if not (isinstance(cut, ast.Subscript) and trip.is_own and len(sent) == 1 and cutter):
        return None
    whole = attribute_read(cutter, cut.value)
    if whole not in ("", harm.stored):
        return edits.replace(session.at(Site(path, sent[0])), own(whole, self_name(trip.hook)))
    pair = returned_pair(session, trip)
    written = [(entry, entry.written) for entry in trip.carried if entry.written]
    if not pair or not written or len(written) < len(trip.carried):
        return None
    for entry, site in written:
        packed = getattr(getattr(entry.holder, "at", None), "node", None)
        if entry.path[:-1] != (ARGUMENTS,) or site.node not in getattr(packed, "elts", ()):
            return None
    neutral = (
        edits.replace(session.at(site), cst.Integer("0" if entry.shard.is_index else "1"))
        for entry, site in written
    )
    state = _as_state(trip, pair, [entry.attribute for entry in trip.carried])
    return edits.joined(*neutral, edits.add_element(pair, state))


def _not_sharded_again(session: Session, harm: Harm) -> list[Edit] | None:
    """Replaces `self.shard(i, n)` in `__setstate__` with the assignments that it would make."""
    trip, seen = harm.trip, harm.trip.trace.latest.get(harm.at.node)
    helper, call = (seen.frame.function, seen.frame.call) if seen else (None, None)
    outer = trip.trace.latest.get(call.site.node) if call else None
    restorer = outer.frame.function if outer else None
    if not (helper and call and restorer and restorer.name == "__setstate__"):
        return None
    lines = [
        n for n in _statements(restorer) if isinstance(n, ast.Expr) and n.value is call.site.node
    ]
    effects = [
        n for n in _statements(helper) if isinstance(n, ast.Expr) and isinstance(n.value, ast.Call)
    ]
    stored = set(bodies.of(helper.node).stored) - {harm.stored}
    if not lines or effects or not stored or stored != {e.attribute for e in trip.carried}:
        return None
    parameters = [p.arg for p in (*helper.node.args.posonlyargs, *helper.node.args.args)]
    values = []
    for entry in trip.carried:
        assigned = [
            paired(*each) for each in assignments(helper.node) if each[1].attr == entry.attribute
        ]
        name = getattr(assigned[0], "id", "") if len(assigned) == 1 else ""
        given = call.arg(parameters.index(name), name) if name in parameters else None
        if not given or isinstance(given.site.node, ast.Starred):
            return None
        values.append(edits.expression(session.at(given.site)))
    at = session.at(call.site)
    targets = [own(entry.attribute, self_name(restorer)) for entry in trip.carried]
    line = edits.statement(at)
    if not line or not isinstance(line.node, cst.SimpleStatementLine) or "#" in edits.source(at):
        return None
    assignment = cst.Assign([cst.AssignTarget(_listed(targets))], _listed(values))
    return edits.replace_statement(
        line, line.node.with_changes(body=[assignment], leading_lines=())
    )


def _listed(nodes: Sequence[cst.BaseExpression]) -> cst.Tuple:
    return cst.Tuple([cst.Element(node) for node in nodes], lpar=(), rpar=())


def _put_back(session: Session, harm: Harm) -> list[Edit] | None:
    """Overwrites what was cut twice, provided that nothing else was computed from it."""
    trip, stored = harm.trip, harm.stored
    order = [seen.node for seen in trip.trace.seen]
    if harm.at.node not in order:
        return None
    later = order[len(order) - order[::-1].index(harm.at.node) :]
    if any(isinstance(node, ast.Attribute) and node.attr == stored for node in later):
        return None
    if pair := returned_pair(session, trip):
        return edits.add_element(pair, _as_state(trip, pair, [stored])) if trip.is_own else None
    cutter = trip.trace.latest[harm.at.node].frame.function
    parts = trip.sent.items.placed if isinstance(trip.sent, Seq) else ()
    state = parts[STATE] if len(parts) > STATE else None
    is_sent = (
        isinstance(state, Map) and state.cells.get(stored) is trip.original.instance.cells[stored]
    )
    if not (is_sent and cutter and cutter.name in ("__init__", "__post_init__")):
        return None
    restorer = trip.run.member(trip.cls, "__setstate__")
    is_own = isinstance(restorer, Function) and restorer.frame is trip.cls
    name = restorer.node.args.args[-1].arg if isinstance(restorer, Function) and is_own else "state"
    key = cst.SimpleString(edits.quoted(session.at(harm.at), stored))
    line = statement("{own} = {state}[{key}]", own=own(stored), state=cst.Name(name), key=key)
    return _after_restoring(session, trip, [line])


def renewed(session: Session, trip: Trip, making: Trace) -> list[Edit] | None:
    """Repeats the constructor's own assignments in `__setstate__`."""
    carried, lines = {entry.attribute for entry in trip.carried}, {}
    for entry in trip.carried:
        stores = making.stores(entry.attribute)
        if entry.path[0] != STATE or len(stores) != 1:
            return None
        frame, line, _, seen = stores[0]
        site = Site(frame.path, line)
        if not frame.function or self_name(frame.function) != "self" or frame.path != trip.cls.path:
            return None
        is_local = any(getattr(node, "id", None) in frame.cells for node in ast.walk(seen.node))
        together = [
            target.attr for each, target in assignments(frame.function.node) if each is line
        ]
        is_alone = carried.issuperset(together) and len(together) == _leaves(line)
        if (
            is_local
            or not is_alone
            or harms.guards(trip.run, site)
            or line.lineno != line.end_lineno
        ):
            return None
        if isinstance(node := session.at(site).node, (cst.Assign, cst.AnnAssign)):
            lines[line] = cst.SimpleStatementLine(
                [node.with_changes(semicolon=cst.MaybeSentinel.DEFAULT)]
            )
    return _after_restoring(session, trip, list(lines.values())) if lines else None


def _leaves(line: ast.stmt) -> int:
    targets = line.targets if isinstance(line, ast.Assign) else [line]
    return sum(len(getattr(target, "elts", [target])) for target in targets)


def _after_restoring(
    session: Session, trip: Trip, lines: Sequence[cst.BaseStatement]
) -> list[Edit] | None:
    """Adds lines to the end of the class's own `__setstate__`."""
    restorer = trip.run.member(trip.cls, "__setstate__")
    if isinstance(restorer, Function) and restorer.frame is trip.cls:
        body = edits.body(session.at(restorer.site).inside)
        leaves = any(isinstance(node, ast.Return) for node in _statements(restorer))
        is_usual = len(restorer.node.args.args) == 2 and self_name(restorer) == "self"
        return edits.insert_after(body[-1], lines) if body and is_usual and not leaves else None
    is_inherited = restorer is not MISSING
    is_module = any(base.startswith("torch.nn") for base in trip.cls.library_bases)
    if not is_inherited and (is_module or _has(trip, "__slots__")):
        return None
    first = "super().__setstate__(state)" if is_inherited else "self.__dict__.update(state)"
    taken = cst.Parameters([cst.Param(cst.Name(name)) for name in ("self", "state")])
    block = cst.IndentedBlock([statement(first), *lines])
    method = cst.FunctionDef(cst.Name("__setstate__"), taken, block)
    return edits.add_method(definition(session, trip.cls).inside, [method])
