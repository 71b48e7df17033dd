from __future__ import annotations

from collections.abc import Iterator, Sequence

from shardlint.analysis.concrete import syntax
from shardlint.backward import classes, departures, lifetimes, segments
from shardlint.backward.refs import Ref, Step
from shardlint.backward.rule import Report, Rule
from shardlint.backward.segments import View
from shardlint.backward.values import Member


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
        if not view or not (segment := next(filter(segments.is_segment, owners), None)):
            return
        for use in segments.with_parts(origin):
            yield from _pickled(use)
            # `frombuffer` keeps the memory mapped.
            if view.function == "numpy.ndarray" and use.frame is origin.frame:
                yield from _outlived(view, use, segment.call.site)


def _outlived(view: View, use: Ref, opened: Ref) -> Iterator[Report]:
    if close := segments.closed_before(view, use):
        message = f"`{use.text}` is used after `close()`, which unmaps its memory; copy it first"
        yield Report(view.site, message, [Step(close, "closed here"), Step(use, "used here")])
        return
    if lifetimes.leaves_function(use) and segments.is_handle_dropped(view, opened):
        message = (
            "this view outlives the handle that keeps its memory mapped; keep the two together"
        )
        trail = [Step(opened, "the handle is local"), Step(use, "the view leaves the function")]
        yield Report(view.site, message, trail)


def _pickled(use: Ref) -> Iterator[Report]:
    holder, _, name = syntax.dotted(use.assigned_to).rpartition(".")
    cls = classes.owner(use.frame) if holder else None
    if not cls or holder != classes.self_name(use.frame) or lifetimes.is_made_again(cls, name):
        return
    if any(base.endswith("Dataset") and "torch" in base for base in classes.library_bases(cls)):
        trail = [Step(use, "a loader pickles its dataset into each spawned worker")]
    elif departures.is_spawned_process(cls):
        trail = [Step(use, "`start()` pickles the process object")]
    else:
        sites = filter(departures.pickles_for_worker, departures.of(cls))
        trail = [Step(site, "pickled here") for site in sites][:1]
    if trail:
        message = f"`{holder}.{name}` becomes a private copy in a worker; make it in a property"
        yield Report(use, message, trail)
