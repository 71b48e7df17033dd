"""Finds the commands that start a project's programs, in its files and in its settings."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from posixpath import basename, dirname
from typing import NamedTuple

from shardlint.jobs.launches import launchers, limits
from shardlint.jobs.launches.files import Files
from shardlint.jobs.launches.launch import Start
from shardlint.jobs.launches.passages import Passage
from shardlint.jobs.launches.scope import ROOT, Scope
from shardlint.jobs.launches.slurm import Allocation
from shardlint.jobs.launches.words import Piece
from shardlint.project.documents import SCRIPTS
from shardlint.project.index import Index
from shardlint.settings.options import GivenCommand

MARKDOWN = (".md", ".markdown")
_MAKEFILES = ("makefile", ".mk")
_NAME = re.compile(rf"(?<![\w-])[\w-]+(?:{'|'.join(map(re.escape, ('.py', *SCRIPTS)))})\b")
_MODULE = re.compile(r"\s(?:-u?m|--module)\s[^\n]*")
_SETS = re.compile(r"^[ \t$]*(?:export |cd |git clone |[A-Z_0-9]+=)", re.MULTILINE)


class Reading(NamedTuple):
    """`gaps` pairs a file with why some of its launches may be missing."""

    starts: list[Start]
    gaps: list[tuple[str, str]]


def in_files(index: Index) -> Reading:
    files, found = Files(index), Reading([], [])
    scripts = index.documents("", *SCRIPTS)
    names = {basename(path) for path in (*index.outlines, *scripts)}

    def can_launch(text: str) -> bool:
        """It saves importing the parsers, and parsing most of the docs."""
        after_m = (word for rest in _MODULE.findall(text) for word in rest.split())
        return (
            not names.isdisjoint(_NAME.findall(text))
            or any(map(files.may_be_module, after_m))
            or any(f"{command} " in text for command in files.commands)
        )

    for path in index.documents("", *SCRIPTS, *_MAKEFILES, *MARKDOWN):
        if (text := index.document(path)) is None:
            found.gaps.append((path, f"it is not read, since {index.document_problem(path)}"))
        elif can_launch(text):
            _read(path, _scripts(path, text, can_launch), files, found)
    return found


def in_command(index: Index, command: GivenCommand) -> Reading:
    found = Reading([], [])
    scope = Scope(command.path, folder=command.folder)
    passage = _written(index, command)
    if command.root:
        passage = passage.replaced(re.compile(rf"(?<![\w./-]){re.escape(command.root)}(?=/)"), ROOT)
    _read(command.path, iter([(passage, scope)]), Files(index), found)
    return found


def _written(index: Index, command: GivenCommand) -> Passage:
    """A command that TOML spells with escapes is placed at its key."""
    whole = Passage.of(command.path, index.document(command.path) or "")
    if (start := whole.text.find(command.text)) >= 0:
        return Passage(whole.between(start, start + len(command.text)))
    key = max(whole.text.find("launches"), 0)
    return Passage([Piece(command.text, whole.span(key, key + len("launches")))])


def _scripts(
    path: str, text: str, can_launch: Callable[[str], bool]
) -> Iterator[tuple[Passage, Scope]]:
    if path.lower().endswith(MARKDOWN):
        from shardlint.jobs.launches import markdown

        # The blocks of a page are typed one after the other, or are alternatives. So a variable
        # keeps its value, and no block's machines are taken for the next one's.
        scope = Scope(path)
        for passage in markdown.passages(
            path, text, lambda code: can_launch(code) or _SETS.search(code)
        ):
            scope.exported, scope.allocation = frozenset(), Allocation()
            yield passage, scope
    elif path.lower().endswith(_MAKEFILES):
        from shardlint.jobs.launches.make import Makefile

        makefile, scope = Makefile(path, text), Scope(path, folder=dirname(path))
        for name, value in makefile.environment().items():
            scope.export(name, value)
        yield from ((line, scope.copy()) for line in makefile.recipes() if can_launch(line.text))
    else:
        yield Passage.of(path, text), Scope(path)


def _read(
    path: str, scripts: Iterator[tuple[Passage, Scope]], files: Files, found: Reading
) -> None:
    from shardlint.jobs.launches.shell import Shell

    last = len(found.starts) + limits.LAUNCHES_IN_FILE

    def started(command: launchers.Command) -> None:
        if start := launchers.start_of(command, files):
            if len(found.starts) == last:
                raise limits.TooLong
            found.starts.append(start)

    shell = Shell(files, started)
    try:
        for passage, scope in scripts:
            shell.read(passage, scope)
    except (limits.TooLong, RecursionError):
        most = f"{limits.STATEMENTS:,} statements and {limits.LAUNCHES_IN_FILE} launches"
        found.gaps.append((path, f"only its first part is read, which is at most {most}"))
    except Exception as error:  # an odd page must not cost the findings in the code
        found.gaps.append((path, f"only its first part is read, for an internal error: {error!r}"))
