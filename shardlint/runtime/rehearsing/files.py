"""Leads Python's file functions through the overlay."""

from __future__ import annotations

import builtins
import errno
import io
import os
import posix
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from shardlint.runtime.probes.patches import Patches
from shardlint.runtime.probes.spying import in_place_of
from shardlint.runtime.rehearsing.overlay import Overlay
from shardlint.runtime.rehearsing.routes import WRITES, Routes, has_opener, path_of

_READERS = ("stat", "access", "chdir", "listxattr", "getxattr", "statvfs")
_ATTRIBUTE_SETTERS = ("chmod", "chown", "lchown", "utime", "setxattr", "removexattr")
# The audit events that change a file, with the positions of their paths.
_CHANGES = {
    **{f"os.{name}": (0,) for name in ("remove", "rmdir", "mkdir", "truncate", "chmod", "chown")},
    "os.utime": (0,),
    "os.rename": (0, 1),
    "os.link": (0, 1),
    "os.symlink": (1,),
}


def install(patches: Patches, view: Overlay) -> None:
    _Files(patches, view).install()


class _Files:
    def __init__(self, patches: Patches, view: Overlay) -> None:
        self._patches, self._view, self._routes = patches, view, Routes(patches, view)

    def install(self) -> None:
        sys.addaudithook(self._refuse)
        self._install_os()
        for owner in (builtins, io):
            self._routes.route(owner, "open", self._routes.opened, 0, "file")
        self._patches.on_import("shutil", self._join_shutil)
        self._patches.on_import("pathlib", partial(self._rebind, "_NormalAccessor"))
        self._patches.on_import("glob", partial(self._rebind, "_StringGlobber"))

    def _install_os(self) -> None:
        view, routes = self._view, self._routes
        for name in _READERS:
            routes.route(os, name, routes.read)
        for name in ("lstat", "readlink"):
            routes.route(os, name, lambda path, _: view.find(view.resolve(path, follow=False)))
        for name in ("mkdir", "mkfifo"):
            routes.route(os, name, routes.new)
        routes.route(os, "symlink", routes.new, 1, "dst")
        routes.route(os, "link", routes.new, 1, "dst")
        routes.route(os, "link", routes.changed, 0, "src")
        routes.route(os, "truncate", routes.changed)
        routes.route(
            os, "open", lambda path, call: routes.by_flags(path, call.argument(1, "flags"))
        )
        for name in _ATTRIBUTE_SETTERS:
            self._patches.wrap(os, name, self._on_copies_only)
        for name in ("remove", "unlink", "rmdir"):
            self._patches.wrap(os, name, partial(self._removing, name == "rmdir"))
        for name in ("rename", "replace"):
            self._patches.wrap(os, name, self._moving)
        self._patches.wrap(os, "listdir", partial(self._listing, self._names))
        self._patches.wrap(os, "scandir", partial(self._listing, self._entries))
        self._patches.set(os, "getcwd", view.cwd)
        self._patches.wrap(os.path, "realpath", self._resolving)
        os.supports_follow_symlinks |= {os.stat, os.utime}

    def _resolving(self, original: Any) -> Any:
        """Only for speed: importing torch resolves the path of every module."""

        def realpath(path: Any, **options: Any) -> Any:
            if type(path) is str and not options and ".." not in path and "\0" not in path:
                with suppress(OSError):
                    return self._view.resolve(path)
            return original(path, **options)

        return in_place_of(original, realpath)

    def _on_copies_only(self, original: Any) -> Any:
        def setting(path: Any, *args: Any, **kwargs: Any) -> None:
            if not (name := path_of(path, kwargs)):
                return original(path, *args, **kwargs)  # type: ignore[no-any-return]
            follow = kwargs.get("follow_symlinks", original.__name__ != "lchown")
            resolved = self._view.resolve(name, follow=follow)
            if self._view.is_direct(found := self._view.find(resolved)):
                original(found, *args, **kwargs)
            else:
                os.lstat(path)
            return None

        return in_place_of(original, setting)

    def _removing(self, folder: bool, original: Any) -> Any:
        def removing(path: Any, **kwargs: Any) -> None:
            if not (name := path_of(path, kwargs)):
                return original(path, **kwargs)  # type: ignore[no-any-return]
            try:
                return self._view.remove(self._view.resolve(name, follow=False), folder=folder)
            except OSError as error:
                error.filename = os.fspath(path)
                raise

        return in_place_of(original, removing)

    def _moving(self, original: Any) -> Any:
        def moving(src: Any, dst: Any, **kwargs: Any) -> None:
            source, target = path_of(src, kwargs), path_of(dst, kwargs)
            if not source or not target:
                return original(src, dst, **kwargs)  # type: ignore[no-any-return]
            try:
                return self._view.move(
                    *(self._view.resolve(p, follow=False) for p in (source, target))
                )
            except OSError as error:
                error.filename, error.filename2 = os.fspath(src), os.fspath(dst)
                raise

        return in_place_of(original, moving)

    def _listing(self, merged: Callable[[Any, str], object], original: Any) -> Any:
        def listing(path: Any = ".") -> Any:
            if name := path_of("." if path is None else path, {}):
                folder = self._view.resolve(name)
                if (
                    self._view.is_touched(folder)
                    or self._routes.spelled(folder, name, path) is not path
                ):
                    try:
                        return merged(os.fspath(path or "."), folder)
                    except OSError as error:
                        error.filename = os.fspath(path)
                        raise
            return original(path)

        return in_place_of(original, listing)

    def _names(self, shown: Any, folder: str) -> list[Any]:
        names = self._view.names(folder)
        return [*map(os.fsencode, names)] if isinstance(shown, bytes) else names

    def _entries(self, shown: Any, folder: str) -> _Entries:
        return _Entries([_Entry(shown, name) for name in self._names(shown, folder)])

    def _join_shutil(self, shutil: Any) -> None:
        """By descriptors, `rmtree` would walk the user's real folder."""
        self._patches.set(shutil, "_use_fd_functions", False)
        if hasattr(shutil, "_rmtree_impl"):
            self._patches.set(shutil, "_rmtree_impl", shutil._rmtree_unsafe)

    def _rebind(self, holder: str, module: Any) -> None:
        """Some versions of Python keep the functions of `os` in a class."""
        owner = getattr(module, holder, None)
        for name in list(vars(owner)) if owner else ():
            if name == "open" or (name in vars(posix) and not name.startswith("_")):
                self._patches.set(
                    owner, name, staticmethod(getattr(io if name == "open" else os, name))
                )

    def _refuse(self, event: str, args: tuple[Any, ...]) -> None:
        """Whatever Python code got past the overlay fails, and does not reach the user's file."""
        if event == "open":
            # With an opener, the event comes before `os.open` has chosen the place.
            direct = args[2] & WRITES and not has_opener(sys._getframe(1))
            paths = [args[0]] if direct else []
        elif event in _CHANGES:
            paths = [args[position] for position in _CHANGES[event]]
        else:
            return
        for path in filter(None, (path_of(given, {}) for given in paths)):
            if not self._view.is_direct(os.path.normpath(os.path.join(posix.getcwd(), path))):
                raise PermissionError(
                    errno.EACCES, "the preflight cannot redirect this change", path
                )


class _Entry:
    """An `os.DirEntry` of a merged folder."""

    def __init__(self, folder: Any, name: Any) -> None:
        self.name, self.path = name, os.path.join(folder, name)

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self.path).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISDIR(self._mode(follow_symlinks))

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISREG(self._mode(follow_symlinks))

    def is_symlink(self) -> bool:
        return stat.S_ISLNK(self._mode(False))

    def is_junction(self) -> bool:
        return False

    def _mode(self, follow: bool) -> int:
        try:
            return self.stat(follow_symlinks=follow).st_mode
        except OSError:
            return 0


class _Entries:
    """What `os.scandir` gives for a merged folder."""

    def __init__(self, entries: list[_Entry]) -> None:
        self._left = iter(entries)

    def __iter__(self) -> Iterator[_Entry]:
        return self

    def __next__(self) -> _Entry:
        return next(self._left)

    def __enter__(self) -> _Entries:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._left = iter(())
