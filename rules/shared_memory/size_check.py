"""SHL501's codemod: a check of the segment's size, which fails as the view would have."""

from __future__ import annotations

import ast

import libcst as cst
from libcst.helpers import parse_template_expression as template

from shardlint.analysis import calls, surroundings
from shardlint.analysis.concrete import syntax
from shardlint.analysis.refs import Ref
from shardlint.analysis.values import Descriptor, Function, Instance, Made
from shardlint.findings import Fix
from shardlint.fixes import edits
from shardlint.fixes.imports import Namer
from shardlint.libraries.python.shared_memory import FROM_BUFFER, NDARRAY, Viewed

from . import views
from .views import Shape

_NUMPY_ERRORS = {
    NDARRAY: ("TypeError", "buffer is too small for requested array"),
    FROM_BUFFER: ("ValueError", "buffer is smaller than requested size"),
}


def fix(site: Ref, view: Viewed, shape: Shape, held: Made) -> Fix | None:
    """`held` is the buffer that may be too small."""
    call = view.call
    if call.name not in _NUMPY_ERRORS or call.is_open or call.arg(3, "offset", "strides"):
        return None
    buffer, given = site.holding(views.buffer_of(view)), call.arg(1, "dtype")
    dtype = site.holding(given) if given else None
    shaping = site.session.of(shape.reshape) if shape.reshape else site
    written = [(buffer, site), (shape.written, shaping), *([(dtype, site)] if dtype else [])]
    if not all(calls.is_written_in(part, holder) and _is_simple(part) for part, holder in written):
        return None
    if not edits.always_runs(site) or (shape.reshape and not _is_chained(shaping, site)):
        return None
    error, words = _NUMPY_ERRORS[call.name]
    has_builtins = all(edits.is_builtin(site, word) for word in ("float", "int", "len", error))
    if not has_builtins or not (handle := _handle(buffer, held)):
        return None
    name, needed = Namer(site), edits.fresh_name(site, "needed")
    is_count = call.name == FROM_BUFFER and not shape.reshape
    amount = _bytes_needed(shape.written, is_count, dtype, name)
    pieces = [
        f"{words}: shared memory {{{handle}.name}} ",
        f"holds {{{handle}.size}} bytes and {{{needed}}} are needed; ",
        "if it is stale, unlink it and start again",
    ]
    test = template("len({held}) < {n}", held=edits.expression(buffer), n=cst.Name(needed))
    check = cst.If(test, cst.IndentedBlock([_raising(site, error, pieces)]))
    size = cst.Assign([cst.AssignTarget(cst.Name(needed))], amount)
    summary = "Check the segment's size; this explains the failure and does not repair it"
    change = edits.insert_before(site, [size, check])
    return edits.fix(summary, change, name.edits, safe=_runs_first(site))


def _is_simple(part: Ref) -> bool:
    return edits.is_pure(part) and "\n" not in edits.source(part)


def _is_chained(reshape: Ref, view: Ref) -> bool:
    node = reshape.node
    return isinstance(node, cst.Call) and getattr(node.func, "value", None) is view.node


def _runs_first(site: Ref) -> bool:
    """Whether nothing with an effect comes between the start of the statement and the view."""
    tree, holder = site.frame.tree, edits.statement(site)
    effects = (cst.Call, cst.NamedExpr, cst.Await, cst.Yield, cst.Assert)
    return holder is not None and not any(
        isinstance(node, cst.Assert) or not tree.within(site.node, node)
        for node in syntax.walk(holder.node)
        if isinstance(node, effects) and tree.order(node) < tree.order(site.node)
    )


def _bytes_needed(shape: Ref, is_count: bool, dtype: Ref | None, name: Namer) -> cst.BaseExpression:
    items = edits.expression(shape)
    if not is_count and not isinstance(items, cst.Integer):
        items = template("int({prod}({shape}))", prod=name.node("numpy.prod"), shape=items)
    item = edits.expression(dtype) if dtype else cst.Name("float")
    return template(
        "{n} * {dtype}({item}).itemsize", n=items, dtype=name.node("numpy.dtype"), item=item
    )


def _raising(at: Ref, error: str, pieces: list[str]) -> cst.BaseStatement:
    """A `raise` with each piece of its message on a line of its own."""
    unit = edits.indent_unit(at)
    lines = "".join(f"{unit}{'f' * ('{' in piece)}{edits.quoted(at, piece)}\n" for piece in pieces)
    return cst.parse_statement(f"raise {error}(\n{lines})")


def _handle(buffer: Ref, held: Made) -> str:
    """The segment as code, also through a wrapper whose property hands out its buffer."""
    session, read = buffer.session, held.call.site
    owner, _, name = syntax.dotted(buffer.node).rpartition(".")
    if not owner or not buffer.site or not isinstance(buffer.site.node, ast.Attribute):
        return ""
    if buffer.site == read:
        return owner
    inner = syntax.dotted(session.at(read).node).split(".")
    for wrapper in surroundings.values_at(session, buffer.site.node.value):
        getter = session.run.member(wrapper.cls, name) if isinstance(wrapper, Instance) else None
        if isinstance(getter, Descriptor) and isinstance(getter.function, Function):
            node = getter.function.node
            if read.node in ast.walk(node) and [p.arg for p in node.args.args] == inner[:1]:
                return ".".join([owner, *inner[1:-1]])
    return ""
