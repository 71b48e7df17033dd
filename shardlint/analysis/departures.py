"""Where the instances of a class are handed to something that may pickle them."""

from __future__ import annotations

from collections.abc import Iterator

from shardlint.analysis import callers, calls, follow
from shardlint.analysis.refs import Ref
from shardlint.analysis.values import Class, Function, Instance, Value

TO_WORKERS = frozenset(
    {"Process", "apply", "apply_async", "imap", "map", "spawn", "starmap", "submit"}
)
TO_BYTES = frozenset({"deepcopy", "dump", "dumps", "put", "save", "send"})


def of(cls: Class) -> Iterator[Ref]:
    """The calls that are given an instance, one of its bound methods, or a container of either."""

    def holds(value: Value) -> bool:
        instance = value.receiver if isinstance(value, Function) else value
        return isinstance(instance, Instance) and instance.cls == cls

    for call in callers.constructions(cls.frame):
        yield from filter(None, map(calls.passed_to, follow.uses(call.site, holds, inside=True)))


def pickles_for_worker(site: Ref) -> bool:
    """A pool always pickles its tasks, and a process its arguments unless it is forked."""
    if site.name not in TO_WORKERS or "map" in calls.library_calls(site):
        return False
    index = site.session.index
    if site.name == "Process":
        return any(index.has_word(site.path, method) for method in ("spawn", "forkserver"))
    return not any(index.has_word(site.path, pool) for pool in ("ThreadPool", "ThreadPoolExecutor"))
