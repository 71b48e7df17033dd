from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from shardlint.analysis import calls, follow, guards, segments, syntax
from shardlint.analysis.models import naming
from shardlint.analysis.refs import Fact, Ref, Step
from shardlint.analysis.segments import View
from shardlint.analysis.values import Member
from shardlint.findings import Fix
from shardlint.fixes import edits
from shardlint.fixes.imports import Namer
from shardlint.rule import Report, Rule

_PRINTERS = ("debug", "format", "info", "log", "print", "warning")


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
    Safe: a size check just before the view, which raised on the same inputs. It names the segment
    and explains the failure; it does not repair it, since other processes may hold the segment.
    """

    code = "SHL501"
    name = "stale-shared-memory"
    origins = (naming.SEGMENT,)
    fixable = True

    def check(self, origin: Ref) -> Iterator[Report]:
        call = calls.library_calls(origin).get(naming.SEGMENT)
        if not call or segments.creates(call) is not False or not segments.may_be_stale(origin):
            return
        uses = segments.handle_and_buffer(origin)
        measured = [use for use in uses if _is_measured(use)]
        is_it = follow.made_by(origin)
        for use in uses:
            view = segments.view_at(site) if (site := calls.passed_to(use)) else None
            if not view or not view.shape or view.shape.text in ("1", "(1,)", "()", "-1"):
                continue
            # A check beside one view says nothing of a view in another function.
            if any(not _guards_other_view(check, view, uses) for check in measured):
                continue
            for fact in use.facts:
                if (
                    isinstance(fact.value, Member)
                    and is_it(fact.value.owner)
                    and guards.feasible(fact, use, fact.value.owner.call.site)
                ):
                    trail = [Step(origin, "attaches to whatever segment has the name"), *fact.trail]
                    message = (
                        f"`{use.text}` may be left from an earlier run and is viewed at shape"
                        f" `{view.shape.text}` unchecked; compare its size first"
                    )
                    yield Report(
                        view.site,
                        message,
                        [*trail, Step(view.site, "viewed here")],
                        _fix(view, fact),
                    )
                    break


def _is_measured(use: Ref) -> bool:
    """Whether the segment's size is read here, and not just to be shown."""
    site = calls.passed_to(use)
    measure = site if site and site.name == "len" else use.parent
    if measure.name not in ("len", "size", "nbytes"):
        return False
    holder = calls.passed_to(measure)
    is_formatted = isinstance(measure.parent.node, cst.FormattedStringExpression)
    return not is_formatted and not (holder and holder.name in _PRINTERS)


def _guards_other_view(check: Ref, view: View, uses: list[Ref]) -> bool:
    scope = check.frame.scope
    sites = (calls.passed_to(use) for use in uses if use.frame.scope is scope)
    is_beside_one = any(site and segments.view_at(site) for site in sites)
    return is_beside_one and scope is not view.site.frame.scope and scope.name != "__init__"


def _fix(view: View, fact: Fact) -> Fix | None:
    site, buffer = view.site, view.buffer
    parts = [part for part in (buffer, view.shape, view.dtype) if part]
    has_layout = calls.arguments(site).arg(3, "offset", "strides") or calls.arguments(site).is_open
    if has_layout or not all(map(edits.is_pure, parts)) or not edits.always_runs(site):
        return None
    if (
        not view.shape
        or not isinstance(buffer.node, cst.Attribute)
        or view.function.startswith("torch")
    ):
        return None
    handle = edits.operand(buffer.at(buffer.node.value))
    for step in reversed(fact.trail):  # a wrapper's property hands out its own segment's buffer
        inner = syntax.dotted(step.at.node).split(".")
        if step.note.startswith("returned") and inner[-1] == "buf" and len(inner) > 2:
            handle = ".".join([handle, *inner[1:-1]])
    name = Namer(site)
    needed = edits.fresh_name(site, "needed")
    dtype = edits.source(view.dtype) if view.dtype else "float"
    size = (
        f"{needed} = int({name('numpy.prod')}({edits.operand(view.shape)})) *"
        f" {name('numpy.dtype')}({dtype}).itemsize"
    )
    message = [
        f"shared memory {{{handle}.name}} is stale: it holds {{{handle}.size}} ",
        f"bytes and {{{needed}}} are needed; unlink it and start again",
    ]
    if any(quote in handle for quote in "'\"") or "\n" in size:
        return None
    lines = [size, *edits.raising(site, f"len({edits.source(buffer)}) < {needed}", message)]
    summary = "Check the segment's size; this explains the failure and does not repair it"
    return edits.fix(summary, edits.insert_before(site, lines), name.edits, safe=True)
