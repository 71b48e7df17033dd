from __future__ import annotations

from collections.abc import Iterator

from shardlint.backward import calls, follow, lifetimes, segments
from shardlint.backward.models import naming
from shardlint.backward.refs import Ref, Step
from shardlint.backward.rule import Report, Rule


class LeakedSharedMemory(Rule):
    """A shared-memory segment is created and nothing unlinks it.

    ## What it finds
    `SharedMemory(create=True)` where no connected module unlinks that segment or one that it
    attaches to. It is silent on a handle that escapes to code which cannot be seen.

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
    origins = (naming.SEGMENT,)

    def check(self, origin: Ref) -> Iterator[Report]:
        call = calls.library_calls(origin).get(naming.SEGMENT)
        if call and segments.creates(call) and not lifetimes.may_be_unlinked(origin):
            if not follow.escapes(origin, follow.made_by(origin)):
                message = (
                    "nothing unlinks this segment, so it outlives its use; call `unlink()`"
                    " when it is done with"
                )
                yield Report(origin, message, [Step(origin, "created here")])
