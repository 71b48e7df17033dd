"""Reading a file as the text that the analysis sees."""

from __future__ import annotations

import os
import re
import stat
import tokenize
from dataclasses import dataclass
from functools import cached_property

from shardlint.errors import OUT_OF_MEMORY, UnreadableError, reason
from shardlint.findings import Location
from shardlint.project.notebook import Notebook, parse_notebook
from shardlint.project.text import byte_order_mark, with_newlines

MAX_CODE_BYTES = 10_000_000
MAX_NOTEBOOK_BYTES = 200_000_000

_FIRST_TWO_LINES = re.compile(rb"[^\r\n]*(?:\r\n?|\n)?[^\r\n]*")
# Without O_NONBLOCK, opening a named pipe would wait for a writer.
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


@dataclass(frozen=True)
class Source:
    """A file's bytes, and its Python code with "\\n" line ends and no byte-order mark."""

    data: bytes
    text: str
    encoding: str = "utf-8"
    mark: bytes = b""
    notebook: Notebook | None = None
    is_code: bool = True  # and not a config or a script

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def place(self, location: Location) -> tuple[int | None, Location]:
        """The cell, if any, and the position that a user knows a position in `text` by."""
        return self.notebook.place(location) if self.notebook else (None, location)

    def line(self, row: int, cell: int | None = None) -> str:
        """A line as its author wrote it, at a position that `place` gave."""
        lines = self.notebook.lines(cell) if self.notebook and cell else self.lines
        return lines[row - 1] if 0 < row <= len(lines) else ""


def is_notebook(name: str) -> bool:
    return name.lower().endswith(".ipynb")


def read_source(path: str) -> Source:
    """Raises UnreadableError, with the cause, for anything but Python text or a notebook."""
    try:
        descriptor = os.open(path, _READ_FLAGS)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise UnreadableError("this is not a regular file; remove or exclude it")
            _check_size(status.st_size, is_notebook(path))
            with open(descriptor, "rb", buffering=0, closefd=False) as file:
                data = file.read()
        finally:
            os.close(descriptor)
        return decode_source(data, notebook=is_notebook(path))
    except MemoryError:
        raise UnreadableError(OUT_OF_MEMORY) from None
    except OSError as error:
        raise UnreadableError(
            f"the file cannot be read ({reason(error)}); restore access or exclude it"
        ) from None


def decode_source(data: bytes, *, notebook: bool) -> Source:
    _check_size(len(data), notebook)
    mark, encoding = byte_order_mark(data)
    if notebook:
        parsed = parse_notebook(_decode(data[len(mark) :], encoding))
        _check_size(len(parsed.text), notebook=False)
        return Source(data, parsed.text, encoding, mark, parsed)
    if encoding != "utf-8":
        raise UnreadableError(
            f"the file is {encoding[:6].upper()}, which Python cannot run; save it as UTF-8"
        )
    if b"\0" in data:
        raise UnreadableError("the file is binary (it holds NUL bytes); remove or exclude it")
    encoding = _declared_encoding(data, mark)
    return Source(data, with_newlines(_decode(data[len(mark) :], encoding)), encoding, mark)


def _check_size(size: int, notebook: bool) -> None:
    limit, what = (MAX_NOTEBOOK_BYTES, "a notebook") if notebook else (MAX_CODE_BYTES, "code")
    if size > limit:
        raise UnreadableError(
            f"the file is too large: {size:,} bytes, and the limit for {what} is "
            f"{limit // 1_000_000} MB; split or exclude it"
        )


def _declared_encoding(data: bytes, mark: bytes) -> str:
    head = _FIRST_TWO_LINES.match(data, len(mark))
    if not head or b"coding" not in head[0]:
        return "utf-8"
    # tokenize insists on UTF-8 in these lines, but an author's name often stands there.
    plain = with_newlines(head[0].decode("ascii", "ignore")).encode()
    try:
        encoding, _ = tokenize.detect_encoding(iter((mark + plain).splitlines(True)).__next__)
    except SyntaxError as error:
        raise UnreadableError(
            f"the coding line cannot be used ({error.msg}); correct or remove it"
        ) from None
    return encoding.removesuffix("-sig")


def _decode(data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        raise UnreadableError(
            f"byte 0x{data[error.start]:02x} cannot be decoded as {encoding}; "
            "save the file as UTF-8, or declare its encoding",
            row=len((data[: error.start] + b".").splitlines()),
        ) from None
    except (LookupError, UnicodeError):
        raise UnreadableError(
            f"the coding line names {encoding}, which is not a text encoding; correct it"
        ) from None
