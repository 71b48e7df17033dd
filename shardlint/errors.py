"""The errors that users are meant to see."""

from __future__ import annotations

from collections.abc import Iterable

OUT_OF_MEMORY = "there is not enough memory to read this file; allow more, or exclude it"


class UsageError(ValueError):
    """A bad path, rule code, setting or baseline. The message is one line."""


class UnreadableError(Exception):
    """A file that holds no Python text; it becomes an SHL001 finding."""

    def __init__(self, message: str, row: int = 1) -> None:
        super().__init__(message)
        self.row = row


def nearest(word: str, choices: Iterable[str]) -> str:
    """The choice that a mistyped word most resembles."""
    from difflib import SequenceMatcher

    return max(choices, key=lambda c: SequenceMatcher(None, word.lower(), c.lower()).ratio())


def reason(error: OSError) -> str:
    """The system's words for a failure, without its number and path."""
    words = error.strerror or str(error)
    return words[:1].lower() + words[1:]


def internal(error: BaseException) -> str:
    """One line that stands in for a traceback."""
    if isinstance(error, MemoryError):
        return "out of memory; allow more, or use fewer --jobs"
    return " ".join(f"internal error: {type(error).__name__}: {error}".split())
