"""The runner: lints, runs the program as a child under watch, and reports however that ends."""

from __future__ import annotations

import argparse
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from types import FrameType
from typing import NoReturn

from shardlint.cli.output.escape import printable
from shardlint.errors import UsageError, reason
from shardlint.runtime.host.session import Outcome, Session, conclude, writable

_USAGE = """\
%(prog)s [--devices N] [--report FILE] [--parts DIR] (script.py | -m module) [args]
       %(prog)s --merge DIR [--report FILE]
       %(prog)s --preflight ...  (see --preflight --help)"""
_SWITCHES = ("--cpu", "--allow-network")
_SET_PARENT_DEATH_SIGNAL = 1
_FORWARDED = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def wants_preflight(argv: Sequence[str]) -> bool:
    """Whether `--preflight` stands among the options, and not among the program's arguments."""
    for before, word in zip(["", *argv], argv, strict=False):
        is_value = before.startswith("--") and "=" not in before and before not in _SWITCHES
        if word in ("--preflight", "--") or not (word.startswith("-") or is_value):
            return word == "--preflight"
    return False


def main(argv: Sequence[str] | None = None) -> int:
    try:
        args = _parser().parse_args(argv)
        return _merge(args) if args.merge else _run(args)
    except UsageError as error:
        print(f"shardlint: error: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="python -m shardlint.runtime",
        usage=_USAGE,
        description="Run a program, and say which of shardlint's findings really happened.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--devices", type=int, metavar="N", help="simulate N devices if there are fewer real ones")
    add("--report", metavar="FILE", help="write the verdicts there as JSON")
    add("--parts", metavar="DIR", help="a new folder that all the machines of a job share")
    add("--merge", metavar="DIR", help="run nothing, and report on the parts in that folder")
    add("-m", dest="module", action="store_true", help="run a module, as python -m does")
    add("program", nargs=argparse.REMAINDER, help="the script or module, and its arguments")
    return parser


def _merge(args: argparse.Namespace) -> int:
    if args.program or args.devices or args.parts:
        raise UsageError("--merge runs nothing, and takes only --report")
    outcome = conclude(args.merge, args.report and writable(args.report))
    _show(outcome)
    return int(outcome.failed)


def _run(args: argparse.Namespace) -> int:
    program = args.program[args.program[:1] == ["--"] :]
    if not program:
        raise UsageError("name a script to run, or a module with -m")
    start = os.getcwd() if args.module else program[0]
    try:
        os.stat(start)
    except OSError as error:
        raise UsageError(f"{start}: {reason(error)}") from None
    session = Session(start, devices=args.devices, report=args.report, parts=args.parts)
    with closing(session):
        flags: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        if sys.flags.ignore_environment or sys.flags.no_site:
            raise UsageError("a program cannot be watched under python -I, -E or -S")
        if getattr(sys.stdout, "write_through", False):
            flags.append("-u")
        command = [sys.executable, *flags, *(["-m"] if args.module else []), *program]
        status = _wait(command, {**os.environ, **session.variables()})
        _show(session.finish(_how_it_ended(status)))
    if status < 0:  # die as the program did, so that a shell or a launcher sees the same
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status


def _how_it_ended(status: int) -> str | None:
    if status < 0:
        return f"the program was killed ({signal.strsignal(-status)})"
    return f"the program exited with status {status}" if status else None


def _wait(command: list[str], environment: dict[str, str]) -> int:
    tie = _tie_to_parent if sys.platform == "linux" else None
    child = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=tie)

    def forward(number: int, _: FrameType | None) -> None:
        # A terminal sends its interrupt to the child as well, and a second would cut its clean-up.
        if number != signal.SIGINT or not _in_foreground():
            child.send_signal(number)

    # These stay while the report is made: a launcher stops every rank when one fails.
    for number in _FORWARDED:
        signal.signal(number, forward)
    return child.wait()


def _tie_to_parent() -> None:
    """A SIGKILL cannot be forwarded, and must not leave the program holding its devices."""
    with suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, int(signal.SIGKILL))


def _in_foreground() -> bool:
    return any(os.isatty(fd) and _owns(fd) for fd in range(3))


def _owns(terminal: int) -> bool:
    try:
        return os.tcgetpgrp(terminal) == os.getpgrp()
    except OSError:
        return False


def _show(outcome: Outcome) -> None:
    if outcome.lines:
        print("\n".join(outcome.lines), file=sys.stderr, flush=True)
