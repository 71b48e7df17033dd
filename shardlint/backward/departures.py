"""Where the instances of a class are handed to something that may pickle them."""

from __future__ import annotations

from collections.abc import Iterator

from shardlint.backward import callers, calls, classes
from shardlint.backward.refs import Ref
from shardlint.backward.values import Class

TO_WORKERS = frozenset(
    {"Process", "apply", "apply_async", "imap", "map", "spawn", "starmap", "submit"}
)
TO_BYTES = frozenset({"deepcopy", "dump", "dumps", "put", "save", "send"})


def of(cls: Class) -> Iterator[Ref]:
    """The calls that are given an instance, one of its bound methods, or a container of either."""
    return filter(None, map(calls.passed_to, callers.instances(cls)))


def pickles_for_worker(site: Ref) -> bool:
    """A pool always pickles its tasks, and a process its arguments unless it is forked."""
    if site.name not in TO_WORKERS or "map" in calls.library_calls(site):
        return False
    index = site.session.index
    if site.name == "Process":
        return _spawns(site)
    return not any(index.has_word(site.path, pool) for pool in ("ThreadPool", "ThreadPoolExecutor"))


def is_spawned_process(cls: Class) -> bool:
    is_process = any(
        base.endswith("multiprocessing.Process") for base in classes.library_bases(cls)
    )
    return is_process and _spawns(cls.frame.definition)


def _spawns(place: Ref) -> bool:
    index = place.session.index
    return any(index.has_word(place.path, method) for method in ("spawn", "forkserver"))
