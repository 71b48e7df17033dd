"""What every format is read into: dictionaries and lists, with a `Scalar` at each leaf.

Trees are shared between runs, so nothing changes one in place. A table may put leaves of its own
into a tree, such as the values of a run, and they are passed along untouched.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from shardlint.findings import Location
from shardlint.project.documents import Span

Tree = Any  # dict[Any, Tree] | list[Tree] | Scalar | another leaf
REQUIRED = "???"  # OmegaConf's mark for a value that has yet to be given


@dataclass(frozen=True, slots=True)
class Scalar:
    """`value` is `...` where only running something could tell it."""

    value: Any
    at: Span


class ConfigError(Exception):
    """A file that cannot be used. The message follows its name."""

    def __init__(self, path: str, message: str) -> None:
        super().__init__(message)
        self.path = path


class Places:
    """From offsets in a text to rows and columns."""

    def __init__(self, path: str, text: str) -> None:
        self._path = path
        self._starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]

    def span(self, start: int, end: int) -> Span:
        return Span(self._path, self._location(start), self._location(end))

    def _location(self, offset: int) -> Location:
        row = bisect_right(self._starts, offset)
        return Location(row, offset - self._starts[row - 1] + 1)


def plain(tree: Tree) -> Any:
    """Without the places."""
    if isinstance(tree, dict):
        return {key: plain(inner) for key, inner in tree.items()}
    if isinstance(tree, list):
        return [plain(inner) for inner in tree]
    return tree.value if isinstance(tree, Scalar) else tree


def merged(base: Tree, over: Tree) -> Tree:
    """Tables are merged key by key. Anything else is replaced."""
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: merged(base[key], v) if key in base else v for key, v in over.items()}
    return base if isinstance(over, Scalar) and over.value == REQUIRED else over


def nested(keys: Sequence[Any], tree: Tree) -> Tree:
    for key in reversed(keys):
        tree = {key: tree}
    return tree


def updated(tree: Tree, keys: Sequence[str], new: Tree | None) -> Tree:
    """With something merged in at a path, or with None removed. A number may index a list."""
    if not keys:
        return merged(tree, new)
    key, rest = keys[0], keys[1:]
    if isinstance(tree, list) and key.isdecimal() and int(key) < len(tree):
        place = int(key)
        kept = [updated(tree[place], rest, new)] if rest or new is not None else []
        return [*tree[:place], *kept, *tree[place + 1 :]]
    if not isinstance(tree, dict) or key not in tree:
        return tree if new is None else merged(tree, nested(keys, new))
    if new is None and not rest:
        return {other: inner for other, inner in tree.items() if other != key}
    return tree | {key: updated(tree[key], rest, new)}


def leaves(tree: Tree, keys: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Tree]]:
    """Each with the keys that lead to it. The items of a list share its key."""
    if isinstance(tree, dict):
        for key, inner in tree.items():
            yield from leaves(inner, (*keys, key))
    elif isinstance(tree, list):
        for inner in tree:
            yield from leaves(inner, keys)
    else:
        yield keys, tree
