"""Runs one rehearsal from its start to its verdict."""

from __future__ import annotations

import json
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace

from shardlint.runtime.host import hardware
from shardlint.runtime.host.session import Outcome, Session
from shardlint.runtime.preflight.display import Display
from shardlint.runtime.preflight.judging import Judge
from shardlint.runtime.preflight.processes import Processes, uninterrupted
from shardlint.runtime.preflight.program import Program
from shardlint.runtime.records import rehearsal as kinds
from shardlint.runtime.records.journal import Journal, Reader, Record
from shardlint.runtime.records.rehearsal import BEAT, Rehearsal, Stop, Style, permit

_LEADER, _VERDICT = "leader", "verdict"
_RESTARTS = 3
_UNWATCHED = (
    "`{}` was started without the preflight's PYTHONPATH, so it was not guarded, and was stopped. "
    "Add to that variable, as in PYTHONPATH=src:$PYTHONPATH, or pass the launch command itself"
)
_REFUSED = (
    "the preflight refuses the writes that it cannot redirect, as of native code or a shell's `>`; "
    "turn that output off, or send it to $TMPDIR"
)
_WHY_RESTARTED: dict[Style, str] = {
    "ranks": "as one process for each device",
    "hosts": "as one JAX process for each host",
    "once": "as one process, since the program does not join the ranks of a launcher",
}


@dataclass(frozen=True)
class Request:
    devices: int
    hosts: int
    steps: int
    timeout: float
    network: bool
    cpu: bool


def rehearse(session: Session, program: Program, request: Request, display: Display) -> int:
    """The exit status. The program is started again if it turns out to want another launcher."""
    with ExitStack() as cleanup:
        for _ in range(_RESTARTS + 1):
            run = _Run(session, _rehearsal(session, program, request, cleanup), request, display)
            ending = run.run(program)
            if not isinstance(ending, Record):
                return run.conclude(ending)
            program = _restarted(program, ending)
            display.note(f"starting again, {_WHY_RESTARTED[program.style]}")
            session.forget()
        return run.conclude(Stop(cause="the program fits no way of starting it"))


def _rehearsal(
    session: Session, program: Program, request: Request, cleanup: ExitStack
) -> Rehearsal:
    scratch = os.path.realpath(tempfile.mkdtemp(prefix="shl-"))  # short: it will hold sockets
    cleanup.callback(uninterrupted()(shutil.rmtree), scratch, ignore_errors=True)
    joined = program.style == "joined"
    files = os.path.join(os.path.realpath(session.plan.parts) if joined else scratch, "files")
    os.makedirs(files, exist_ok=True)
    count = hardware.accelerators if program.style == "hosts" else hardware.gpus
    return Rehearsal(
        style=program.style,
        devices=request.devices,
        hosts=1 if program.style == "once" else request.hosts,
        steps=request.steps,
        simulated=request.cpu or (not joined and count() < request.devices),
        network=request.network,
        files=files,
        scratch=scratch,
        port=_free_port(),
        supervisor=os.getpid(),
    )


def _restarted(program: Program, asked: Record) -> Program:
    data = asked.data
    if "command" not in data:
        return replace(program, style=data["style"])
    return Program(data["command"], None, "ranks", "torchrun", data["variables"], data["folder"])


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class _Run:
    """Under the user's launcher each rank has a preflight, and the first decides for all."""

    def __init__(self, session: Session, rehearsal: Rehearsal, request: Request, display: Display):
        session.rehearse(rehearsal)
        self._session, self._rehearsal, self._request = session, rehearsal, request
        self._display, self._parts = display, session.plan.parts
        self._processes = Processes(session.plan, session.variables())
        self._journal, self._reader = Journal(self._parts), Reader(self._parts)
        self._exited: set[int] = set()
        self._leads = rehearsal.style != "joined" or claim(os.path.join(self._parts, _LEADER))
        count = {"hosts": rehearsal.hosts, "once": 1}.get(rehearsal.style, rehearsal.devices)
        self._judge = Judge(rehearsal, count, request.timeout)

    def run(self, program: Program) -> Stop | Record:
        """How it ended, or the record that asks for another start."""
        try:
            self._processes.start(program)
            while not (ending := self._look()):
                time.sleep(BEAT)
            if self._leads and self._rehearsal.style == "joined":
                self._publish(ending)
            return ending
        finally:
            with uninterrupted():
                self._processes.stop()
                self._processes.clean(self._reader.records())
            self._relay()
            self._processes.close()

    def _look(self) -> Stop | Record | None:
        self._relay()
        if self._rehearsal.style == "once" and (command := self._processes.unwatched()):
            return Stop(cause=_UNWATCHED.format(command))
        if not self._leads:
            return Stop() if os.path.exists(os.path.join(self._parts, _VERDICT)) else None
        records = self._reader.records()
        if restart := next((record for record in records if record.kind == kinds.RESTART), None):
            return restart
        ending = self._judge.ending(records, time.monotonic())
        if self._judge.permitted > self._rehearsal.steps:
            claim(permit(self._parts, self._judge.permitted))
        self._display.progress(self._judge.describe())
        return ending

    def _relay(self) -> None:
        for started in self._processes.started:
            status, pid = started.process.poll(), started.process.pid
            for line in started.lines():
                self._display.output(
                    started.rank if len(self._processes.started) > 1 else None, line
                )
            if status is not None and pid not in self._exited:
                self._exited.add(pid)
                data = {"pid": pid, "rank": started.rank, "last_line": started.last_line}
                self._journal.append(kinds.EXIT, {**data, "status": status})

    def _publish(self, ending: Stop | Record) -> None:
        """Before any rank is stopped, since its peers on other machines would raise."""
        assert isinstance(ending, Stop)
        outcome = self._outcome(ending)
        path = os.path.join(self._parts, _VERDICT)
        self._display.summary(outcome.lines)
        with open(f"{path}.new", "w", encoding="utf-8") as file:
            json.dump(outcome.status, file)
        os.replace(f"{path}.new", path)

    def conclude(self, ending: Stop) -> int:
        if self._rehearsal.style == "joined":
            with open(os.path.join(self._parts, _VERDICT), encoding="utf-8") as file:
                status = int(json.load(file))
            if self._leads:
                shutil.rmtree(self._rehearsal.files, ignore_errors=True)
            return status
        outcome = self._outcome(ending)
        self._display.summary(outcome.lines)
        return outcome.status

    def _outcome(self, ending: Stop) -> Outcome:
        steps = min((worker.steps for worker in self._judge.trainers), default=0)
        notes = self._notes(self._reader.records(), steps, complete=ending.complete)
        if "permission denied" in (ending.cause or "").lower():
            notes.append(_REFUSED)
        stop = replace(ending, steps=steps, notes=notes)
        self._journal.append(kinds.STOP, asdict(stop))
        return self._session.finish()

    def _notes(self, records: Sequence[Record], steps: int, *, complete: bool) -> list[str]:
        rehearsal, request, notes = self._rehearsal, self._request, []
        if complete and 0 < steps < rehearsal.steps:
            notes.append(f"the program ended by itself after {steps} of {rehearsal.steps} steps")
        if rehearsal.style == "once" and request.hosts > 1:
            notes.append(
                "the program was started once, so it ran on one host whatever --hosts says"
            )
        members = [worker for worker in self._judge.workers if worker.member]
        if rehearsal.style == "once" and steps and len(members) < 2 <= rehearsal.devices:
            notes.append("the program started no ranks, so none could be compared")
        if refused := sorted({r.data["address"] for r in records if r.kind == kinds.REFUSED}):
            notes.append(f"connections were refused to {', '.join(refused)}; see --allow-network")
        if not self._processes.confined:
            notes.append("this system has no Landlock, so other programs could write freely")
        return notes


def claim(path: str) -> bool:
    try:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL))
    except FileExistsError:
        return False
    return True
