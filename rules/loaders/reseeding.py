"""SHL701's codemod: a call of `set_epoch` before each pass."""

from __future__ import annotations

import ast

import libcst as cst
from libcst.helpers import parse_template_expression, parse_template_statement

from shardlint.analysis import surroundings
from shardlint.analysis.concrete import syntax
from shardlint.analysis.contexts import Site, Way
from shardlint.analysis.events import Called
from shardlint.analysis.interpreter.attributes import library_object
from shardlint.analysis.refs import Ref, Session
from shardlint.analysis.values import MISSING, Frame, Instance, Made, Value, possible
from shardlint.findings import Fix
from shardlint.fixes import edits
from shardlint.libraries.torch.data import BATCH_SAMPLER, DATA_LOADER, SAMPLER

from .passes import Pass


def fix(session: Session, found: Pass) -> Fix | None:
    loop = found.epochs.site.node
    if not isinstance(loop, ast.For) or not isinstance(loop.target, ast.Name):
        return None
    target = session.at(Site(found.epochs.site.path, loop.target))
    counter, renaming = loop.target.id, edits.joined()
    if counter == "_":
        if target.frame.tree.reads("_"):
            return None
        counter = edits.fresh_name(target, "epoch", "epoch_index")
        renaming = edits.replace(target, counter)
    route, where = _route(session, found.walk.value), _where(session, found, loop, counter)
    if route is None or where is None or not syntax.dotted(where[1].node):
        return None
    place, loader, counter = where
    sampler = edits.expression(loader)
    for name in route:
        sampler = cst.Attribute(sampler, cst.Name(name))
    is_certain = all(_is_certain(session, value, route) for value in loader.for_any_caller.values)
    line = parse_template_statement("{it}.set_epoch({n})", it=sampler, n=cst.Name(counter))
    if not is_certain:
        method = cst.SimpleString(edits.quoted(loader, "set_epoch"))
        test = parse_template_expression("hasattr({it}, {name})", it=sampler, name=method)
        line = cst.If(test, cst.IndentedBlock([line]))
    change = edits.insert_before(place, [line])
    return edits.fix("Call `set_epoch` before each pass", change, renaming, safe=False)


def _given(session: Session, loader: Value) -> tuple[str, list[Value]] | None:
    """The attribute under which a loader has its sampler, and what that may be."""
    made = library_object(session.run, loader)
    if not made or made.name != DATA_LOADER:
        return None
    for position, name in ((3, "sampler"), (4, "batch_sampler")):
        options = possible(given) if (given := made.call.value(position, name)) else []
        if any(isinstance(option, (Made, Instance)) for option in options):
            return name, options
    return None


def _is_batching(value: Value) -> bool:
    return isinstance(value, Made) and value.name == BATCH_SAMPLER


def _route(session: Session, loader: Value) -> tuple[str, ...] | None:
    """The attributes that lead from a loader to its sampler."""
    given = _given(session, loader)
    own = (value for value in (given[1] if given else ()) if isinstance(value, Instance))
    if not given or any(SAMPLER not in value.cls.library_bases for value in own):
        return None
    return (given[0], *["sampler"] * any(map(_is_batching, given[1])))


def _is_certain(session: Session, loader: Value, route: tuple[str, ...]) -> bool:
    """Whether a loader always has a sampler that takes the call."""
    given = _given(session, loader)
    if not given or _route(session, loader) != route:
        return False
    options = given[1]
    if len(route) > 1:
        inner = (v.call.value(0, "sampler") if isinstance(v, Made) else None for v in options)
        options = [option for value in inner for option in possible(value or MISSING)]
    made = (library_object(session.run, option) for option in options)
    return all(each and each.name == SAMPLER for each in made)


def _where(session: Session, found: Pass, loop: ast.For, epoch: str) -> tuple[Ref, Ref, str] | None:
    """A place that sees both the loader and the epoch's number, and their names there."""
    calls = [link for link in found.walk.context.links(Way.CALL) if link.time > found.epochs.time]
    counter = epoch
    for link in reversed(calls):
        counter = _parameter_for(link.detail, counter) if counter else ""
    loader = _loader(session, found)
    if counter:
        return session.at(found.walk.site), loader, counter
    path, frame = found.epochs.site.path, surroundings.frame_of(found.epochs)
    first = session.at(Site(path, loop.body[0]))
    for node in (node for statement in loop.body for node in ast.walk(statement)):
        if isinstance(node, (ast.Name, ast.Attribute)):
            if found.walk.value in surroundings.values_at(session, node):
                return first, session.at(Site(path, node)), epoch
    owner = syntax.dotted(loader.node).partition(".")[0]
    inner = surroundings.frame_of(found.walk.context)
    is_same = frame and inner and frame.cells.get(owner, frame) is inner.cells.get(owner)
    is_global = inner and owner not in inner.cells and loader.path == path
    is_hidden = frame and owner in frame.cells
    return (first, loader, epoch) if is_same or (is_global and not is_hidden) else None


def _parameter_for(frame: Frame, variable: str) -> str:
    """The name under which a call is given a variable."""
    if not frame.function or not frame.call:
        return ""
    declared = frame.function.node.args
    names = [parameter.arg for parameter in (*declared.posonlyargs, *declared.args)]
    passed = (*zip(names, frame.call.args, strict=False), *frame.call.keywords.items())
    named = (name for name, arg in passed if getattr(arg.site.node, "id", "") == variable)
    return next((name for name in named if name in frame.cells), "")


def _loader(session: Session, found: Pass) -> Ref:
    """As it is written, from inside a progress bar if it has one."""
    frame = surroundings.frame_of(found.walk.context)
    for event in session.events(Called):
        wrapped = event.call.arg(0, "iterable")
        if (
            wrapped
            and event.result is wrapped.value
            and found.walk.value in possible(wrapped.value)
        ):
            if surroundings.frame_of(event.context) is frame:
                return session.at(wrapped.site)
    return session.at(found.walk.site)
