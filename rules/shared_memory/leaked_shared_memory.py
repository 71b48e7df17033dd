from __future__ import annotations

from collections.abc import Iterator

from shardlint.analysis.refs import Ref, Step
from shardlint.libraries.python.shared_memory import SEGMENT, Opened
from shardlint.rule import Report, Rule

from . import unlinking


class LeakedSharedMemory(Rule):
    """A shared-memory segment is created and nothing unlinks it.

    ## What it finds
    `SharedMemory(create=True)` where no connected module unlinks that segment or one that it
    attaches to. It is silent on a handle that a library returns, or that is given to code
    outside the project.

    ## Why it matters
    `close()` does not remove a segment. It fills /dev/shm until the process ends, with a warning
    about "leaked shared_memory objects", and stays if the job is killed. The next create of the
    same name raises FileExistsError, or attaches to stale data.

    ## Example
    ```python
    shm = SharedMemory(name, create=True, size=nbytes)
    try:
        work(shm.buf)
    finally:
        shm.close()
    ```

    ## Remedy
    Have its owner call `unlink()` in `finally` or at exit, or use `SharedMemoryManager`. There is
    no fix, since only you know which process is the last to attach.
    """

    code = "SHL502"
    name = "leaked-shared-memory"
    origins = (Opened,)
    near = (SEGMENT,)

    def check(self, origin: Ref) -> Iterator[Report]:
        session, opened = origin.session, origin.event
        assert isinstance(opened, Opened)
        if not opened.creates or opened.attaches:
            return
        # One call of a helper that gives the handle away shows that its callers own the segment.
        alike = [each for each in session.events(Opened) if each.site == opened.site]
        if any(session.once(unlinking.is_handed_over, each) for each in alike):
            return
        if not unlinking.may_be_unlinked(session, opened):
            message = (
                "nothing unlinks this segment, so it outlives its use; call `unlink()`"
                " when it is done with"
            )
            is_lost = unlinking.is_lost(session, opened)
            doubt = "the run gave up on code that may unlink it" * is_lost
            yield Report(origin, message, [Step(origin, "created here")], doubt=doubt)
