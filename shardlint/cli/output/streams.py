"""Writing styled lines: in colour through rich on a terminal, and plain anywhere else."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TextIO

from shardlint.cli.output.escape import printable
from shardlint.errors import UsageError, reason

Line = list[tuple[str, str]]
"""Pieces of text that is safe to print, each with a rich style."""

SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "latent": "bold blue"}


def plain(lines: Sequence[Line]) -> str:
    return "".join("".join(text for text, _ in line) + "\n" for line in lines)


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def show(lines: Sequence[Line], stream: TextIO | None) -> None:
    if stream is None or not lines:
        return
    styled = any(style for line in lines for _, style in line)
    text = _coloured(lines) if styled and _wants_colour(stream) else plain(lines)
    encoding = stream.encoding or "utf-8"
    with _delivering(stream):
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))


def write(data: bytes, stream: TextIO | None) -> None:
    if stream is not None:
        with _delivering(stream):
            stream.buffer.write(data)


def complain(severity: str, message: str) -> None:
    line = [(f"shardlint: {severity}:", SEVERITY_STYLES[severity]), (f" {printable(message)}", "")]
    with suppress(UsageError):
        show([line], sys.stderr)


def _wants_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return os.environ.get("FORCE_COLOR", "") not in ("", "0") or is_terminal(stream)


def _coloured(lines: Sequence[Line]) -> str:
    from rich.style import Style

    return plain(
        [[(Style.parse(s or "none").render(text), "") for text, s in line] for line in lines]
    )


@contextmanager
def _delivering(stream: TextIO) -> Iterator[None]:
    try:
        yield
        stream.flush()
    except OSError as error:
        # Otherwise Python tries again as it exits, and complains.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            raise UsageError(f"cannot write the output: {reason(error)}") from None
