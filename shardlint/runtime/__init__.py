"""Confirms the linter's findings in a real run. Its public API is `assert_pickle_safe`."""

from __future__ import annotations

__all__ = ["assert_pickle_safe"]


def assert_pickle_safe(obj: object, *, other_ranks: bool = True) -> None:
    """Raise AssertionError if a pickled copy rejects its shard, applies it twice or goes stale."""
    # Every pytest run imports this package for the plugin, so it loads nothing in advance.
    from shardlint.runtime.roundtrip import check

    __tracebackhide__ = True
    check(obj, other_ranks=other_ranks)
