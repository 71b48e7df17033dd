"""Runs a program before and after `--fix`, and holds the fix to what "safe" promises.

    trial = fix_and_run(tmp_path, source, "--select", "SHL201")
    assert trial.changed and trial.after[4].stdout == "3.0\\n"

Programs print their results, and must print the same each time. Tests of those that import jax or
torch are marked `slow`.
"""

import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import programs
from interface.workspace import Workspace
from programs import Result

Program = str | Mapping[str, str]
"""The text of main.py, or several files by name."""


@dataclass(frozen=True)
class Fixed:
    """`found` and `left` are the findings before and after, as the JSON output gives them."""

    original: dict[str, str]
    files: dict[str, str]
    found: list[dict]
    left: list[dict]

    @property
    def changed(self) -> bool:
        return self.files != self.original

    @property
    def text(self) -> str:
        return self.files["main.py"]


@dataclass(frozen=True)
class Trial(Fixed):
    """`before` and `after` are by device count."""

    before: dict[int, Result]
    after: dict[int, Result]


def fix(folder: Path, program: Program, *flags: str) -> Fixed:
    """Writes a program and fixes it, without running it."""
    given = {"main.py": program} if isinstance(program, str) else program
    original = {name: textwrap.dedent(text).lstrip("\n") for name, text in given.items()}
    space = Workspace(folder)
    space.write(original)
    args = ("--isolated", "--no-cache", *flags, str(folder))
    found = space.findings(*args)
    left = space.findings("--fix", *args)
    return Fixed(original, {name: space.read(name) for name in original}, found, left)


def fix_and_run(
    folder: Path,
    program: Program,
    *flags: str,
    devices: Iterable[int] = (1, 4),
    repaired: str | Mapping[int, str] | None = None,
) -> Trial:
    """Fails unless each run that worked prints the same, and each crash is still a crash.

    A crash may also become a run that prints `repaired` (which may be given by device count), or
    by default what the program printed on one device. With `--unsafe-fixes` nothing is asserted.
    A program that was left alone is not run again.
    """
    fixed = fix(folder / "after", program, *flags)
    Workspace(folder / "before").write(fixed.original)
    before = {count: programs.run(folder / "before", count) for count in devices}
    after = {n: programs.run(folder / "after", n) for n in before} if fixed.changed else before
    trial = Trial(**vars(fixed), before=before, after=after)
    if "--unsafe-fixes" not in flags:
        for count in before:
            right = repaired.get(count) if isinstance(repaired, Mapping) else repaired
            _assert_safe(trial, count, right)
    return trial


def _assert_safe(trial: Trial, count: int, right: str | None) -> None:
    before, after = trial.before[count], trial.after[count]
    context = "\n".join([f"on {count} devices", *trial.files.values(), after.stderr])
    if before.returncode == 0:
        assert after.returncode == 0, f"a run that worked now crashes {context}"
        assert after.stdout == before.stdout, f"a run that worked has another result {context}"
    elif after.returncode == 0:
        if right is None and 1 in trial.before and trial.before[1].returncode == 0:
            right = trial.before[1].stdout
        assert after.stdout == right, f"a crash became the result {after.stdout!r} {context}"
