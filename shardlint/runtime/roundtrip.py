"""The round trips behind `assert_pickle_safe`."""

from __future__ import annotations

import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager

from shardlint.libraries import names as launchers
from shardlint.runtime.probes import shards
from shardlint.runtime.probes.shards import ShardState

__tracebackhide__ = True


def check(obj: object, *, other_ranks: bool) -> None:
    before = ShardState.of(obj)
    try:
        payload = pickle.dumps(obj)
    except Exception as error:
        raise AssertionError(f"{before.type} cannot be pickled: {_named(error)}") from error
    if problem := shards.applied_twice(before, _copy(payload, before, "")):
        raise AssertionError(f"{before.type}: {problem}")
    if other_ranks and shards.follows_rank(type(obj)):
        with _as_another_rank(before) as rank:
            after = _copy(payload, before, f" on rank {rank}")
        if problem := shards.stale(before, after):
            raise AssertionError(f"{before.type}: {problem}")


def _copy(payload: bytes, before: ShardState, where: str) -> ShardState:
    try:
        return ShardState.of(pickle.loads(payload))
    except Exception as error:
        message = f"{before.type} ({before}) cannot be unpickled{where}: {_named(error)}"
        raise AssertionError(message) from error


@contextmanager
def _as_another_rank(state: ShardState) -> Iterator[int]:
    """Sets what a launcher would. A process group that is running keeps its own rank."""
    rank = 0 if state.rank else 1
    settings = {
        launchers.RANK_VARIABLES[0]: rank,
        launchers.LOCAL_RANK_VARIABLES[0]: rank,
        launchers.SIZE_VARIABLES[0]: max(state.world_size or 0, 2),
    }
    saved = {name: os.environ.get(name) for name in settings}
    os.environ.update({name: str(value) for name, value in settings.items()})
    try:
        yield rank
    finally:
        for name, value in saved.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _named(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
