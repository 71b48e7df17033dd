"""Shared-memory segments and the array views of them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import callers, calls, flow, follow, guards, slices
from shardlint.backward.models import naming
from shardlint.backward.refs import Call, Frame, Ref
from shardlint.backward.values import Made, Member, Value

VIEWS = ("numpy.ndarray", "numpy.frombuffer", "torch.frombuffer")


class View(NamedTuple):
    """`shape` is None where the view takes its size from the segment."""

    site: Ref
    function: str
    buffer: Ref
    shape: Ref | None
    dtype: Ref | None


def is_segment(value: Value) -> bool:
    return isinstance(value, Made) and value.name == naming.SEGMENT


def creates(call: Call) -> bool | None:
    """Whether a `SharedMemory` call creates its segment or attaches to one; None if unknown."""
    given = call.arg(1, "create")
    if given is None:
        return None if call.is_open else False
    return bool(given.constant.value) if given.constant else None


def view_at(site: Ref) -> View | None:
    for name, call in calls.library_calls(site).items():
        if name == "numpy.ndarray" and (buffer := call.arg(2, "buffer")):
            return View(site, name, buffer, call.arg(0, "shape"), call.arg(1, "dtype"))
        if name in VIEWS[1:] and (buffer := call.arg(0, "buffer")):
            shape = call.arg(2, "count")
            if shape is None and site.parent.name in ("reshape", "view"):
                reshape = calls.called_at(site.parent)
                given = calls.arguments(reshape).args if reshape else ()
                is_fixed = given and "-1" not in syntax.code(reshape.node if reshape else site.node)
                shape = given[0] if is_fixed and len(given) == 1 else reshape if is_fixed else None
            return View(site, name, buffer, shape, call.arg(1, "dtype"))
    return None


def handle_and_buffer(origin: Ref) -> list[Ref]:
    """Every expression that is the segment, or its `buf`."""
    is_it = follow.made_by(origin)

    def holds(value: Value) -> bool:
        return is_it(value) or (
            isinstance(value, Member) and value.name == "buf" and is_it(value.owner)
        )

    return list(follow.uses(origin, holds))


def with_parts(view: Ref, depth: int = 2) -> Iterator[Ref]:
    """The uses of a view, and of the slices and reshapes of it, which share its memory."""
    for use in follow.uses(view, follow.made_by(view), inside=True):
        yield use
        match (part := use.parent).node:
            case cst.Subscript(value, [cst.SubscriptElement(cst.Slice()), *_]) if value is use.node:
                is_read = id(part.node) not in part.frame.tree.targets
                yield from with_parts(part, depth - 1) if depth and is_read else ()
            case cst.Attribute() if part.name in ("T", "reshape", "view") and depth:
                yield from with_parts(calls.called_at(part) or part, depth - 1)


def _handle_reads(view: View) -> list[Ref]:
    frame, buffer = view.site.frame, view.buffer.node
    name = syntax.dotted(buffer.value) if isinstance(buffer, cst.Attribute) else ""
    return [frame.anywhere(node) for node in frame.tree.reads(name)]


def closed_before(view: View, use: Ref) -> Ref | None:
    """A `close()` of the view's handle that always runs between the view and a use of it."""
    order = use.frame.tree.order
    for close in (read.parent for read in _handle_reads(view) if read.frame is use.frame):
        if close.name == "close" and calls.called_at(close) and {*close.guards} <= {*use.guards}:
            if order(view.site.node) < order(close.node) < order(use.node):
                return close
    return None


def is_handle_dropped(view: View, opened: Ref) -> bool:
    """Whether nothing holds the view's handle once its function returns."""
    frame, buffer = view.site.frame, view.buffer.node
    if frame.scope.kind != "function" or not isinstance(buffer, cst.Attribute):
        return False
    if opened.frame is not frame and not isinstance(opened.parent.node, cst.Return):
        return False
    if not isinstance(buffer.value, cst.Name):
        return isinstance(buffer.value, cst.Call)
    name = buffer.value.value
    if not frame.scope.owns(name) or name in frame.scope.parameters:
        return False
    assignments = (frame.tree.parent(binding.source) for binding in frame.scope.bindings[name])
    is_shared = any(isinstance(node, cst.Assign) and node.targets[1:] for node in assignments)
    return not is_shared and not any(_keeps(read, frame) for read in _handle_reads(view))


def _keeps(handle: Ref, frame: Frame) -> bool:
    """Whether a read hands the handle on: itself, in a closure, or as a bound method."""
    parent = handle.parent
    is_bound_method = parent.name in ("close", "unlink") and not calls.called_at(parent)
    is_looked_at = isinstance(parent.node, (cst.Attribute, cst.Comparison))
    return handle.frame is not frame or is_bound_method or not is_looked_at


def stale_attaches(site: Ref) -> Iterator[Ref]:
    """A `SharedMemory` call, for each way of running it that may open an earlier run's segment."""
    call = calls.library_calls(site).get(naming.SEGMENT)
    if not call or creates(call):
        return
    flag = call.arg(1, "create")
    if _may_be_stale(site) if creates(call) is False else flag and _falls_back(site, flag):
        yield site
    elif site.frame.scope.kind == "function":
        for caller in callers.of(site.frame).frames:
            mine = caller.ref(site.node)
            is_attach = creates(calls.library_calls(mine).get(naming.SEGMENT, call)) is False
            if is_attach and caller.call and _may_be_stale(caller.call.site):
                yield mine


def _falls_back(site: Ref, flag: Ref) -> bool:
    """Whether `create` is false because the segment is there already."""
    if any("exists" in source.name for source in slices.sources(flag)):
        return True
    is_retried = bool(site.loops) and guards.is_caught(site, "FileExistsError")
    return is_retried and {True, False} <= {getattr(value, "value", None) for value in flag.values}


def _may_be_stale(attach: Ref) -> bool:
    """Whether an attach is the fallback of a create, or does not mind finding nothing."""
    tree = attach.frame.tree
    chain = [attach.node, *tree.ancestors(attach.node)]
    for inner, outer in pairwise(chain):
        if isinstance(outer, cst.Try) and isinstance(inner, cst.ExceptHandler):
            if _catches(inner, "FileExistsError") and any(_creations(attach, outer.body)):
                return True
        elif isinstance(outer, cst.Try) and inner is outer.body:
            for handler in outer.handlers:
                words = syntax.names_in(handler.body)
                gives_up = any(isinstance(node, cst.Raise) for node in syntax.walk(handler.body))
                if _catches(handler, "FileNotFoundError") and not gives_up and "sleep" not in words:
                    return True
        elif (
            isinstance(outer, cst.With)
            and any("suppress" in syntax.names_in(i) for i in outer.items)
        ) or (isinstance(outer, cst.If) and "exists" in syntax.names_in(outer.test)):
            return True
    return _follows_failed_create(attach)


def _follows_failed_create(attach: Ref) -> bool:
    """Whether an earlier create's FileExistsError is swallowed, and the attach comes after it."""
    tree = attach.frame.tree
    for create in _creations(attach, attach.frame.scope.node):
        is_earlier = tree.order(create.node) < tree.order(attach.node)
        for outer in tree.ancestors(create.node) if is_earlier else ():
            if isinstance(outer, cst.Try) and tree.within(create.node, outer.body):
                swallowing = (h for h in outer.handlers if flow.passes(attach.frame.scope, h.body))
                if any(_catches(h, "FileExistsError") and not _assigns(h) for h in swallowing):
                    return True
            elif isinstance(outer, cst.With) and "suppress" in syntax.names_in(outer.items[0]):
                return True
    return False


def _assigns(handler: cst.ExceptHandler) -> bool:
    return any(isinstance(node, cst.Assign) for node in syntax.walk(handler.body))


def _catches(handler: cst.ExceptHandler, error: str) -> bool:
    caught = syntax.names_in(handler.type) if handler.type else {error}
    return bool(caught & {error, "OSError", "Exception"})


def _creations(near: Ref, block: cst.CSTNode) -> Iterator[Ref]:
    for site in near.frame.calls:
        if near.frame.tree.within(site.node, block):
            if any(is_segment(v) and isinstance(v, Made) and creates(v.call) for v in site.values):
                yield site
