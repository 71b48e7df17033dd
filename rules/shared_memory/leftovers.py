"""Whether an attach may find the segment of an earlier run.

One that simply expects the segment is taken for a worker's, whose parent has just made it. What
shows otherwise is that the program is ready for both outcomes: it tried to create the segment, it
looked whether there is one, or it carries on without.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from shardlint.analysis import surroundings
from shardlint.analysis.conditions import Cond
from shardlint.analysis.contexts import Context, Way
from shardlint.analysis.events import Called
from shardlint.analysis.refs import Session
from shardlint.analysis.values import Const, Value, ancestry
from shardlint.libraries.python.shared_memory import Opened

_TAKEN = ("FileExistsError", "OSError", "Exception")
_MISSING = ("FileNotFoundError", "OSError")
_LOOKS = ("os.path.exists", "os.path.isfile", ".exists", ".is_file")
_FOLDER = "/dev/shm"


def is_path_of_a_segment(value: Value) -> bool:
    texts = (source.value for source in ancestry(value) if isinstance(source, Const))
    return any(isinstance(text, str) and _FOLDER in text for text in texts)


def may_be_stale(session: Session, attach: Opened) -> bool:
    when = attach.when & attach.attaches
    if not when:
        return False
    every = session.events(Opened)
    earlier = every[: every.index(attach)]
    return (
        any(_is_fallback_of(session, attach, other) for other in earlier)
        or _is_optional(session, attach)
        or _was_looked_for(session, attach, earlier)
    )


def _tries(event: Opened, *errors: str) -> Iterator[Context]:
    """The handlers that carry on after it fails, around it or around the call of its helper."""
    crossed = 0
    for link in event.context.links(Way.TRY, Way.CALL):
        crossed += link.way is Way.CALL
        if crossed > 1:
            return
        if link.way is Way.TRY and not link.detail.isdisjoint(errors):
            yield link


def _is_handling(event: Opened, attempt: Context) -> bool:
    handlers = getattr(attempt.site.node, "handlers", ())
    return any(
        link.site.node in handlers
        and surroundings.frame_of(link) is surroundings.frame_of(attempt)
        and link.time > attempt.time
        for link in event.context.links(Way.HANDLER)
    )


def _creates_instead(session: Session, attempt: Context) -> bool:
    return any(other.creates and _is_handling(other, attempt) for other in session.events(Opened))


def _has_same_name(one: Opened, other: Opened) -> bool:
    first, second = (event.segment.call.arg(0, "name") for event in (one, other))
    return bool(first and second and ast.dump(first.site.node) == ast.dump(second.site.node))


def _is_fallback_of(session: Session, attach: Opened, create: Opened) -> bool:
    """Whether it is in the handler of a create, or follows one whose failure was swallowed."""
    for attempt in _tries(create, *_TAKEN) if create.creates else ():
        if _is_handling(attach, attempt):
            return True
        frame = surroundings.frame_of(attempt)
        is_beside = attach.context.start is create.context.start and (
            surroundings.frame_of(attach.context) is frame
            or (attach.site == create.site and frame in surroundings.stack(attach.context))
        )
        if is_beside and _has_same_name(attach, create) and not _creates_instead(session, attempt):
            return _may_have_failed(attach, attempt)
    return False


def _may_have_failed(attach: Opened, attempt: Context) -> bool:
    """A `suppress` has no test of its own, so nothing after it can tell."""
    if not isinstance(attempt.site.node, ast.Try):
        return True
    sound = next(attempt.links(Way.CASE))
    return bool(sound.parent and attach.when & attach.attaches & sound.parent.when & ~sound.cond)


def _is_optional(session: Session, attach: Opened) -> bool:
    """Whether the program does without the segment. One that tries again is waiting for it."""
    for attempt in _tries(attach, *_MISSING, "Exception"):
        if _creates_instead(session, attempt):
            return True
        if not attempt.detail.isdisjoint(_MISSING) and not _is_retried(attempt):
            return True
    return False


def _is_retried(attempt: Context) -> bool:
    around = next(attempt.links(Way.LOOP, Way.CALL, Way.START))
    return around.way is Way.LOOP and (
        isinstance(around.site.node, ast.While) or _ends_with_success(attempt.site.node)
    )


def _ends_with_success(attempt: ast.AST) -> bool:
    block = [*getattr(attempt, "body", ()), *getattr(attempt, "orelse", ())]
    return any(isinstance(statement, (ast.Break, ast.Return)) for statement in block)


def _was_looked_for(session: Session, attach: Opened, earlier: list[Opened]) -> bool:
    """Whether it runs just where the segment's file, or an attach on trial, showed one."""
    signs: list[Cond] = [
        session.run.truth(event.result)
        for event in session.events(Called)
        if event.call.name.endswith(_LOOKS)
        if any(map(is_path_of_a_segment, (event.call.receiver, *event.call.values)))
    ]
    for probe in earlier:
        attempt = next(_tries(probe, *_MISSING), None) if probe.attaches else None
        if attempt and isinstance(attempt.site.node, ast.Try) and not _is_retried(attempt):
            signs.append(next(attempt.links(Way.CASE)).cond)
    chosen = attach.context.unchecked & attach.attaches
    return any(not chosen & ~sign for sign in signs)
