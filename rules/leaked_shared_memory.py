from __future__ import annotations

import re
from collections.abc import Iterator

import libcst as cst

from shardlint.analysis import calls, follow, segments, syntax
from shardlint.analysis.models import naming
from shardlint.analysis.refs import Ref, Step
from shardlint.analysis.values import Made, Unknown
from shardlint.rule import Report, Rule

_REMOVES = re.compile(r"\b(?:remove|unlink|rm|rmtree)\b")
_FILE = re.compile(r"(?i)path|file|dir|folder|^os$")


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
        if call and segments.creates(call) and not _may_be_unlinked(origin):
            if not follow.escapes(origin, follow.made_by(origin)):
                message = (
                    "nothing unlinks this segment, so it outlives its use; call `unlink()`"
                    " when it is done with"
                )
                yield Report(origin, message, [Step(origin, "created here")])


def _may_be_unlinked(origin: Ref) -> bool:
    session, index = origin.session, origin.session.index
    by_path = (index.code(unit) for unit in index.mentions_near(origin.path, "dev"))
    if any("/dev/shm" in code and _REMOVES.search(code) for code in by_path):
        return True
    units = index.mentions_near(origin.path, "unlink")
    unlinks = (mention for unit in units for mention in session.mentions(unit, ".unlink"))
    is_by_name = bool(index.mentions_near(origin.path, "shm_unlink"))
    return is_by_name or any(_may_unlink(unlink, origin) for unlink in unlinks)


def _may_unlink(unlink: Ref, origin: Ref) -> bool:
    """Whether its receiver is this segment, an attach, or unknown and not named like a file."""
    base = unlink.at(cst.ensure_type(unlink.node, cst.Attribute).value)
    # An element of a container that other functions fill has no known value.
    for value in base.values or [Unknown()]:
        if isinstance(value, Made) and segments.is_segment(value):
            if value.call.site.node is origin.node or not segments.creates(value.call):
                return True
        elif isinstance(value, Unknown):
            words = syntax.names_in(base.node) | syntax.names_in((value.at or base).node)
            if not any(map(_FILE.search, words)):
                return True
    return False
