"""Wraps a function that takes a path, so that it gets the path's place in the overlay."""

from __future__ import annotations

import os
import posix
import stat
from collections.abc import Callable
from types import FrameType
from typing import Any

from shardlint.runtime.probes.patches import Patches
from shardlint.runtime.probes.spying import Call, drop_own_frame, in_place_of
from shardlint.runtime.rehearsing.overlay import Overlay

WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
Route = Callable[[str, Call], str]
"""Gives the real place for a path, given the call that it is an argument of."""


class Routes:
    def __init__(self, patches: Patches, view: Overlay) -> None:
        self._patches, self._view = patches, view

    def read(self, path: str, call: Call) -> str:
        resolved = self._view.resolve(path, follow=call.kwargs.get("follow_symlinks", True))
        found = self._view.find(resolved)
        # A folder that merely holds a copy stays the user's, for what is read outside Python.
        return resolved if _is_mirror(self._view, resolved, found) else found

    def new(self, path: str, _: Call) -> str:
        return self._view.for_new(self._view.resolve(path, follow=False))

    def changed(self, path: str, _: Call) -> str:
        return self._view.for_writing(self._view.resolve(path))

    def overwritten(self, path: str, _: Call) -> str:
        return self._view.for_writing(self._view.resolve(path), keep=False)

    def by_flags(self, path: str, flags: int) -> str:
        resolved = self._view.resolve(path)
        if not flags & WRITES:
            return self._view.find(resolved)
        if flags & os.O_CREAT and flags & os.O_EXCL:
            return self._view.for_new(resolved)
        return self._view.for_writing(
            resolved, keep=not (flags & os.O_TRUNC and flags & os.O_CREAT)
        )

    def opened(self, path: str, call: Call) -> str:
        if call.argument(7, "opener"):  # it comes back through `os.open`
            return path
        return self.by_mode(path, call.argument(1, "mode") or "r")

    def by_mode(self, path: str, mode: str) -> str:
        flags = {"w": os.O_TRUNC | os.O_CREAT, "x": os.O_EXCL | os.O_CREAT, "a": os.O_APPEND}
        return self.by_flags(path, sum({**flags, "+": os.O_RDWR}.get(sign, 0) for sign in mode))

    def route(
        self, owner: object, name: str, route: Route, position: int = 0, keyword: str = "path"
    ) -> None:
        def routing(original: Any) -> Any:
            def routed(*args: Any, **kwargs: Any) -> Any:
                call = Call(args, kwargs)
                given = call.argument(position, keyword)
                if not (path := path_of(given, kwargs)):
                    return original(*args, **kwargs)
                real = None
                try:
                    real = route(path, call)
                    call = call.with_argument(position, keyword, self.spelled(real, path, given))
                    return original(*call.args, **call.kwargs)
                except OSError as error:
                    if error.filename is not None and (real is None or error.filename == real):
                        error.filename = os.fspath(given)
                    drop_own_frame(error)
                    raise

            return in_place_of(original, routed)

        self._patches.wrap(owner, name, routing)

    def spelled(self, real: str, path: str, given: Any) -> Any:
        """The program's own spelling if it leads to the same place, as results may show it."""
        if real == os.path.normpath(os.path.join(posix.getcwd(), path)) and ".." not in path:
            return given
        return os.fsencode(real) if isinstance(given, bytes) else real


def path_of(given: object, options: dict[str, Any]) -> str | None:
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


def has_opener(frame: FrameType) -> bool:
    return frame.f_globals is globals() and bool(frame.f_locals.get("kwargs", {}).get("opener"))
