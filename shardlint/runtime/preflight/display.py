"""The ranks' output, and on a terminal a line of progress under it."""

from __future__ import annotations

import shutil
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TextIO

from shardlint.cli.output.escape import printable

_ERASE = "\r\x1b[K"


class Display:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._showing = False

    def progress(self, text: str) -> None:
        if sys.stderr.isatty():
            line = f"preflight: {printable(text)} ({time.monotonic() - self._began:.0f} s)"
            _write(sys.stderr, _ERASE + line[: shutil.get_terminal_size().columns - 1])
            self._showing = True

    def output(self, rank: int | None, line: str) -> None:
        self.clear()
        _write(sys.stdout, f"{line}\n" if rank is None else f"[{rank}] {line}\n")

    def note(self, text: str) -> None:
        self.summary([f"shardlint: {text}"])

    def summary(self, lines: Sequence[str]) -> None:
        self.clear()
        _write(sys.stderr, "".join(f"{line}\n" for line in lines))

    def clear(self) -> None:
        if self._showing:
            _write(sys.stderr, _ERASE)
            self._showing = False


def _write(stream: TextIO, text: str) -> None:
    """A reader that has gone, as `head` does, must not keep the ranks from being stopped."""
    with suppress(OSError):
        stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding))
        stream.flush()
