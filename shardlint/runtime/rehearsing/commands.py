"""Stand-ins for the file commands that a program hands to a shell, as in `os.system("rm -r out")`.

They come first on PATH. Being Python, they work on the rehearsal's view of the files.
"""

from __future__ import annotations

import getopt
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

from shardlint.runtime.records.rehearsal import Rehearsal

_LONG = {"parents": "p", "recursive": "r", "force": "f", "append": "a", "verbose": "v"}
Command = Callable[[set[str], list[str]], None]


def folder(rehearsal: Rehearsal) -> str:
    return os.path.join(rehearsal.scratch, "bin")


def lay_out(rehearsal: Rehearsal, session: Mapping[str, str]) -> None:
    """Each names the session itself, since a shell script may have changed the variables."""
    os.mkdir(folder(rehearsal))
    assignments = (f"{name}={value}" for name, value in session.items())
    start = shlex.join(["env", *assignments, sys.executable, "-m", __name__])
    for name in _COMMANDS:
        script = Path(folder(rehearsal), name)
        script.write_bytes(os.fsencode(f'#!/bin/sh\nexec {start} {name} "$@"\n'))
        script.chmod(0o700)


def _mkdir(flags: set[str], paths: list[str]) -> None:
    for path in paths:
        Path(path).mkdir(parents="p" in flags, exist_ok="p" in flags)


def _rmdir(_: set[str], paths: list[str]) -> None:
    for path in paths:
        os.rmdir(path)


def _touch(_: set[str], paths: list[str]) -> None:
    for path in paths:
        Path(path).touch()


def _rm(flags: set[str], paths: list[str]) -> None:
    for path in paths:
        if flags & {"r", "R"} and os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        elif "f" not in flags or os.path.lexists(path):
            os.remove(path)


def _pairs(paths: list[str], *, into_link: bool = True) -> list[tuple[str, str]]:
    """Each source with its target, which is inside the last path if that is a folder."""
    *sources, last = paths
    if os.path.isdir(last) and (into_link or not os.path.islink(last)):
        return [(path, os.path.join(last, os.path.basename(path.rstrip("/")))) for path in sources]
    if len(sources) != 1:
        raise ValueError(f"{last} is not a folder")
    return [(sources[0], last)]


def _cp(flags: set[str], paths: list[str]) -> None:
    for source, target in _pairs(paths):
        if flags & {"r", "R", "a"} and os.path.isdir(source):
            shutil.copytree(source, target, symlinks="L" not in flags, dirs_exist_ok=True)
        else:
            shutil.copy2(source, target)


def _mv(_: set[str], paths: list[str]) -> None:
    for source, target in _pairs(paths):
        os.replace(source, target)


def _ln(flags: set[str], paths: list[str]) -> None:
    for source, target in _pairs(paths + ["."] * (len(paths) == 1), into_link="n" not in flags):
        if "f" in flags and os.path.lexists(target):
            os.remove(target)
        (os.symlink if "s" in flags else os.link)(source, target)


def _tee(flags: set[str], paths: list[str]) -> None:
    with ExitStack() as stack:
        files = [stack.enter_context(open(path, "ab" if "a" in flags else "wb")) for path in paths]
        while chunk := os.read(0, 1 << 16):
            for file in (sys.stdout.buffer, *files):
                file.write(chunk)
                file.flush()


_COMMANDS: dict[str, tuple[Command, str]] = {
    "mkdir": (_mkdir, "pvm:"),
    "rmdir": (_rmdir, "v"),
    "touch": (_touch, ""),
    "rm": (_rm, "rRfv"),
    "cp": (_cp, "rRaLfpuv"),
    "mv": (_mv, "fv"),
    "ln": (_ln, "sfnv"),
    "tee": (_tee, "ai"),
}


def main(name: str, *arguments: str) -> int:
    command, known = _COMMANDS[name]
    try:
        options, paths = getopt.gnu_getopt(list(arguments), known, list(_LONG))
        command({_LONG.get(option[2:], option[1]) for option, _ in options}, paths)
    except (getopt.GetoptError, OSError, ValueError) as error:
        print(f"{name}, as the preflight stands in for it: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
