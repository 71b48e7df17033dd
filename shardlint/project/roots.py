"""Which project a folder belongs to. Paths are absolute."""

from __future__ import annotations

import os
from collections.abc import Iterator

_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "shardlint.toml")
_INSTALLED = ("site-packages", "dist-packages")


class Roots:
    """Remembers what it has seen on disk, so make one for each run."""

    def __init__(self) -> None:
        shared = ("~", "/tmp", os.environ.get("TMPDIR") or "/tmp")
        self._shared = {os.path.realpath(os.path.expanduser(folder)) for folder in shared}
        self._markers: dict[str, tuple[str | None, str | None]] = {}

    def is_shared(self, folder: str) -> bool:
        """Whether a folder holds unrelated things, and so is never a project."""
        return folder in self._shared or os.path.dirname(folder) == folder or is_installed(folder)

    def marked(self, folder: str) -> str | None:
        """The git top level, else the outermost folder with a manifest."""
        git, manifest = self._find(folder)
        return git or manifest

    def repository(self, folder: str) -> str | None:
        return self._find(folder)[0]

    def _find(self, folder: str) -> tuple[str | None, str | None]:
        unseen = []
        while folder not in self._markers and not self.is_shared(folder):
            unseen.append(folder)
            folder = os.path.dirname(folder)
        git, manifest = self._markers.get(folder, (None, None))
        for folder in reversed(unseen):
            if os.path.exists(os.path.join(folder, ".git")):
                git = folder
            if not (git or manifest) and has_manifest(folder):
                manifest = folder
            self._markers[folder] = git, manifest
        return git, manifest


def has_manifest(folder: str) -> bool:
    # Inside a package, setup.py is a module like any other.
    names = (name for name in _MANIFESTS if os.path.isfile(os.path.join(folder, name)))
    return any(name != "setup.py" or not is_package(folder) for name in names)


def is_installed(folder: str) -> bool:
    return os.path.basename(folder) in _INSTALLED


def is_package(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "__init__.py"))


def above_top_package(folder: str) -> str:
    """The folder itself if it is not a package."""
    return next((above for above in upward(folder) if not is_package(above)), folder)


def upward(path: str) -> Iterator[str]:
    """A path, then each folder above it."""
    yield path
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


def absolute(path: str) -> str:
    """Resolves links to folders, but leaves a link to a file its own name."""
    if os.path.isdir(path):
        return os.path.realpath(path)
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def relative(path: str, folder: str) -> str:
    """`path` as seen from `folder`, with forward slashes."""
    prefix = os.path.join(folder, "")
    if path.startswith(prefix):
        path = path[len(prefix) :]
    elif os.path.splitdrive(path)[0] == os.path.splitdrive(folder)[0]:
        path = os.path.relpath(path, folder)
    return path.replace(os.sep, "/")
