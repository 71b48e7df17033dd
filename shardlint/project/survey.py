"""From the paths asked for to the projects that they lie in, read from disk."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Protocol

from shardlint.errors import UnreadableError, UsageError, reason
from shardlint.project.discovery import Discovery
from shardlint.project.documents import Documents, decode, is_document
from shardlint.project.imported import imported_files
from shardlint.project.roots import Roots, above_top_package, absolute, is_within, relative, upward
from shardlint.project.source import Source, decode_source, is_notebook, read_source
from shardlint.project.text import with_newlines

MAX_PROJECT_FILES = 20_000
_FOLDERS_AROUND = 500  # that are searched for configs and scripts where no whole project is read


@dataclass(frozen=True)
class Overlay:
    """Unsaved bytes, or text already decoded, that stand in for a file, which need not exist."""

    path: str
    content: bytes | str

    def document(self) -> str:
        return self.source().text if isinstance(self.content, str) else decode(self.content).text

    def source(self) -> Source:
        if isinstance(self.content, str):
            text = with_newlines(self.content).removeprefix("\ufeff")
            return Source(text.encode(), text)
        return decode_source(self.content, notebook=is_notebook(self.path))


@dataclass
class Project:
    """Files go by their POSIX path from `root`. `aliases` maps a link to the file that it names."""

    root: str
    sources: dict[str, Source] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    unreadable: dict[str, UnreadableError] = field(default_factory=dict)
    asked: set[str] = field(default_factory=set)
    editable: set[str] = field(default_factory=set)
    documents: Documents = field(default_factory=Documents)

    def source(self, name: str, sources: Mapping[str, Source]) -> Source | None:
        """Of any file, where `sources` are the Python files and what fixes have changed."""
        with suppress(UnreadableError):
            return sources.get(name) or self.documents.source(name)
        return None

    def original(self, name: str) -> Source:
        """Of a file that has been read, before any fix."""
        return self.sources.get(name) or self.documents.source(name)

    def path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.root, name))


class Layout(Protocol):
    """What the settings say about where the code is."""

    def require(self, folder: str) -> None: ...
    def excludes(self, path: str) -> bool: ...
    def import_roots(self, path: str) -> Sequence[str]: ...


class Targets:
    """The paths asked for, made absolute, and the project root of anything below them."""

    def __init__(self, paths: Iterable[str], overlay: Overlay | None) -> None:
        self.roots = Roots()
        self.folders: set[str] = set()
        self.files: set[str] = set()
        self.unsaved = {absolute(overlay.path): overlay} if overlay else {}
        for path in paths:
            try:
                os.stat(path)
            except OSError as error:
                raise UsageError(f"{path or repr(path)}: {reason(error)}") from None
            (self.folders if os.path.isdir(path) else self.files).add(absolute(path))
        self.files.update(self.unsaved)
        self._anchors = {os.getcwd(), *self.folders}

    def starts(self) -> list[str]:
        """The folders asked for, and those of the files asked for."""
        return sorted({*self.folders, *map(os.path.dirname, self.files)})

    def covers(self, path: str) -> bool:
        return path in self.files or not self.folders.isdisjoint(upward(path))

    def root_of(self, folder: str) -> str:
        if marked := self.roots.marked(folder):
            return marked
        # With nothing to mark a project, code that is checked together still imports together.
        root = above_top_package(folder)
        for above in upward(root):
            if self.roots.is_shared(above):
                break
            if above in self._anchors:
                root = above
        return root


class Survey:
    def __init__(
        self, targets: Targets, layout: Layout, warn: Callable[[str], None], *, force_exclude: bool
    ) -> None:
        self._targets = targets
        self._roots = targets.roots
        self._layout = layout
        self._warn = warn
        self._force_exclude = force_exclude
        self._discovery = Discovery(targets.roots, layout.excludes)

    def projects(self) -> Iterator[Project]:
        """Each is read when its turn comes, so that it sees the fixes of those before it."""
        for folder in self._targets.starts():
            self._layout.require(folder)
        by_folder: dict[str, list[str]] = {}
        for path in self._asked():
            by_folder.setdefault(os.path.dirname(path), []).append(path)
        by_root: dict[str, set[str]] = {}
        for folder, paths in sorted(by_folder.items()):
            self._layout.require(folder)
            by_root.setdefault(self._targets.root_of(folder), set()).update(paths)
        if not by_root and self._targets.folders and not self._force_exclude:
            self._warn("no Python files were found in the paths given")
        for root, asked in sorted(by_root.items()):
            yield self._read(root, asked)

    def _asked(self) -> set[str]:
        asked = set(filter(self._is_wanted, self._targets.files))
        for folder in filter(self._is_wanted, self._targets.folders):
            # A folder of configs or scripts belongs to a project too.
            code = list(self._discovery.walk(folder))
            is_part = not code and self._roots.marked(folder) not in (None, folder)
            asked.update(self._discovery.documents(folder, _FOLDERS_AROUND) if is_part else code)
        return asked | set(self._discovery.unlisted)

    def _is_wanted(self, path: str) -> bool:
        return not (self._force_exclude and self._discovery.is_excluded(path))

    def _read(self, root: str, asked: set[str]) -> Project:
        project = Project(root)
        whole = self._whole(root) if self._roots.marked(root) else None
        files = {path for path in asked if not is_document(path)}
        files |= self._neighbours(root, asked) if whole is None else whole
        pending = sorted(files)
        while pending:
            path = pending.pop()
            try:
                source = project.sources[relative(path, root)] = self._source(path)
            except UnreadableError as error:
                project.unreadable[relative(path, root)] = error
                continue
            if whole is None or path not in whole:
                fresh = self._imports(path, source, root) - files
                files |= fresh
                pending += fresh
        self._follow_links(project, files, asked)
        project.documents = self._documents(root, whole is not None or self._targets.covers(root))
        self._ask_for_documents(project)
        return project

    def _ask_for_documents(self, project: Project) -> None:
        targets, root = self._targets, project.root
        unsaved = {
            relative(path, root): overlay.document()
            for path, overlay in targets.unsaved.items()
            if is_document(path) and is_within(path, root)
        }
        project.documents = project.documents.edited(unsaved)
        is_all = targets.covers(root)
        covered = {n for n in project.documents.names if is_all or targets.covers(project.path(n))}
        project.asked |= covered
        project.editable |= covered

    def _documents(self, root: str, is_whole: bool) -> Documents:
        around = 1 if self._roots.is_shared(root) else _FOLDERS_AROUND
        found = self._discovery.documents(root, sys.maxsize if is_whole else around)
        return Documents(root=root, names=(relative(path, root) for path in found))

    def _whole(self, root: str) -> set[str] | None:
        """Every file of a project, or None if there are too many."""
        if self._targets.covers(root):
            return set(self._discovery.walk(root))
        return self._limited(root, self._discovery.walk(root))

    def _limited(self, folder: str, walk: Iterator[str]) -> set[str] | None:
        files = set(islice(walk, MAX_PROJECT_FILES + 1))
        if len(files) <= MAX_PROJECT_FILES:
            return files
        self._warn(
            f"{folder} has more than {MAX_PROJECT_FILES:,} files, "
            "so only the paths given and their imports are analysed"
        )
        return None

    def _neighbours(self, root: str, asked: set[str]) -> set[str]:
        """Outside a project: a script's siblings, and all that lies beside a top package."""
        if self._roots.marked(root):
            return set()
        files: set[str] = set()
        tops = set()
        for folder in set(map(os.path.dirname, asked)):
            home = above_top_package(folder)
            if home == folder:
                files.update(self._discovery.listing(folder).files)
            elif self._roots.is_shared(home):
                tops.add(os.path.join(home, relative(folder, home).partition("/")[0]))
            else:
                tops.add(home)
        for top in sorted(tops):
            if not self._targets.covers(top):
                walk = self._discovery.walk(top, lambda inner: not self._roots.marked(inner))
                files |= self._limited(top, walk) or set()
        return files

    def _imports(self, path: str, source: Source, root: str) -> set[str]:
        bases = [root, os.path.join(root, "src"), *self._layout.import_roots(path)]
        return {
            found
            for found in set(imported_files(path, source.text, bases))
            if is_within(found, root) and not self._discovery.is_excluded(found)
        }

    def _source(self, path: str) -> Source:
        if path in self._targets.unsaved:
            return self._targets.unsaved[path].source()
        if cause := self._discovery.unlisted.get(path):
            raise UnreadableError(
                f"the folder cannot be listed ({cause}); restore access or exclude it"
            )
        return read_source(path)

    def _follow_links(self, project: Project, files: set[str], asked: set[str]) -> None:
        """A file with two names is reported and fixed once, under its own name."""
        named = self._targets.files - self._targets.unsaved.keys()
        found = self._discovery.links - self._targets.unsaved.keys()
        links = (found | set(filter(os.path.islink, named))) & files
        targets = {link: os.path.realpath(link) for link in links}
        for link, target in targets.items():
            name, own_name = relative(link, project.root), relative(target, project.root)
            if name in project.sources and own_name in project.sources:
                project.aliases[name] = own_name
                del project.sources[name]
        for path in asked:
            name = relative(path, project.root)
            project.asked.add(name := project.aliases.get(name, name))
            if path not in links or path in named or self._targets.covers(targets[path]):
                project.editable.add(name)
