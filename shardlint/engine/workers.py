"""Running batches of work on every core, with room for deep recursion."""

from __future__ import annotations

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

_Batch = TypeVar("_Batch")
_Result = TypeVar("_Result")

_STACK_BYTES = 256 << 20
_RECURSION_LIMIT = 30_000
_task: list[Callable[[Any], Any]] = []


def run(
    task: Callable[[_Batch], _Result], batches: Sequence[_Batch], jobs: int
) -> Iterator[_Result]:
    """The results in order. `task` reaches each worker once, and unpickled under fork."""
    jobs = min(jobs, len(batches))
    if jobs > 1:
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        if not multiprocessing.current_process().daemon:
            # A fork is only safe from a process without threads, which jax's, say, is not.
            can_fork = sys.platform == "linux" and "jax" not in sys.modules
            context = multiprocessing.get_context("fork" if can_fork else "spawn")
            pool = ProcessPoolExecutor(jobs, context, initializer=_start, initargs=(task,))
            others = set(multiprocessing.active_children())
            try:
                yield from pool.map(_work, batches)
            except (KeyboardInterrupt, GeneratorExit):
                for child in set(multiprocessing.active_children()) - others:
                    child.terminate()  # rather than wait for its batch
                raise
            finally:
                pool.shutdown(cancel_futures=True)
            return
    for batch in batches:
        yield _on_deep_stack(task, batch)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Syntax trees are large and live long, so scanning them costs more than parsing them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _start(task: Callable[[Any], Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.disable()
    _task.append(task)


def _work(batch: Any) -> Any:
    return _on_deep_stack(_task[-1], batch)


def _on_deep_stack(task: Callable[[_Batch], _Result], batch: _Batch) -> _Result:
    results: list[_Result] = []
    errors: list[BaseException] = []

    def body() -> None:
        try:
            results.append(task(batch))
        except BaseException as error:
            errors.append(error)

    limit, size = sys.getrecursionlimit(), threading.stack_size(_STACK_BYTES)
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    try:
        thread = threading.Thread(target=body, daemon=True)
        thread.start()
    finally:
        threading.stack_size(size)
    thread.join()
    sys.setrecursionlimit(limit)
    if errors:
        raise errors[0]
    return results[0]


def cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
