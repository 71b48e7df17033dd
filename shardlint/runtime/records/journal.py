"""Each process's own part of the report, written as it happens so that a kill loses nothing."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardlint.runtime.records import ranks

_SUFFIX, _SLOT = ".jsonl", ".slot.jsonl"
_PAGE = 2048  # records in one file of a log, which keeps its last two


class Stamp(NamedTuple):
    """`worker` is the pytest-xdist worker that the process is, or descends from."""

    time: float
    host: str
    pid: int
    rank: int | None
    worker: str | None
    test: str | None

    @property
    def process(self) -> tuple[str, int]:
        return self.host, self.pid


@dataclass(frozen=True)
class Record:
    kind: str
    data: dict[str, Any]
    stamp: Stamp


class Journal:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._host = os.uname().nodename
        self._pid = 0
        self._stem = ""
        self._slots: dict[str, int] = {}
        self._logged = 0

    def append(self, kind: str, data: dict[str, Any]) -> None:
        # A worker may outlive the session and its folder.
        with suppress(OSError), open(f"{self._own_stem()}{_SUFFIX}", "ab", buffering=0) as file:
            file.write(self._line(kind, data))

    def log(self, kind: str, data: dict[str, Any]) -> None:
        """Keep only the latest records, for what happens many times in every step."""
        stem = self._own_stem()
        page, line = divmod(self._logged, _PAGE)
        self._logged += 1
        with suppress(OSError):
            if not line or "log" not in self._slots:
                self.release("log")
                flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
                self._slots["log"] = os.open(f"{stem}-{page:08}{_SUFFIX}", flags, 0o666)
            os.write(self._slots["log"], self._line(kind, data))
            if not line and page > 1:
                os.unlink(f"{stem}-{page - 2:08}{_SUFFIX}")

    def overwrite(self, slot: str, kind: str, data: dict[str, Any]) -> None:
        """Keep only the latest record in `slot`, for a state that changes at every step."""
        stem = self._own_stem()
        with suppress(OSError):
            if slot not in self._slots:
                path = f"{stem}-{slot}{_SLOT}"
                self._slots[slot] = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
            # The NUL ends the file for `read`, whatever a longer record left behind it.
            os.pwrite(self._slots[slot], self._line(kind, data) + b"\0", 0)

    def release(self, slot: str) -> None:
        self._own_stem()
        if slot in self._slots:
            os.close(self._slots.pop(slot))

    def close(self) -> None:
        self._own_stem()
        while self._slots:
            os.close(self._slots.popitem()[1])

    def _own_stem(self) -> str:
        if self._pid != os.getpid():
            self._pid, self._slots, self._logged = os.getpid(), {}, 0
            name = f"{self._host}-{self._pid}-{os.urandom(4).hex()}"
            self._stem = os.path.join(self._folder, name)
        return self._stem

    def _line(self, kind: str, data: dict[str, Any]) -> bytes:
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0] or None
        worker = os.environ.get("PYTEST_XDIST_WORKER")
        stamp = Stamp(time.time(), self._host, self._pid, ranks.rank(), worker, test)
        return json.dumps([kind, data, stamp], default=str).encode() + b"\n"


class Reader:
    """Follows a folder of parts while they are written, reading each line once."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._files: dict[str, tuple[int, list[Record]]] = {}

    def records(self) -> list[Record]:
        """The records of all processes, oldest first."""
        names = [name for name in os.listdir(self._folder) if name.endswith(_SUFFIX)]
        # States first: a rank that is seen to have left is then seen with all of its calls.
        self._update(name for name in names if name.endswith(_SLOT))
        names = sorted(name for name in os.listdir(self._folder) if name.endswith(_SUFFIX))
        self._update(name for name in names if not name.endswith(_SLOT))
        records = [record for name in names for record in self._files.get(name, (0, []))[1]]
        return sorted(records, key=lambda record: record.stamp.time)

    def _update(self, names: Iterable[str]) -> None:
        for name in names:
            offset, known = self._files.get(name, (0, []))
            with suppress(FileNotFoundError), open(os.path.join(self._folder, name), "rb") as file:
                file.seek(offset)
                lines, newline, _ = file.read().partition(b"\0")[0].rpartition(b"\n")
                fresh = list(_records(lines))
                if name.endswith(_SLOT):  # one that is caught half written keeps its last state
                    self._files[name] = 0, fresh or known
                else:
                    self._files[name] = offset + len(lines + newline), known + fresh


def read(folder: str) -> list[Record]:
    return Reader(folder).records()


def clear(folder: str) -> None:
    for name in os.listdir(folder):
        if name.endswith(_SUFFIX):
            os.unlink(os.path.join(folder, name))


def _records(lines: bytes) -> Iterator[Record]:
    for line in lines.splitlines():
        with suppress(ValueError, TypeError):  # cut short by a kill
            kind, data, stamp = json.loads(line)
            yield Record(kind, data, Stamp(*stamp))
