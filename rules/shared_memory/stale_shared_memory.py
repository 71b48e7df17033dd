from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial
from typing import TypeGuard

from shardlint.analysis import surroundings
from shardlint.analysis.contexts import Way
from shardlint.analysis.refs import Ref, Session, Step
from shardlint.analysis.values import Frame, Made, Seq, Unknown, Value, ancestry, constant
from shardlint.libraries.python.shared_memory import SEGMENT, Opened, Viewed, measured, segment_of
from shardlint.rule import Report, Rule

from . import leftovers, size_check, views

_TOLD = "the sizes may come from the process that made the segment"


class StaleSharedMemory(Rule):
    """A segment that may be left from an earlier run is viewed with no check of its size.

    ## What it finds
    An attach that is the fallback of a failed create, that follows a look for the segment, or that
    tolerates a missing one, whose buffer is viewed at a fixed shape. It is silent where the size is
    compared or gives the shape, and on a worker that attaches to what its parent has just made.
    It is latent in a mere reader whose sizes come from a record that the run did not see made.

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
    origins = (Viewed,)
    near = (SEGMENT,)
    hops = 3
    fixable = True

    def check(self, origin: Ref) -> Iterator[Report]:
        session, view = origin.session, origin.event
        assert isinstance(view, Viewed)
        for needs, buffer, opened in views.openings(session, view):
            if not session.once(leftovers.may_be_stale, opened) or _is_handled(view):
                continue
            shape = views.shape_of(origin, view)
            if not shape or _fits(shape.values, opened.segment):
                continue
            if not _is_checked(session, view, opened.segment):
                message = (
                    f"`{origin.holding(views.buffer_of(view)).text}` may be left from an earlier"
                    f" run and is viewed at shape `{shape.written.text}` unchecked; compare its"
                    " size first"
                )
                trail = [
                    Step(session.of(opened), "attaches to whatever segment has the name"),
                    Step(origin, "viewed here"),
                ]
                fix = partial(size_check.fix, origin, view, shape, buffer)
                when = view.when & needs & opened.attaches
                doubt = _TOLD * _may_be_told(session, opened, shape.values)
                yield Report(origin, message, trail, fix, when=when, doubt=doubt)


def _may_be_told(session: Session, attach: Opened, shape: tuple[Value, ...]) -> bool:
    """Whether a reader that makes no segment has its sizes from a record of unseen origin."""
    if any(e.creates for e in session.events(Opened) if e.context.start is attach.context.start):
        return False
    return all(isinstance(size, Unknown) and size.name and not size.free for size in shape)


def _is_handled(view: Viewed) -> bool:
    """Whether the view's own function is ready for its failure."""
    for link in view.context.links(Way.TRY, Way.CALL):
        if link.way is Way.CALL:
            return False
        if not link.detail.isdisjoint(("TypeError", "ValueError")):
            return True
    return False


def _fits(shape: tuple[Value, ...], segment: Made) -> bool:
    """Whether it is of one item, leaves a size open, or is worked out from the segment."""
    sizes = [size for part in shape for size in (part.items.placed if _is_closed(part) else [part])]
    known = [constant(size) for size in sizes]
    sources = (source for size in sizes for source in ancestry(size))
    is_derived = any(segment in (source, segment_of(source)) for source in sources)
    return is_derived or -1 in known or all(size == 1 for size in known)


def _is_closed(value: Value) -> TypeGuard[Seq]:
    return isinstance(value, Seq) and value.items.rest is None


def _is_checked(session: Session, view: Viewed, segment: Made) -> bool:
    """A comparison beside another view is for that one, unless it is in a constructor."""
    own = surroundings.frame_of(view.context)
    viewing = {surroundings.frame_of(each.context) for each in session.events(Viewed)}
    return any(
        frame is own or frame not in viewing or _is_constructor(frame)
        for frame in session.once(_comparisons).get(segment, ())
    )


def _is_constructor(frame: Frame | None) -> bool:
    return bool(frame and frame.function and frame.function.name == "__init__")


def _comparisons(session: Session) -> dict[Value, list[Frame | None]]:
    """The calls in which each segment's size is compared with something."""
    found: dict[Value, list[Frame | None]] = {}
    for node in session.seen:
        for operand in (node.left, *node.comparators) if isinstance(node, ast.Compare) else ():
            for seen in session.seen.get(operand, ()):
                for segment in filter(None, map(measured, ancestry(seen.value))):
                    found.setdefault(segment, []).append(surroundings.frame_of(seen.context))
    return found
