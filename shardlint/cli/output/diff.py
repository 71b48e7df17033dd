"""Fixes as a unified diff that `git apply -p0` and `patch -p0` take."""

from __future__ import annotations

import difflib
import io
import os
import re
from collections.abc import Iterable

from shardlint.cli.output.escape import at_line_start
from shardlint.cli.output.streams import Line
from shardlint.engine.report import Rewrite

_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_NEEDS_QUOTES = re.compile(rb'[\x00-\x1f\x7f"\\]')


def patch(rewrites: Iterable[Rewrite]) -> bytes:
    """In each file's own encoding and line ends."""
    pieces = []
    for rewrite in rewrites:
        name = _header_name(rewrite.filename)
        before, after = (io.BytesIO(data).readlines() for data in (rewrite.before, rewrite.after))
        for line in difflib.diff_bytes(difflib.unified_diff, before, after, name, name):
            pieces.append(line)
            if not line.endswith(b"\n"):
                pieces.append(b"\n\\ No newline at end of file\n")
    return b"".join(pieces)


def for_terminal(data: bytes) -> list[Line]:
    lines = (line.decode(errors="backslashreplace").expandtabs(4) for line in data.splitlines())
    return [[(at_line_start(line), _STYLES.get(line[:1], ""))] for line in lines]


def _header_name(filename: str) -> bytes:
    name = os.fsencode(filename)
    if _NEEDS_QUOTES.search(name):
        return b'"%s"' % _NEEDS_QUOTES.sub(lambda found: b"\\%03o" % found[0][0], name)
    # The tab tells `patch` where a name with a space ends.
    return name + b"\t" * (b" " in name)
