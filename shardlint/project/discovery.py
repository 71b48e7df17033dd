"""Finding the Python files and notebooks below a folder. Paths are absolute."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from shardlint.errors import reason
from shardlint.project.documents import MAX_DOCUMENTS_IN_FOLDER, is_document
from shardlint.project.gitignore import GitIgnores
from shardlint.project.roots import Roots, is_package, upward

_SUFFIXES = (".py", ".ipynb")
_LONGEST_SHEBANG = 256
_NEVER_SOURCE = frozenset({".git", ".hg", ".svn", ".shardlint_cache", "__pycache__"})
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_TOOL_FOLDERS = frozenset(
    {
        *(".bzr", ".direnv", ".eggs", ".git-rewrite", ".ipynb_checkpoints", ".mypy_cache"),
        *(".nox", ".pants.d", ".pixi", ".pyenv", ".pytest_cache", ".pytype", ".ruff_cache"),
        *(".tox", ".venv", ".vscode", "__MACOSX", "__pypackages__", "_build", "buck-out"),
        *("dist-packages", "node_modules", "site-packages"),
    }
)
# In training code, `dist` is as likely to be the package with the collectives.
_UNLESS_PACKAGE = frozenset({"build", "dist", "venv"})


def excluded_by_default(path: str) -> bool:
    name = os.path.basename(path)
    if name in _UNLESS_PACKAGE:
        return not is_package(path)
    # macOS leaves a binary ._name beside each file on other file systems.
    return name in _TOOL_FOLDERS or name.startswith("._")


def is_of_known_kind(path: str) -> bool:
    """Whether it is Python by its ending or its `#!` line, or is a config or a script."""
    if path.lower().endswith(_SUFFIXES) or is_document(path):
        return True
    with suppress(OSError), open(path, "rb") as file:
        first = file.readline(_LONGEST_SHEBANG)
        return first.startswith(b"#!") and b"python" in first
    return True  # so that it is reported as unreadable


@dataclass(frozen=True)
class Listing:
    files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    documents: list[str] = field(default_factory=list)  # with those that are excluded


class Discovery:
    """Lists each folder once, so make one for each run."""

    def __init__(self, roots: Roots, excluded: Callable[[str], bool]) -> None:
        self._roots = roots
        self._excluded = excluded
        self._gitignores = GitIgnores(roots)
        self._listings: dict[str, Listing] = {}
        self.links: set[str] = set()
        self.unlisted: dict[str, str] = {}
        """Why each folder that could not be listed could not."""

    def walk(self, top: str, enter: Callable[[str], bool] = lambda _: True) -> Iterator[str]:
        """Links to folders are not followed, so there are no loops."""
        pending = [top]
        while pending:
            listing = self.listing(pending.pop())
            yield from listing.files
            pending += filter(enter, listing.folders)

    def documents(self, top: str, folders: int) -> Iterator[str]:
        """The files that are not Python, in some number of the folders nearest to `top`."""
        pending = [top]
        for folder in islice(pending, folders):
            listing = self.listing(folder)
            pending += sorted(listing.folders)
            if len(listing.documents) <= MAX_DOCUMENTS_IN_FOLDER:
                yield from (path for path in listing.documents if not self._is_left(path, False))

    def _is_left(self, path: str, is_folder: bool) -> bool:
        return self._excluded(path) or self._gitignores.ignores(path, is_folder)

    def is_excluded(self, path: str) -> bool:
        """Whether the settings exclude a path or a folder of its project above it."""
        root = self._roots.marked(os.path.dirname(path)) or os.getcwd()
        for above in upward(path):
            if above == root or self._roots.is_shared(above):
                break
            if self._excluded(above) or _is_never_source(above):
                return True
        return False

    def listing(self, folder: str) -> Listing:
        if folder not in self._listings:
            listing = self._listings[folder] = Listing()
            try:
                with os.scandir(folder) as entries:
                    for entry in entries:
                        self._add(entry, listing)
            except OSError as error:
                self.unlisted[folder] = reason(error)
        return self._listings[folder]

    def _add(self, entry: os.DirEntry[str], listing: Listing) -> None:
        is_folder = entry.is_dir(follow_symlinks=False)
        if not (is_folder or entry.name.lower().endswith(_SUFFIXES)):
            if is_document(entry.name):
                listing.documents.append(entry.path)
            return
        if self._is_left(entry.path, is_folder):
            return
        if is_folder:
            if not _is_never_source(entry.path):
                listing.folders.append(entry.path)
        elif not entry.is_symlink():
            listing.files.append(entry.path)
        # Emacs marks a file that is being edited with a dangling link, .#name.
        elif not (entry.name.startswith(".#") or os.path.isdir(entry.path)):
            self.links.add(entry.path)
            listing.files.append(entry.path)


def _is_never_source(folder: str) -> bool:
    return os.path.basename(folder) in _NEVER_SOURCE or any(
        os.path.exists(os.path.join(folder, mark)) for mark in _ENVIRONMENT_MARKS
    )
