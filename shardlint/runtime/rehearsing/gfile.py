"""Leads `tf.io.gfile` and TensorFlow's summaries through the overlay.

Many JAX trainers keep their checkpoints and logs with these, also by way of Flax, CLU and epath.
"""

from __future__ import annotations

import errno
import glob
import os
import shutil
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from shardlint.runtime.probes.patches import Patches
from shardlint.runtime.probes.spying import Call, rewriting
from shardlint.runtime.records.rehearsal import Rehearsal
from shardlint.runtime.rehearsing.overlay import Overlay
from shardlint.runtime.rehearsing.routes import Routes, path_of

_ERRORS = {errno.ENOENT: "NotFoundError", errno.EEXIST: "AlreadyExistsError"}
_IN_MEMORY = "ram://"


def install(patches: Patches, view: Overlay, rehearsal: Rehearsal) -> None:
    files = _Files(patches, view, rehearsal)
    patches.on_import("tensorflow.python.lib.io.file_io", files.join)
    patches.on_import("tensorflow.python.ops.summary_ops_v2", files.join_summaries)


class _Files:
    def __init__(self, patches: Patches, view: Overlay, rehearsal: Rehearsal) -> None:
        self._patches, self._view, self._rehearsal = patches, view, rehearsal
        self._routes = Routes(patches, view)

    def join(self, file_io: Any) -> None:
        native, view = file_io._pywrap_file_io, self._view
        writable = native.WritableFile

        def reading(original: Any) -> Callable[..., object]:
            return lambda path, *rest: original(view.find(view.resolve(path)), *rest)

        def writing(path: str, mode: bytes) -> object:
            return writable(self._routes.by_mode(path, "a" if b"a" in mode else "w"), mode)

        readers = ("BufferedInputStream", "FileExists", "IsDirectory", "Stat")
        local: dict[str, Callable[..., object]] = {
            **{name: reading(getattr(native, name)) for name in readers},
            "GetChildren": os.listdir,
            "GetMatchingFiles": glob.glob,
            "WritableFile": writing,
            "CreateDir": lambda path: None if os.path.isdir(path) else os.mkdir(path),
            "RecursivelyCreateDir": partial(os.makedirs, exist_ok=True),
            "DeleteFile": os.remove,
            "DeleteRecursively": lambda p: (shutil.rmtree if os.path.isdir(p) else os.remove)(p),
            "CopyFile": partial(_transfer, shutil.copyfile),
            "RenameFile": partial(_transfer, os.replace),
        }
        for name, action in local.items():
            count = 2 if name in ("CopyFile", "RenameFile") else 1
            self._patches.wrap(native, name, partial(self._standing_in, action, count))

    def _standing_in(self, action: Callable[..., object], count: int, original: Any) -> Any:
        """The first `count` arguments are paths or URLs."""

        def stand_in(*args: Any) -> object:
            errors = sys.modules["tensorflow.python.framework.errors_impl"]
            paths = [os.fsdecode(path).removeprefix("file://") for path in args[:count]]
            if "://" in paths[-1] or (count == 2 and "://" in paths[0]):
                if self._rehearsal.network or all(path.startswith(_IN_MEMORY) for path in paths):
                    if "://" not in paths[-1]:  # a download
                        args = args[0], self._routes.by_mode(paths[1], "w"), *args[2:]
                    elif "://" not in paths[0]:
                        args = self._routes.by_mode(paths[0], "a"), *args[1:]
                    return original(*args)
                why = f"the preflight does not reach {' or '.join(paths)}; use a local folder"
                raise errors.PermissionDeniedError(None, None, why)
            try:
                return action(*paths, *args[count:])
            except OSError as error:
                kind = getattr(errors, _ERRORS.get(error.errno or 0, "FailedPreconditionError"))
                raise kind(None, None, f"{paths[0]}; {error.strerror}") from None

        return stand_in

    def join_summaries(self, summaries: Any) -> None:
        def moved(call: Call) -> Call:
            folder = path_of(call.argument(0, "logdir"), {})
            if not folder or "://" in folder:
                folder = os.path.join(self._rehearsal.scratch, "summaries")
            os.makedirs(folder, exist_ok=True)
            return call.with_argument(0, "logdir", self._routes.changed(folder, call))

        self._patches.wrap(summaries, "create_file_writer_v2", rewriting(moved))


def _transfer(
    action: Callable[[str, str], object], source: str, target: str, overwrite: bool
) -> None:
    if not overwrite and os.path.exists(target):
        raise FileExistsError(errno.EEXIST, "file already exists")
    action(source, target)
