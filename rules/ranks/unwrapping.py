"""SHL604's codemod, and the calls that must not go around the wrapper."""

from __future__ import annotations

import ast
from collections.abc import Iterator

import libcst as cst
from libcst.helpers import parse_template_expression as template

from shardlint.analysis import calls
from shardlint.analysis.concrete import syntax
from shardlint.analysis.concrete.scopes import unpacked
from shardlint.analysis.contexts import Context, Way
from shardlint.analysis.events import Accessed, Called
from shardlint.analysis.refs import Ref
from shardlint.analysis.values import (
    MISSING,
    Bound,
    Call,
    Const,
    Instance,
    Made,
    Unknown,
    Value,
    is_number,
    possible,
)
from shardlint.findings import Fix
from shardlint.fixes import edits, other_users
from shardlint.libraries.torch.modules import MEMBERS, NO_GRADIENTS

_CUT_THE_GRAPH = (".detach", ".item", ".numpy", ".tolist")
_RUN_NO_LAYER = (
    ".buffers",
    ".children",
    ".modules",
    ".named_parameters",
    ".parameters",
    ".state_dict",
)
_TESTS = (ast.If, ast.IfExp)
_OPERATORS = (cst.Comparison, cst.ComparisonTarget, cst.FormattedStringExpression)


def _is_always_wrapped(model: Ref) -> bool:
    return all(isinstance(value, Made) and value.name in MEMBERS for value in model.values)


def _is_a_choice(model: Ref) -> bool:
    """Whether a test leads to the wrapping, even one that this program always passes."""
    session, use = model.session, model.site and model.site.node
    shared = set(model.context.links()) if model.context else set()
    for event in (e for e in session.events(Called) if e.result in model.values):
        own = [link for link in event.context.links() if link not in shared]
        if any(link.way is Way.CALL and link.detail.has_decided for link in own):
            return True
        for path, node in (event.site, *(link.site for link in own)):
            tests = (n for n in ast.walk(session.index.syntax(path)) if isinstance(n, _TESTS))
            around = (set(ast.walk(n)) for n in tests if n.lineno <= getattr(node, "lineno", 0))
            if any(node in inside and use not in inside for inside in around):
                return True
    return False


def fix(model: Ref) -> Fix | None:
    wrapper = edits.expression(model)
    if model.site and _is_always_wrapped(model.session.at(model.site)) and not _is_a_choice(model):
        change = edits.replace(model, cst.Attribute(wrapper, cst.Name("module")))
        return edits.fix("Read it from `.module`", change, safe=_is_safe(model))
    around = model.frame.tree.ancestors(model.node)
    if not syntax.dotted(model.node) or any(isinstance(n, cst.FormattedString) for n in around):
        return None
    key = cst.SimpleString(edits.quoted(model, "module"))
    unwrapped = template("getattr({model}, {key}, {model})", model=wrapper, key=key)
    return edits.fix("Unwrap the model", edits.replace(model, unwrapped), safe=False)


def _is_safe(model: Ref) -> bool:
    """Another caller or an heir may have a bare model there, on which the read worked."""
    if not isinstance(model.node, cst.Name) or not _is_always_wrapped(model.for_any_caller):
        return False
    return _is_data(model.for_any_caller) and not other_users.is_handled(model, "AttributeError")


def _is_data(model: Ref) -> bool:
    """Whether what is read is no layer or method, which could be called around the wrapper."""
    if isinstance(_whole_read(model).parent.node, _OPERATORS):
        return True
    run, name = model.session.run, model.parent.name
    bare = [v for made in model.values if isinstance(made, Made) for v in models_in(made)]
    if not all(isinstance(each, Instance) for each in bare):
        return False
    cells = (
        each.cells.get(name, run.member(each.cls, name))
        for each in bare
        if isinstance(each, Instance)
    )
    return all(
        isinstance(cell, Value) and (isinstance(value, Const) or is_number(value))
        for cell in cells
        for value in possible(cell)
    )


def models_in(wrapper: Made) -> list[Value]:
    return possible(wrapper.call.value(0, "module") or MISSING)


def _whole_read(model: Ref) -> Ref:
    """`model.a[0].b`, for `model`."""
    read = model
    while isinstance(node := read.parent.node, (cst.Attribute, cst.Subscript)):
        if node.value is not read.node:
            break
        read = read.parent
    return read


def may_train(origin: Ref, read: Accessed) -> bool:
    """Whether what is read is then called in a way that may make gradients."""
    inner = _what_it_calls(origin, read)
    if any(_is_backward(event) for event in inner):
        return True
    if inner and not any(_has_gradients(event.context, None) for event in inner):
        return False
    frame = next(read.context.links(Way.CALL, Way.START))
    events = [e for e in origin.session.events(Called) if e.context.time >= frame.time]
    own = [e for e in events if next(e.context.links(Way.CALL, Way.START)) is frame]
    if _only_evaluates(own, read):
        return False
    return any(
        _has_gradients(event.context, frame) and _may_get_to_backward(origin.session.of(event))
        for event in events
        if _is_of(event, read) and not event.call.name.endswith(_RUN_NO_LAYER)
    )


def _is_backward(event: Called) -> bool:
    return event.call.name.endswith(".backward")


def _what_it_calls(origin: Ref, read: Accessed) -> list[Called]:
    """The calls of libraries that the model's method of that name makes."""
    run, first = origin.session.run, len(origin.session.run.events)
    assert isinstance(read.owner, Made)
    for model in models_in(read.owner):
        if (
            isinstance(model, Instance)
            and (method := run.member(model.cls, read.name)) is not MISSING
        ):
            with run.undone():
                run.context, run.alive = run.origin, True
                run.call(Bound(method, model), Call(read.site, outside=True))
    made, run.events[first:] = run.events[first:], []
    return [event for event in made if isinstance(event, Called)]


def _only_evaluates(own: list[Called], read: Accessed) -> bool:
    if any(event.call.name.endswith((".backward", ".train")) for event in own):
        return False
    row = getattr(read.site.node, "lineno", 0)
    return any(
        e.call.name.endswith(".eval") and getattr(e.site.node, "lineno", 0) < row for e in own
    )


def _is_of(event: Called, read: Accessed) -> bool:
    """Whether a call is of what was read, or of a part of it."""
    owner, name = event.call.receiver, event.call.name.rpartition(".")[2]
    while isinstance(owner, Unknown) and owner.sources and owner.at:
        if not isinstance(owner.at.node, (ast.Attribute, ast.Subscript)):
            return False
        name, owner = owner.name, owner.sources[0]
    is_later = event.context.time >= read.context.time or event.context is read.context
    return owner is read.owner and name == read.name and (is_later or read.context.way is Way.CASE)


def _has_gradients(context: Context, frame: Context | None) -> bool:
    """A mode that a caller of `frame` has set does not count, since another may not set it."""
    for link in context.links(Way.WITH):
        is_own = (
            frame is None
            or link.time > frame.time
            or (link is frame.parent and link.site == frame.site)
        )
        if is_own and any(
            getattr(mode, "name", "") in NO_GRADIENTS for mode in possible(link.detail)
        ):
            return False
    return True


def _may_get_to_backward(result: Ref) -> bool:
    """Whether a value, or one computed from it, is differentiated or goes out of sight."""
    queue, seen = [result], {result.node}
    while queue:
        part = queue.pop()
        for node in part.frame.tree.ancestors(part.node):
            names = calls.library_calls(part.at(node)) if isinstance(node, cst.Call) else {}
            if any(map(_ends_the_graph, names)):
                break
            if isinstance(node, (cst.Return, cst.Yield, cst.Lambda)):
                return True
            if any(name.endswith(".backward") for name in names):
                return True
            if isinstance(node, cst.Expr) and node.value is not result.node:
                return True  # handed to a function or a container
            if isinstance(node, (cst.BaseSmallStatement, cst.BaseCompoundStatement)):
                break
        else:
            continue
        if any(not isinstance(target, cst.Name) for target in _targets(node)):
            return True
        fresh = [read for read in _reads_of(part, node) if read.node not in seen]
        seen.update(read.node for read in fresh)
        queue += fresh
    return False


def _ends_the_graph(function: str) -> bool:
    return (
        function == "print" or function.startswith("logging.") or function.endswith(_CUT_THE_GRAPH)
    )


def _targets(statement: cst.CSTNode) -> list[cst.CSTNode]:
    match statement:
        case cst.Assign(targets=targets):
            return [leaf for each in targets for leaf, _ in unpacked(each.target)]
        case cst.AnnAssign(target=target) | cst.AugAssign(target=target) | cst.For(target=target):
            return [leaf for leaf, _ in unpacked(target)]
    return []


def _reads_of(near: Ref, statement: cst.CSTNode) -> Iterator[Ref]:
    """The reads of the variables that a statement sets."""
    for target in _targets(statement):
        yield from map(near.at, near.frame.tree.reads(syntax.dotted(target)))
