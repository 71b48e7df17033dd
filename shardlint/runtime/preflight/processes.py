"""Starts the processes of a rehearsal, and leaves none of them or their segments behind."""

from __future__ import annotations

import glob
import os
import shlex
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO

import psutil

from shardlint.errors import UsageError, reason
from shardlint.runtime.preflight import environment
from shardlint.runtime.preflight.landlock import Landlock, ephemeral_ports
from shardlint.runtime.preflight.program import PYTHON, Program
from shardlint.runtime.records.journal import Record
from shardlint.runtime.records.plan import VARIABLE, Plan
from shardlint.runtime.records.rehearsal import SEMAPHORE
from shardlint.runtime.rehearsing import commands
from shardlint.runtime.watchers import leaks

ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_UNPRIVILEGED_PORTS = range(1024, 65536)
_PATIENCE = 10  # seconds for a killed process to go; one inside a driver may take longer


@dataclass
class Started:
    """`rank` is None for a program that starts its own ranks."""

    rank: int | None
    process: subprocess.Popen[bytes]
    output: BinaryIO
    unfinished: bytes = b""
    last_line: str = ""

    def lines(self) -> Iterator[str]:
        """What it has printed since the last call, with each progress bar in its last state."""
        *lines, self.unfinished = (self.unfinished + self.output.read()).split(b"\n")
        if self.unfinished and self.process.returncode is not None:
            lines, self.unfinished = [*lines, self.unfinished], b""
        for line in lines:
            text = line.rstrip(b"\r").rpartition(b"\r")[2].decode(errors="replace")
            self.last_line = text.strip() or self.last_line
            yield text


class Processes:
    def __init__(self, plan: Plan, session: dict[str, str]) -> None:
        assert plan.rehearsal is not None
        self._rehearsal, self._parts, self._session = plan.rehearsal, plan.parts, session
        self.started: list[Started] = []
        self.confined = False
        self._pids: set[int] = set()

    def start(self, program: Program) -> None:
        rehearsal = self._rehearsal
        ports = _UNPRIVILEGED_PORTS if rehearsal.style == "joined" else ephemeral_ports()
        folders = (rehearsal.files, rehearsal.scratch, self._parts, "/dev", "/proc")
        landlock = Landlock(folders, None if rehearsal.network else ports)
        self.confined = landlock.available
        try:
            commands.lay_out(rehearsal, self._session)
            for variables in environment.of_processes(rehearsal, program, self._session):
                self._start(program, variables, landlock)
        finally:
            landlock.close()

    def _start(self, program: Program, variables: dict[str, str], landlock: Landlock) -> None:
        index = len(self.started)
        command = program.command_for(int(variables.get("LOCAL_RANK", 0)))
        log = os.path.join(self._rehearsal.scratch, f"output-{index}")
        with open(log, "ab") as output:
            try:
                process = subprocess.Popen(
                    command,
                    cwd=program.folder,
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,  # so Ctrl-C reaches only the preflight
                    preexec_fn=landlock.enter,
                )
            except OSError as error:
                raise UsageError(f"{command[0]}: {reason(error)}") from None
        rank = index if self._rehearsal.style in ("ranks", "hosts") else None
        self.started.append(Started(rank, process, open(log, "rb")))  # noqa: SIM115

    def unwatched(self) -> str | None:
        """The command of a Python that a shell script has started out of the guards' reach."""
        startup = self._session["PYTHONPATH"].split(os.pathsep)[0]
        with suppress(psutil.Error, OSError):
            left = [psutil.Process(started.process.pid) for started in self.started]
            for process in left:
                if not PYTHON.fullmatch(os.path.basename(process.exe()).lower()):
                    left += process.children()
                elif VARIABLE in (given := process.environ()):
                    if startup not in given.get("PYTHONPATH", ""):
                        return shlex.join(process.cmdline())
        return None

    def stop(self) -> None:
        """Freezes all first, so that none sees a peer go, or runs a handler that saves."""
        frozen: set[psutil.Process] = set()
        while fresh := self._alive() - frozen:
            frozen |= fresh
            _send(fresh, signal.SIGSTOP)
        _send(frozen, signal.SIGKILL)
        self._pids |= {process.pid for process in frozen}
        for started in self.started:
            self._pids.add(started.process.pid)
            started.process.wait()
        for process in frozen:
            with suppress(psutil.Error):
                if process.status() != psutil.STATUS_ZOMBIE:
                    process.wait(_PATIENCE)

    def _alive(self) -> set[psutil.Process]:
        """A worker may have left its session, or its environment, but hardly both."""
        sessions = {started.process.pid for started in self.started}
        found = set()
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if (
                    os.getsid(process.pid) in sessions
                    or process.environ().get(VARIABLE) == self._session[VARIABLE]
                ):
                    found |= {process, *process.children(recursive=True)}
        return found

    def clean(self, records: Sequence[Record]) -> None:
        """Unlink the segments and semaphores that the rehearsal made, and none that it attached."""
        import _multiprocessing
        import _posixshmem

        segments = set()
        for record in (record for record in records if record.stamp.host == os.uname().nodename):
            if record.kind == leaks.CREATED:
                segments.add(record.data["name"])
            elif record.kind == leaks.UNLINKED:
                segments.discard(record.data["name"])
            elif record.kind == SEMAPHORE:
                with suppress(OSError):
                    _multiprocessing.sem_unlink(record.data["name"])
        of_torch = (path for pid in self._pids for path in glob.glob(f"/dev/shm/torch_{pid}_*"))
        for name in (*segments, *map(os.path.basename, of_torch)):
            with suppress(OSError):
                _posixshmem.shm_unlink(f"/{name}")

    def close(self) -> None:
        for started in self.started:
            started.output.close()


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A Ctrl-C waits for the end of the block, or it would leave frozen ranks behind."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _send(processes: set[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)
