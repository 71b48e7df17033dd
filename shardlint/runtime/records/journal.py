"""Each process's own part of the report, written as it happens so that a kill loses nothing."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardlint.runtime.records import ranks

_SUFFIX = ".jsonl"


class Stamp(NamedTuple):
    """`worker` is the pytest-xdist worker that the process is, or descends from."""

    time: float
    host: str
    pid: int
    rank: int | None
    worker: str | None
    test: str | None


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

    def append(self, kind: str, data: dict[str, Any]) -> None:
        # A worker may outlive the session and its folder.
        with suppress(OSError), open(f"{self._own_stem()}{_SUFFIX}", "ab", buffering=0) as file:
            file.write(self._line(kind, data))

    def overwrite(self, slot: str, kind: str, data: dict[str, Any]) -> None:
        """Keep only the latest record in `slot`, for a state that changes at every step."""
        stem = self._own_stem()
        with suppress(OSError):
            if slot not in self._slots:
                path = f"{stem}-{slot}{_SUFFIX}"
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
            self._pid, self._slots = os.getpid(), {}
            name = f"{self._host}-{self._pid}-{os.urandom(4).hex()}"
            self._stem = os.path.join(self._folder, name)
        return self._stem

    def _line(self, kind: str, data: dict[str, Any]) -> bytes:
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0] or None
        worker = os.environ.get("PYTEST_XDIST_WORKER")
        stamp = Stamp(time.time(), self._host, self._pid, ranks.rank(), worker, test)
        return json.dumps([kind, data, stamp], default=str).encode() + b"\n"


def read(folder: str) -> list[Record]:
    """The records of all processes, oldest first."""
    paths = (os.path.join(folder, name) for name in sorted(os.listdir(folder)))
    records = [record for path in paths if path.endswith(_SUFFIX) for record in _records(path)]
    return sorted(records, key=lambda record: record.stamp.time)


def _records(path: str) -> Iterator[Record]:
    with open(path, "rb") as file:
        lines = file.read().partition(b"\0")[0].splitlines()
    for line in lines:
        with suppress(ValueError, TypeError):  # cut short by a kill
            kind, data, stamp = json.loads(line)
            yield Record(kind, data, Stamp(*stamp))
