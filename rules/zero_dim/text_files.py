"""Whether the program shows that a text file can hold one value.

A published list of scenes or classes never does. One shard's file may, and so may any that the
program writes itself.
"""

from __future__ import annotations

import ast
from pathlib import PurePosixPath

from shardlint.analysis.events import Called
from shardlint.analysis.refs import Session
from shardlint.analysis.values import (
    Array,
    Call,
    Rank,
    Seq,
    Unknown,
    Value,
    ancestry,
    constant,
    possible,
)
from shardlint.libraries import conventions

from . import uses

SAVE_TEXT = "numpy.savetxt"
_MAKE_A_TABLE = ("column_stack", "eye", "stack", "vstack")


def may_be_short(session: Session, read: Call, consumer: str) -> bool:
    path = read.value(0, "fname")
    if path is None or uses.needs_columns(session, read.site):
        return False
    if uses.is_taken_for_a_table(session, read.site):
        return False
    if any(map(_chooses_a_share, ancestry(path))):
        return True
    written = [rows for other, rows in session.once(_written) if _is_same_file(path, other)]
    if written:
        return not any(_is_a_table(session, rows) for rows in written if rows)
    return consumer == uses.ACCUMULATE and not any(PurePosixPath(n).suffix for n in _names(path))


def _chooses_a_share(part: Value) -> bool:
    if not isinstance(part, Unknown):
        return isinstance(part, Rank)
    node = part.at.node if part.at else None
    name = node.arg if isinstance(node, ast.arg) else part.name
    return name.strip("_") in conventions.SHARES


def _written(session: Session) -> list[tuple[Value, Value | None]]:
    """The path of each file that the run writes, with the array that it holds if that is known."""
    found: list[tuple[Value | None, Value | None]] = []
    for call in (event.call for event in session.events(Called)):
        if call.name == SAVE_TEXT:
            found.append((call.value(0, "fname"), call.value(1, "X")))
        elif call.name.endswith(".tofile"):
            found.append((call.value(0), call.receiver))
        elif call.name.endswith(".write_text"):
            found.append((call.receiver, None))
        elif call.name == "open" or call.name.endswith(".open"):
            is_function = call.name == "open"
            mode = constant(call.value(int(is_function), "mode"))
            if isinstance(mode, str) and mode[:1] in ("w", "a", "x"):
                found.append((call.value(0, "file") if is_function else call.receiver, None))
    return [(path, rows) for path, rows in found if path]


def _names(path: Value) -> list[str]:
    """The known parts of a path that end in an extension, without their folders."""
    texts = (text for part in ancestry(path) if isinstance(text := constant(part), str))
    return [name for text in texts if "." in (name := PurePosixPath(text).name)]


def _is_same_file(read: Value, written: Value) -> bool:
    """By the path itself, also inside `open` or `str`, or else by the file's name."""
    wrapped = read.sources[:1] if isinstance(read, Unknown) and not _is_joined(read) else ()
    if any(each is written for each in (read, *wrapped)):
        return True
    if isinstance(read, Unknown) and read.cells is getattr(written, "cells", None):
        return True
    return not set(_names(read)).isdisjoint(_names(written))


def _is_joined(path: Unknown) -> bool:
    return any(isinstance(part, Unknown) or _names(part) for part in path.sources[1:])


def _is_a_table(session: Session, rows: Value) -> bool:
    for value in possible(rows):
        listed = value.sources[0] if isinstance(value, Array) and value.sources else value
        if isinstance(listed, Seq) and any(isinstance(row, Seq) for row in listed.items.placed):
            return True
        call = uses.call_at(session, getattr(value, "at", None))
        if len(getattr(value, "dims", ())) > 1:
            return True
        if call and call.name.rpartition(".")[2] in _MAKE_A_TABLE:
            return True
    return False
