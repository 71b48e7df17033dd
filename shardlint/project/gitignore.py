"""What the .gitignore files in and above a folder leave out."""

from __future__ import annotations

import os
import re
import string
from contextlib import suppress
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
_MEMBER = re.compile(r"\[:([^\]]*):\]|(\\.|[^\\])(?:-(\\.|[^\\\]]))?", re.DOTALL)
_ESCAPE_OR_BRACKET = re.compile(r"\\.|\[", re.DOTALL)
_BYTES = frozenset(map(chr, range(256)))
_GRAPHIC = string.ascii_letters + string.digits + string.punctuation
_CLASSES = {
    "alnum": string.ascii_letters + string.digits,
    "alpha": string.ascii_letters,
    "blank": " \t",
    "cntrl": "".join(map(chr, (*range(32), 127))),
    "digit": string.digits,
    "graph": _GRAPHIC,
    "lower": string.ascii_lowercase,
    "print": _GRAPHIC + " ",
    "punct": string.punctuation,
    "space": " \t\n\r",
    "upper": string.ascii_uppercase,
    "xdigit": string.hexdigits,
}


@dataclass(frozen=True)
class _IgnoreFile:
    folder: str
    spec: GitIgnoreSpec

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        end = _FOLDER if is_folder else _FILE
        return self.spec.check_file(_bytewise(relative(path, self.folder)) + end).include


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
                files += _read(folder, os.path.join(_git_folder(folder), "info", "exclude"))
            elif not self._roots.is_shared(folder) and not self._roots.is_shared(parent):
                # Only a path that was asked for leads into an ignored folder.
                files += [] if self.ignores(folder, True) else self._files(parent)
            self._in_force[folder] = files
        return self._in_force[folder]


def _git_folder(top: str) -> str:
    """In a submodule or a linked worktree `.git` is a file, which leads to the shared folder."""
    folder = os.path.join(top, ".git")
    if os.path.isfile(folder):
        folder = os.path.join(top, _pointer(folder).removeprefix("gitdir: "))
    return os.path.join(folder, _pointer(os.path.join(folder, "commondir")))


def _pointer(path: str) -> str:
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return os.fsdecode(file.readline().rstrip(b"\r\n"))
    return ""


def _bytewise(text: str) -> str:
    """One character for each byte, since that is what git's `?` and brackets match."""
    return text if text.isascii() else text.encode(errors="surrogateescape").decode("latin-1")


def _read(folder: str, name: str) -> list[_IgnoreFile]:
    path = os.path.join(folder, name)
    if not os.path.isfile(path):
        return []
    try:
        with open(path, "rb") as file:
            lines = _bytewise(decode_document(file.read())).split("\n")
    except OSError:
        return []
    lines = [_exact(line) for line in lines if line.strip(" \t!/") and not line.startswith("#")]
    if not (lines := list(filter(None, lines))):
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
    try:
        return sign + _with_plain_brackets(pattern) + "/*" * pattern.endswith("/**") + end
    except ValueError:
        return ""


def _with_plain_brackets(pattern: str) -> str:
    """pathspec knows no classes and no escapes in brackets, so each gets its members listed."""
    plain, done = "", 0
    while found := _ESCAPE_OR_BRACKET.search(pattern, done):
        plain += pattern[done : found.end()]
        done = found.end()
        if found[0] == "[":
            members, done = _bracket(pattern, done)
            # No name holds a NUL, which keeps a `!` or a `^` from coming first.
            others = "".join(sorted(members - set("]-/\0")))
            plain += "]" * ("]" in members) + "\0" + others + "-" * ("-" in members) + "]"
    return plain + pattern[done:]


def _bracket(pattern: str, start: int) -> tuple[frozenset[str], int]:
    """What the brackets that open before `start` match, and where they end."""
    negated = pattern.startswith(("!", "^"), start)
    at = first = start + negated
    members: set[str] = set()
    while at == first or not pattern.startswith("]", at):
        if not (member := _MEMBER.match(pattern, at)) or member[1] not in (None, *_CLASSES):
            raise ValueError(pattern)
        if member[1]:
            members.update(_CLASSES[member[1]])
        else:
            low, high = member[2][-1], (member[3] or member[2])[-1]
            members.update(low, map(chr, range(ord(low), ord(high) + 1)))
        at = member.end()
    return _BYTES - members if negated else frozenset(members), at + 1


def _compile(lines: list[str]) -> GitIgnoreSpec | None:
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(lines)
    except (ValueError, re.error):
        return None
