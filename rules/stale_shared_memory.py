from __future__ import annotations

from collections.abc import Iterator

import libcst as cst
from libcst.helpers import parse_template_expression as template

from shardlint.analysis.concrete import syntax
from shardlint.backward import calls, guards, segments
from shardlint.backward.fixes import edits
from shardlint.backward.fixes.imports import Namer
from shardlint.backward.models import naming
from shardlint.backward.refs import Fact, Ref, Step
from shardlint.backward.rule import Report, Rule
from shardlint.backward.segments import View
from shardlint.backward.values import Member
from shardlint.findings import Fix

_ALWAYS_FITS = ("1", "(1,)", "()", "-1")
_NUMPY_ERRORS = {
    "numpy.ndarray": ("TypeError", "buffer is too small for requested array"),
    "numpy.frombuffer": ("ValueError", "buffer is smaller than requested size"),
}


class StaleSharedMemory(Rule):
    """A segment that may be left from an earlier run is viewed with no check of its size.

    ## What it finds
    An attach that is the fallback of a failed create, or that tolerates a missing segment, whose
    buffer is viewed at a fixed shape. It is silent where the size is looked at, and on a worker
    that attaches to the segment which its parent has just made.

    ## Why it matters
    An attach ignores `size`. If a crashed run with fewer ranks or less data left the segment
    behind, numpy raises "buffer is too small for requested array" on every later start.

    ## Example
    ```python
    try:
        shm = SharedMemory(name, create=True, size=nbytes)
    except FileExistsError:
        shm = SharedMemory(name)
    table = np.ndarray(shape, np.float32, buffer=shm.buf)
    ```

    ## Remedy
    Compare `shm.size` with what the view needs, and replace a segment that is too small.

    ## Fix safety
    Safe: a size check just before the view, which raised on the same inputs. It raises the type
    that numpy does, TypeError for `ndarray` and ValueError for `frombuffer`, and starts with its
    words, so a caller that recovers still does. It names the segment and explains the failure. The
    program still stops, since other processes may hold the segment. The check is unsafe if the
    view's statement calls something else first, which a failing run would now skip.
    """

    code = "SHL501"
    name = "stale-shared-memory"
    origins = (naming.SEGMENT,)
    fixable = True

    def check(self, origin: Ref) -> Iterator[Report]:
        if not (attaches := list(segments.stale_attaches(origin))):
            return
        uses = segments.handle_and_buffer(origin)
        checks = [use for use in uses if _is_measured(use)]
        for site in filter(None, map(calls.passed_to, uses)):
            view = segments.view_at(site)
            if not view or not view.shape or view.shape.text in _ALWAYS_FITS:
                continue
            is_checked = any(not _guards_other_view(check, view, uses) for check in checks)
            if not is_checked and (fact := _unhandled(view, attaches)):
                message = (
                    f"`{view.buffer.text}` may be left from an earlier run and is viewed at shape"
                    f" `{view.shape.text}` unchecked; compare its size first"
                )
                attach = Step(origin, "attaches to whatever segment has the name")
                trail = [attach, *fact.trail, Step(site, "viewed here")]
                yield Report(site, message, trail, _fix(view, fact))


def _unhandled(view: View, attaches: list[Ref]) -> Fact | None:
    """How the attached segment gets to the view, if it can and nothing catches the error."""
    for fact in () if guards.is_caught(view.site, "TypeError", "ValueError") else view.buffer.facts:
        opened = fact.value.owner.call.site if isinstance(fact.value, Member) else None
        if opened and any(_is_same_run(opened, attach) for attach in attaches):
            if guards.feasible(fact, view.buffer, opened):
                return fact
    return None


def _is_same_run(opened: Ref, attach: Ref) -> bool:
    wanted, given = attach.frame.call, opened.frame.call
    is_same_caller = not (wanted and given) or given.site.node is wanted.site.node
    return opened.node is attach.node and is_same_caller


def _is_measured(use: Ref) -> bool:
    """Whether the segment's size is read here, and not just to be shown."""
    site = calls.passed_to(use)
    measure = site if site and site.name == "len" else use.parent
    if measure.name not in ("len", "size", "nbytes"):
        return False
    holder = calls.passed_to(measure)
    is_formatted = isinstance(measure.parent.node, cst.FormattedStringExpression)
    return not is_formatted and not (holder and holder.name in naming.PRINTERS)


def _guards_other_view(check: Ref, view: View, uses: list[Ref]) -> bool:
    scope = check.frame.scope
    sites = (calls.passed_to(use) for use in uses if use.frame.scope is scope)
    is_beside_one = any(site and segments.view_at(site) for site in sites)
    return is_beside_one and scope is not view.site.frame.scope and scope.name != "__init__"


def _fix(view: View, fact: Fact) -> Fix | None:
    site, buffer, call = view.site, view.buffer, calls.arguments(view.site)
    parts = [part for part in (buffer, view.shape, view.dtype) if part]
    is_simple = all(edits.is_pure(part) and "\n" not in edits.source(part) for part in parts)
    if (
        call.arg(3, "offset", "strides")
        or call.is_open
        or not (is_simple and edits.always_runs(site))
    ):
        return None
    if not view.shape or view.function not in _NUMPY_ERRORS or _is_retyped(view):
        return None
    error, words = _NUMPY_ERRORS[view.function]
    has_builtins = all(edits.is_builtin(site, word) for word in ("float", "int", "len", error))
    if not has_builtins or not (handle := _handle(buffer, fact)):
        return None
    name, needed = Namer(site), edits.fresh_name(site, "needed")
    size = cst.Assign([cst.AssignTarget(cst.Name(needed))], _bytes_needed(view, view.shape, name))
    pieces = [
        f"{words}: shared memory {{{handle}.name}} ",
        f"holds {{{handle}.size}} bytes and {{{needed}}} are needed; ",
        "if it is stale, unlink it and start again",
    ]
    test = template("len({held}) < {n}", held=edits.expression(buffer), n=cst.Name(needed))
    check = cst.If(test, cst.IndentedBlock([_raising(site, error, pieces)]))
    summary = "Check the segment's size; this explains the failure and does not repair it"
    change = edits.insert_before(site, [size, check])
    return edits.fix(summary, change, name.edits, safe=_runs_first(site))


def _is_retyped(view: View) -> bool:
    """Whether what seems a shape is the dtype in `frombuffer(...).view(dtype)`."""
    return view.site.parent.name == "view" and view.shape is not calls.arguments(view.site).arg(
        2, "count"
    )


def _runs_first(site: Ref) -> bool:
    """Whether nothing with an effect comes between the start of the statement and the view."""
    tree, holder = site.frame.tree, edits.statement(site)
    effects = (cst.Call, cst.NamedExpr, cst.Await, cst.Yield, cst.Assert)
    return holder is not None and not any(
        isinstance(node, cst.Assert) or not tree.within(site.node, node)
        for node in syntax.walk(holder.node)
        if isinstance(node, effects) and tree.order(node) < tree.order(site.node)
    )


def _bytes_needed(view: View, shape: Ref, name: Namer) -> cst.BaseExpression:
    items = edits.expression(shape)
    if shape is not calls.arguments(view.site).arg(2, "count") and not isinstance(
        items, cst.Integer
    ):
        items = template("int({prod}({shape}))", prod=name.node("numpy.prod"), shape=items)
    item = edits.expression(view.dtype) if view.dtype else cst.Name("float")
    return template(
        "{n} * {dtype}({item}).itemsize", n=items, dtype=name.node("numpy.dtype"), item=item
    )


def _raising(at: Ref, error: str, pieces: list[str]) -> cst.BaseStatement:
    """A `raise` with each piece of its message on a line of its own."""
    unit = edits.indent_unit(at)
    lines = "".join(f"{unit}{'f' * ('{' in piece)}{edits.quoted(at, piece)}\n" for piece in pieces)
    return cst.parse_statement(f"raise {error}(\n{lines})")


def _handle(buffer: Ref, fact: Fact) -> str:
    """The segment as code, through any wrapper whose property hands out its buffer."""
    path = syntax.dotted(buffer.node).split(".")
    for step in reversed(fact.trail):
        inner = syntax.dotted(step.at.node).split(".")
        if step.note.startswith("returned") and inner[-1] == "buf":
            path[-1:] = inner[1:]
    return ".".join(path[:-1]) if path[-1] == "buf" else ""
