"""The flake8 plugin. flake8 goes file by file, so the project is analysed before it starts."""

from __future__ import annotations

# Only what flake8 has imported already.
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress


@contextmanager
def _trusted_imports() -> Iterator[None]:
    """`python -m flake8` puts the linted folder first on the path, and none of it may be run.

    It goes back afterwards, since a project's own flake8 plugins may be imported from there.
    """
    linted = [entry for entry in sys.path[:1] if os.path.realpath(entry) == os.path.realpath(".")]
    del sys.path[: len(linted)]
    try:
        yield
    finally:
        sys.path[:0] = linted


with _trusted_imports():
    import atexit
    import gc
    import json
    import multiprocessing
    import tempfile
    from argparse import Namespace
    from dataclasses import dataclass, field
    from typing import ClassVar

    from shardlint.cli.output.escape import printable
    from shardlint.cli.output.places import place
    from shardlint.cli.output.streams import complain
    from shardlint.engine import pipeline
    from shardlint.engine.catalog import UNREADABLE
    from shardlint.engine.request import Request
    from shardlint.engine.user_places import in_python
    from shardlint.engine.workers import cores
    from shardlint.errors import UsageError, internal
    from shardlint.project.roots import absolute, upward
    from shardlint.project.survey import Overlay
    from shardlint.project.write import remove

# Workers that are spawned, not forked, find the result through this variable.
_SHARED_FILE = "SHARDLINT_FLAKE8_RESULT"

_Message = tuple[int, int, str]


@dataclass
class _Result:
    """The messages, by real path, for every file at or below one of `paths`."""

    paths: set[str] = field(default_factory=set)
    messages: dict[str, list[_Message]] = field(default_factory=dict)

    def covers(self, filename: str) -> bool:
        return not self.paths.isdisjoint(upward(absolute(filename)))

    def add(self, filename: str, row: int, column: int, text: str) -> None:
        message = (row, column - 1, printable(text))
        self.messages.setdefault(os.path.realpath(filename), []).append(message)


class Plugin:
    _result: ClassVar[_Result | None] = _Result()

    def __init__(self, tree: object, filename: str, lines: Sequence[str]) -> None:
        """Asking for `tree` is what makes flake8 call a plugin once for each file."""
        self._filename = filename
        self._lines = lines

    @classmethod
    @_trusted_imports()
    def parse_options(cls, options: Namespace) -> None:
        if not _is_selected(options):
            cls._result = None
        elif multiprocessing.parent_process() and (shared := _receive()):
            cls._result = shared
        else:
            cls._result = _analyse_paths(options)
            _share(cls._result)
            # flake8's forked workers would scan, and so copy, all that the analysis has imported.
            gc.collect()
            gc.freeze()

    def run(self) -> Iterator[tuple[int, int, str, type[Plugin]]]:
        for row, column, text in self._messages():
            yield row, column, text, type(self)

    @_trusted_imports()
    def _messages(self) -> list[_Message]:
        if (result := self._result) is None:
            return []
        # flake8's Python API names files late, and a failure of the whole analysis covers none.
        if not result.covers(self._filename):
            try:
                overlay = Overlay(self._filename, "".join(self._lines))
                result = _analyse(Request((), overlay, noqa=False))
            except Exception as error:
                why = str(error) if isinstance(error, UsageError) else internal(error)
                return [(1, 0, printable(f"{UNREADABLE.code} {why}"))]
        return result.messages.get(os.path.realpath(self._filename), [])


def _is_selected(options: Namespace) -> bool:
    if options.bug_report:
        return False
    selectors = [*(options.select or ["SHL"]), *(options.extend_select or [])]
    return any("SHL".startswith(selector[:3]) for selector in selectors)


def _analyse_paths(options: Namespace) -> _Result:
    names = options.filenames or ["."]
    jobs = cores() if options.jobs.is_auto else options.jobs.n_jobs
    # flake8 reports a missing file itself.
    paths = tuple(name for name in names if name != "-" and os.path.exists(name))
    try:
        overlay = _standard_input(options.stdin_display_name) if "-" in names else None
        return _analyse(Request(paths, overlay, noqa=False, jobs=jobs))
    except UsageError as error:
        complain("error", str(error))
        raise SystemExit(2) from None
    except Exception:
        return _Result()


def _standard_input(name: str | None) -> Overlay:
    from flake8.utils import stdin_get_value  # type: ignore[import-untyped]

    return Overlay(name or "stdin", stdin_get_value())


def _analyse(request: Request) -> _Result:
    report = pipeline.run(request)
    result = _Result(set(map(absolute, request.paths)))
    if request.overlay:
        result.paths.add(absolute(request.overlay.path))
    for finding in report.findings:
        # flake8 reads only Python, so the message has to say which other file is to be edited.
        moved = in_python(finding)
        where = "" if moved is finding else f" (set at {place(finding)})"
        text = f"{finding.code} {finding.message}{where}"
        result.add(moved.filename, moved.location.row, moved.location.column, text)
    for name, why in report.failures:
        result.add(name, 1, 1, f"{UNREADABLE.code} internal error: {why}")
    return result


def _share(result: _Result) -> None:
    # Without the file, a spawned worker analyses the project itself.
    os.environ.pop(_SHARED_FILE, None)
    with suppress(OSError):
        descriptor, path = tempfile.mkstemp(".json", "shardlint-")
        atexit.register(remove, path)
        with open(descriptor, "w", encoding="ascii") as file:
            json.dump([sorted(result.paths), result.messages], file)
        os.environ[_SHARED_FILE] = path


def _receive() -> _Result | None:
    with suppress(KeyError, OSError, ValueError), open(os.environ[_SHARED_FILE], "rb") as file:
        paths, messages = json.load(file)
        return _Result(set(paths), messages)
    return None
