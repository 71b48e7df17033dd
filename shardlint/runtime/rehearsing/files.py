"""Leads Python's file functions, and those of the usual native writers, through the overlay."""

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
from types import FrameType
from typing import TYPE_CHECKING, Any

from shardlint.runtime.probes.spying import Call, drop_own_frame, in_place_of
from shardlint.runtime.records.rehearsal import Rehearsal
from shardlint.runtime.rehearsing.overlay import Overlay

if TYPE_CHECKING:
    from shardlint.runtime.watch import Watch

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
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
# Libraries that open a path outside Python: the function, its parameter's position and name.
_NATIVE_READERS = [
    ("torch", "load", 0, "f"),
    ("torch.jit", "load", 0, "f"),
    ("safetensors", "safe_open", 0, "filename"),
    ("pyarrow", "memory_map", 0, "path"),
    ("cv2", "imread", 0, "filename"),
]
_NATIVE_WRITERS = [
    ("torch.serialization", "_open_zipfile_writer", 0, "name_or_buffer"),
    ("torch.jit", "save", 1, "f"),
    ("safetensors", "serialize_file", 1, "filename"),
    ("pyarrow.parquet", "write_table", 1, "where"),
    ("cv2", "imwrite", 0, "filename"),
]
Route = Callable[[str, Call], str]
"""Gives the real place for a path, given the call that it is an argument of."""


def install(watch: Watch, rehearsal: Rehearsal) -> None:
    _Files(watch, Overlay(rehearsal.files, [rehearsal.scratch, watch.plan.parts])).install()


class _Files:
    def __init__(self, watch: Watch, view: Overlay) -> None:
        self._patches, self._view = watch.patches, view

    def install(self) -> None:
        sys.addaudithook(self._refuse)
        self._install_os()
        for owner in (builtins, io):
            self._route(owner, "open", self._opened, 0, "file")
        for rows, route in ((_NATIVE_READERS, self._read), (_NATIVE_WRITERS, self._overwritten)):
            for module, name, *where in rows:
                self._patches.on_import(module, partial(self._join, name, route, where))
        self._patches.on_import("sqlite3.dbapi2", self._join_sqlite)
        self._patches.on_import("h5py", self._join_h5py)
        self._patches.on_import("tensorstore", self._join_tensorstore)
        self._patches.on_import("shutil", self._join_shutil)
        self._patches.on_import("pathlib", partial(self._rebind, "_NormalAccessor"))
        self._patches.on_import("glob", partial(self._rebind, "_StringGlobber"))

    def _install_os(self) -> None:
        view = self._view
        for name in _READERS:
            self._route(os, name, self._read)
        for name in ("lstat", "readlink"):
            self._route(os, name, lambda path, _: view.find(view.resolve(path, follow=False)))
        for name in ("mkdir", "mkfifo"):
            self._route(os, name, self._new)
        self._route(os, "symlink", self._new, 1, "dst")
        self._route(os, "link", self._new, 1, "dst")
        self._route(os, "link", self._changed, 0, "src")
        self._route(os, "truncate", self._changed)
        self._route(os, "open", lambda path, call: self._by_flags(path, call.argument(1, "flags")))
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

    def _read(self, path: str, call: Call) -> str:
        resolved = self._view.resolve(path, follow=call.kwargs.get("follow_symlinks", True))
        found = self._view.find(resolved)
        # A folder that merely holds a copy stays the user's, for what is read outside Python.
        return resolved if _is_mirror(self._view, resolved, found) else found

    def _new(self, path: str, _: Call) -> str:
        return self._view.for_new(self._view.resolve(path, follow=False))

    def _changed(self, path: str, _: Call) -> str:
        return self._view.for_writing(self._view.resolve(path))

    def _overwritten(self, path: str, _: Call) -> str:
        return self._view.for_writing(self._view.resolve(path), keep=False)

    def _by_flags(self, path: str, flags: int) -> str:
        resolved = self._view.resolve(path)
        if not flags & _WRITES:
            return self._view.find(resolved)
        if flags & os.O_CREAT and flags & os.O_EXCL:
            return self._view.for_new(resolved)
        return self._view.for_writing(
            resolved, keep=not (flags & os.O_TRUNC and flags & os.O_CREAT)
        )

    def _opened(self, path: str, call: Call) -> str:
        if call.argument(7, "opener"):  # it comes back through `os.open`
            return path
        return self._by_mode(path, call.argument(1, "mode") or "r")

    def _by_mode(self, path: str, mode: str) -> str:
        flags = {"w": os.O_TRUNC | os.O_CREAT, "x": os.O_EXCL | os.O_CREAT, "a": os.O_APPEND}
        return self._by_flags(path, sum({**flags, "+": os.O_RDWR}.get(sign, 0) for sign in mode))

    def _route(
        self, owner: object, name: str, route: Route, position: int = 0, keyword: str = "path"
    ) -> None:
        def routing(original: Any) -> Any:
            def routed(*args: Any, **kwargs: Any) -> Any:
                call = Call(args, kwargs)
                given = call.argument(position, keyword)
                if not (path := _path(given, kwargs)):
                    return original(*args, **kwargs)
                real = None
                try:
                    real = route(path, call)
                    call = call.with_argument(position, keyword, self._spelled(real, path, given))
                    return original(*call.args, **call.kwargs)
                except OSError as error:
                    if error.filename is not None and (real is None or error.filename == real):
                        error.filename = os.fspath(given)
                    drop_own_frame(error)
                    raise

            return in_place_of(original, routed)

        self._patches.wrap(owner, name, routing)

    def _spelled(self, real: str, path: str, given: Any) -> Any:
        """The program's own spelling if it leads to the same place, as results may show it."""
        if real == os.path.normpath(os.path.join(posix.getcwd(), path)) and ".." not in path:
            return given
        return os.fsencode(real) if isinstance(given, bytes) else real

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
            if not (name := _path(path, kwargs)):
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
            if not (name := _path(path, kwargs)):
                return original(path, **kwargs)  # type: ignore[no-any-return]
            try:
                return self._view.remove(self._view.resolve(name, follow=False), folder=folder)
            except OSError as error:
                error.filename = os.fspath(path)
                raise

        return in_place_of(original, removing)

    def _moving(self, original: Any) -> Any:
        def moving(src: Any, dst: Any, **kwargs: Any) -> None:
            source, target = _path(src, kwargs), _path(dst, kwargs)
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
            if name := _path("." if path is None else path, {}):
                folder = self._view.resolve(name)
                if self._view.is_touched(folder) or self._spelled(folder, name, path) is not path:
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

    def _join(self, name: str, route: Route, where: list[Any], module: Any) -> None:
        self._route(module, name, route, *where)

    def _join_sqlite(self, module: Any) -> None:
        def database(path: str, call: Call) -> str:
            return path if path.startswith((":memory:", "file:")) else self._changed(path, call)

        self._route(module, "connect", database, 0, "database")

    def _join_h5py(self, h5py: Any) -> None:
        def file(path: str, call: Call) -> str:
            return self._by_mode(path, call.argument(2, "mode") or "r")

        self._route(h5py.File, "__init__", file, 1, "name")

    def _join_tensorstore(self, tensorstore: Any) -> None:
        def moved(spec: Any) -> Any:
            if isinstance(spec, dict):
                return {key: moved(value) for key, value in spec.items()}
            if isinstance(spec, list):
                return [*map(moved, spec)]
            if not isinstance(spec, str) or not spec.startswith(("/", "file:///")):
                return spec
            path = self._view.resolve(spec.removeprefix("file://"))
            real = self._view.find(path)
            if not self._view.exists(path) and self._view.exists(os.path.dirname(path)):
                real = self._view.for_writing(path)
            return "file://" * spec.startswith("file:") + real + "/" * spec.endswith("/")

        def opening(original: Any) -> Any:
            return in_place_of(original, lambda spec, **options: original(moved(spec), **options))

        self._patches.wrap(tensorstore, "open", opening)
        self._patches.wrap(tensorstore.KvStore, "open", opening)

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
            direct = args[2] & _WRITES and not _has_opener(sys._getframe(1))
            paths = [args[0]] if direct else []
        elif event in _CHANGES:
            paths = [args[position] for position in _CHANGES[event]]
        else:
            return
        for path in filter(None, (_path(given, {}) for given in paths)):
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


def _path(given: object, options: dict[str, Any]) -> str | None:
    """None for a descriptor or a buffer, and for a name that is relative to a descriptor."""
    if not isinstance(given, str | bytes | os.PathLike):
        return None
    path = os.fsdecode(given)
    by_descriptor = any(key.endswith("dir_fd") and fd is not None for key, fd in options.items())
    return None if "\0" in path or (by_descriptor and not path.startswith("/")) else path


def _is_mirror(view: Overlay, path: str, found: str) -> bool:
    if found == path or not view.original(path):
        return False
    return stat.S_ISDIR(posix.lstat(path).st_mode)


def _has_opener(frame: FrameType) -> bool:
    return frame.f_globals is globals() and bool(frame.f_locals.get("kwargs", {}).get("opener"))
