"""File patterns as ruff reads them in `exclude` and `per-file-ignores`."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

_CHOICE = re.compile(r"\{([^{}]*,[^{}]*)\}")


@dataclass(frozen=True)
class Patterns:
    """Matches a bare name anywhere, and a path from the folder that the patterns belong to."""

    names: re.Pattern[str]
    paths: re.Pattern[str]

    @classmethod
    def of(cls, patterns: Iterable[str], folder: str) -> Patterns:
        names, paths = [], []
        for pattern in patterns:
            for spelling in _spellings(pattern.replace("\\", "/")):
                if "/" not in spelling:
                    names.append(spelling)
                whole = os.path.normpath(os.path.join(glob.escape(folder), spelling))
                paths.append(whole)
                if spelling.endswith("/"):
                    paths.append(os.path.join(whole, "*"))
        return cls(_any_of(names), _any_of(paths))

    def match(self, path: str) -> bool:
        return bool(self.names.match(os.path.basename(path)) or self.paths.match(path))


def _spellings(pattern: str) -> Iterator[str]:
    """Spells out `{a,b}` and `**/`, which fnmatch lacks; its `*` already crosses folders."""
    if choice := _CHOICE.search(pattern):
        for option in choice[1].split(","):
            yield from _spellings(pattern[: choice.start()] + option + pattern[choice.end() :])
    elif "**/" in pattern:
        for folders in ("", "*/"):
            yield from _spellings(pattern.replace("**/", folders, 1))
    elif pattern:
        yield pattern


def _any_of(patterns: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")
