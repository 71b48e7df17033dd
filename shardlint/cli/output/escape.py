"""Keeping users' text from acting on a terminal or a CI runner."""

from __future__ import annotations

import re

# Control characters, line separators, direction overrides and the stand-ins for undecodable
# bytes; and `##[`, which starts a workflow command anywhere in a line.
_ACTIVE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]|(?<=##)\[")
_COMMAND = re.compile(r"^(\s*):(?=:)")


def printable(text: str) -> str:
    """One line, with each character that could act spelled as a Python escape."""
    return _ACTIVE.sub(lambda found: _spelled(found[0]), text)


def at_line_start(text: str) -> str:
    """As `printable`, for text that opens a line, where `::` starts a workflow command."""
    return _COMMAND.sub(lambda found: found[1] + _spelled(":"), printable(text))


def _spelled(character: str) -> str:
    number = ord(character)
    return f"\\x{number:02x}" if number < 0x100 else f"\\u{number:04x}"
