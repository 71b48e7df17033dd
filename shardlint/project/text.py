"""Byte-order marks and line ends, as Python reads them."""

from __future__ import annotations

import codecs
import re

# UTF-32 comes first because its little-endian mark starts with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


def byte_order_mark(data: bytes) -> tuple[bytes, str]:
    """The mark that `data` starts with, if any, and the encoding that goes with it."""
    return next((pair for pair in _MARKS if data.startswith(pair[0])), (b"", "utf-8"))


def decode_document(data: bytes) -> str:
    """A settings file as any editor saves it; bytes that are not text become U+FFFD."""
    mark, encoding = byte_order_mark(data)
    return with_newlines(data[len(mark) :].decode(encoding, "replace"))


def with_newlines(text: str) -> str:
    """`text` with every line end as "\\n"."""
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def lines_of(text: str) -> list[str]:
    """Lines with their ends. Unlike `str.splitlines`, a form feed or U+2028 ends none."""
    return _LINE.findall(text)


def column_as_written(printed: str, written: str, column: int) -> int:
    """LibCST counts in its own print of a line, which differs in rare white space: a form feed."""
    if printed == written:
        return column
    before = printed[:column]
    marks = [i for i, c in enumerate(written) if not c.isspace()]
    seen = len("".join(before.split()))
    after_space = not before or before[-1].isspace()
    return marks[seen] if after_space and seen < len(marks) else marks[seen - 1] + 1
