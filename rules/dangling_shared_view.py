from __future__ import annotations

from collections.abc import Iterator, Sequence

import libcst as cst

from shardlint.analysis import callers, calls, classes, follow, guards, pickling, segments, syntax
from shardlint.analysis.refs import Ref, Step
from shardlint.analysis.segments import View
from shardlint.analysis.values import Class, Function, Instance, Made, Member, Value
from shardlint.rule import Report, Rule

_PICKLERS = frozenset(
    ["Process", "apply", "apply_async", "dumps", "imap", "map", "spawn", "starmap", "submit"]
)


class DanglingSharedView(Rule):
    """An array view of shared memory outlives its handle, or is pickled into a worker.

    ## What it finds
    A view of `shm.buf` that is returned or stored while its handle is dropped, or that is read
    after `close()`; and a view stored on an object that is pickled into a worker, as a torch
    `Dataset` is. It is silent where the handle is kept with the view, and where the class makes
    the view again in the worker.

    ## Why it matters
    Dropping the handle unmaps the memory, and the next read is a "Segmentation fault". A pickled
    view is a private copy: nothing fails, and the workers stop sharing it.

    ## Example
    ```python
    def open_table(name, rows):
        shm = SharedMemory(name)
        return np.ndarray((rows,), np.float64, buffer=shm.buf)
    ```

    ## Remedy
    Keep the handle for as long as the view. On a pickled object, make the view in a property.
    """

    code = "SHL503"
    name = "dangling-shared-view"
    origins = segments.VIEWS

    def worth_parsing(self, code: str, words: Sequence[str]) -> bool:
        return ".buf" in code

    def check(self, origin: Ref) -> Iterator[Report]:
        view = segments.view_at(origin)
        owners = [v.owner for v in view.buffer.values if isinstance(v, Member)] if view else []
        if view and (segment := next(filter(segments.is_segment, owners), None)):
            yield from _pickled(view)
            if view.function == "numpy.ndarray":  # `frombuffer` keeps the memory mapped
                yield from _outlived(view, segment)


def _outlived(view: View, segment: Made) -> Iterator[Report]:
    site, frame = view.site, view.site.frame
    if not isinstance(view.buffer.node, cst.Attribute) or frame.scope.kind != "function":
        return
    handle = view.buffer.node.value
    name = syntax.dotted(handle)
    reads = [frame.anywhere(node) for node in frame.tree.reads(name)]
    closes = [
        read.parent
        for read in reads
        if read.parent.name == "close" and calls.called_at(read.parent) and read.frame is frame
    ]
    is_local = isinstance(handle, cst.Call) or (
        isinstance(handle, cst.Name)
        and frame.scope.owns(name)
        and name not in frame.scope.parameters
    )
    is_made_here = segment.call.site.frame is frame or (
        segment.call.site.frame.call and isinstance(segment.call.site.parent.node, cst.Return)
    )
    is_kept = any(
        not isinstance(r.parent.node, (cst.Attribute, cst.Comparison))
        or r.frame is not frame
        or (r.parent.name in ("close", "unlink") and not calls.called_at(r.parent))
        for r in reads
    )
    is_kept |= any(
        len(getattr(frame.tree.parent(b.source), "targets", "1")) > 1
        for b in frame.scope.bindings.get(name, ())
    )
    order = frame.tree.order
    for use in follow.uses(site, follow.made_by(site), inside=True):
        if use.frame is not frame:
            continue
        holder = use.parent.node
        leaves = isinstance(holder, cst.Return) or (
            isinstance(holder, cst.Assign) and isinstance(holder.targets[0].target, cst.Attribute)
        )
        closed = [
            c
            for c in closes
            if order(site.node) < order(c.node) < order(use.node)
            and guards.feasible(site.unknown, c, use)
            and set(c.guards) <= set(use.guards)
        ]
        if closed and not isinstance(holder, cst.Del):
            message = (
                f"`{use.text}` is used after `{name}` is closed, which unmaps its memory;"
                " copy it first"
            )
            yield Report(site, message, [Step(closed[0], "closed here"), Step(use, "used here")])
        elif leaves and is_local and is_made_here and not is_kept:
            message = (
                "this view outlives its handle, which unmaps the memory when it is dropped;"
                " keep the handle with it"
            )
            yield Report(
                site,
                message,
                [
                    Step(segment.call.site, "the handle is local"),
                    Step(use, "the view leaves the function"),
                ],
            )


def _pickled(view: View) -> Iterator[Report]:
    for use in follow.uses(view.site, follow.made_by(view.site)):
        if isinstance(use.parent.node, (cst.Assign, cst.AnnAssign)):
            yield from _stored(use)


def _stored(site: Ref) -> Iterator[Report]:
    frame = site.frame
    cls, holder = classes.owner(frame), site.parent.node
    target = (
        holder.targets[0].target
        if isinstance(holder, cst.Assign)
        else getattr(holder, "target", None)
    )
    if (
        not cls
        or not isinstance(target, cst.Attribute)
        or syntax.dotted(target.value) != classes.self_name(frame)
    ):
        return
    made = {other.scope for other in classes.construction(Instance(cls))}
    if any(setter.scope not in made for setter in classes.storing(cls, target.attr.value)):
        return
    if any(classes.member(cls, hook) for hook in (*pickling.HOOKS, "__setstate__")):
        return
    is_dataset = any(
        base.startswith("torch.utils.data.") and base.endswith("Dataset")
        for base in classes.library_bases(cls)
    )
    trail = (
        [Step(site, "a loader pickles its dataset into each spawned worker")]
        if is_dataset
        else list(_departures(cls))[:1]
    )
    if trail:
        message = (
            f"`{syntax.dotted(target)}` becomes a private copy when `{classes.name_of(cls)}`"
            " is pickled into a worker; make the view in a property"
        )
        yield Report(site, message, trail)


def _departures(cls: Class) -> Iterator[Step]:
    def holds(value: Value) -> bool:
        value = value.receiver or value if isinstance(value, Function) else value
        return isinstance(value, Instance) and value.cls == cls

    for call in callers.constructions(cls.frame):
        for use in follow.uses(call.site, holds, inside=True):
            site = calls.passed_to(use)
            if site and site.name in _PICKLERS and "map" not in calls.library_calls(site):
                code = "\n".join(site.session.index.lines(site.path))
                is_forked = (
                    site.name == "Process" and "spawn" not in code and "forkserver" not in code
                )
                if not is_forked and not (site.name != "Process" and "ThreadPool" in code):
                    yield Step(site, "pickled here")
