"""The files of a project that are not Python: configs, scripts and READMEs.

They are listed with the code, and opened only when something asks for one.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from posixpath import normpath
from typing import NamedTuple

from shardlint.errors import UnreadableError, reason
from shardlint.findings import Location
from shardlint.project.roots import is_within
from shardlint.project.source import Source
from shardlint.project.text import byte_order_mark, with_newlines

MAX_DOCUMENT_BYTES = 1_000_000  # a larger file is data
MAX_DOCUMENTS_IN_FOLDER = 2_000  # and so is a folder with more

ABSENT, OUTSIDE = "there is no such file", "it is outside the project"

SCRIPTS = (".sh", ".bash", ".zsh", ".slurm", ".sbatch", ".slrm", ".job", ".pbs", ".lsf")
_ENDINGS = (
    *(".yaml", ".yml", ".json", ".toml", ".gin"),
    *(*SCRIPTS, ".mk", "makefile", ".md", ".markdown"),
    "requirements.txt",
)


class Span(NamedTuple):
    """Some text of a file that is not Python."""

    path: str
    start: Location
    end: Location


def is_document(name: str) -> bool:
    return name.lower().endswith(_ENDINGS)


def decode(data: bytes) -> Source:
    """Bytes that are not text become lone surrogates, so that a fix can put them back."""
    mark, encoding = byte_order_mark(data)
    text = data[len(mark) :].decode(encoding, error_handler(encoding))
    return Source(data, with_newlines(text), encoding, mark, is_code=False)


def error_handler(encoding: str) -> str:
    return "surrogateescape" if encoding == "utf-8" else "replace"


class Documents:
    """Files go by their POSIX path from `root`. Those of `texts` stand in for the disk.

    `names` are the ones of a known kind that nothing excludes. Any other file of the project can
    still be read by its path.
    """

    def __init__(
        self, texts: Mapping[str, str] | None = None, root: str = "", names: Iterable[str] = ()
    ) -> None:
        self._texts = dict(texts or {})
        self._root = root
        self._read: dict[str, Source] = {}
        self.names = tuple(sorted({*names, *self._texts}))

    def edited(self, texts: Mapping[str, str]) -> Documents:
        other = Documents({**self._texts, **texts}, self._root, self.names)
        other._read = self._read
        return other

    def text(self, name: str) -> str | None:
        if name in self._texts:
            return self._texts[name]
        with suppress(UnreadableError):
            return self.source(name).text
        return None

    def source(self, name: str) -> Source:
        """Raises UnreadableError, with the cause."""
        if name in self._texts:
            return decode(self._texts[name].encode(errors="surrogateescape"))
        if name not in self._read:
            self._read[name] = decode(self._bytes(name))
        return self._read[name]

    def _bytes(self, name: str) -> bytes:
        if os.path.isabs(name) or normpath(name).partition("/")[0] == "..":
            raise UnreadableError(OUTSIDE)
        path = os.path.join(self._root, name)
        if not self._root or not os.path.isfile(path):
            raise UnreadableError(ABSENT)
        if not is_within(os.path.realpath(path), os.path.realpath(self._root)):
            raise UnreadableError("it links out of the project")
        try:
            if os.path.getsize(path) > MAX_DOCUMENT_BYTES:
                raise UnreadableError(f"it is larger than {MAX_DOCUMENT_BYTES // 1_000_000} MB")
            with open(path, "rb") as file:
                return file.read()
        except OSError as error:
            raise UnreadableError(f"it cannot be read ({reason(error)})") from None
