"""What the .gitignore files in and above a folder leave out."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from shardlint.project.roots import Roots, relative
from shardlint.project.text import decode_document

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

# pathspec lets a pattern match everything below a folder too, so `!data/` would bring back all
# that is ignored in there. Git tests each path alone, as ending both in one of these does.
_FOLDER, _FILE, _EITHER = "/\0d", "/\0f", "/\0?"
_TRAILING_SPACES = re.compile(r"(?<!\\) +$")


@dataclass(frozen=True)
class _IgnoreFile:
    folder: str
    spec: GitIgnoreSpec

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        end = _FOLDER if is_folder else _FILE
        return self.spec.check_file(relative(path, self.folder) + end).include


class GitIgnores:
    """Remembers what it has seen on disk, so make one for each run."""

    def __init__(self, roots: Roots) -> None:
        self._roots = roots
        self._in_force: dict[str, list[_IgnoreFile]] = {}

    def ignores(self, path: str, is_folder: bool) -> bool:
        for file in self._files(os.path.dirname(path)):
            if (verdict := file.verdict(path, is_folder)) is not None:
                return verdict
        return False

    def _files(self, folder: str) -> list[_IgnoreFile]:
        """The files that apply in a folder, strongest first."""
        if folder not in self._in_force:
            files = _read(folder, ".gitignore")
            parent = os.path.dirname(folder)
            if self._roots.repository(folder) == folder:
                files += _read(folder, ".git/info/exclude")
            elif not self._roots.is_shared(folder) and not self._roots.is_shared(parent):
                # Only a path that was asked for leads into an ignored folder.
                files += [] if self.ignores(folder, True) else self._files(parent)
            self._in_force[folder] = files
        return self._in_force[folder]


def _read(folder: str, name: str) -> list[_IgnoreFile]:
    path = os.path.join(folder, name)
    if not os.path.isfile(path):
        return []
    try:
        with open(path, "rb") as file:
            lines = decode_document(file.read()).split("\n")
    except OSError:
        return []
    lines = [_exact(line) for line in lines if line.strip(" \t!/") and not line.startswith("#")]
    if not lines:
        return []
    # Like git, pass over a line that is no pattern.
    spec = _compile(lines) or _compile([line for line in lines if _compile([line])])
    return [_IgnoreFile(folder, spec)] if spec else []


def _exact(line: str) -> str:
    sign = "!" * line.startswith("!")
    pattern = _TRAILING_SPACES.sub("", line.removeprefix(sign))
    end = _FOLDER if pattern.endswith("/") else _EITHER
    pattern = pattern.removesuffix("/")
    if "/" not in pattern:
        pattern = f"**/{pattern}"
    return sign + pattern + "/*" * pattern.endswith("/**") + end


def _compile(lines: list[str]) -> GitIgnoreSpec | None:
    import warnings

    from pathspec import GitIgnoreSpec

    try:
        with warnings.catch_warnings():
            # `re` remarks on character classes such as [[:digit:]].
            warnings.simplefilter("ignore", FutureWarning)
            return GitIgnoreSpec.from_lines(lines)
    except (ValueError, re.error):
        return None
