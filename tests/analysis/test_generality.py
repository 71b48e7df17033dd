"""A finding depends on what a program does, not on how it is spelled or laid out."""

from functools import cache
from random import Random

import pytest

from . import rewrites
from .projects import FIXTURES, codes, read

REWRITES = ("renamed", "aliased", "moved")
CASES = [
    (program, rewrite)
    for folder in sorted(FIXTURES.glob("SHL*"))
    for program in (f"{folder.name}/bad", f"{folder.name}/good")
    for rewrite in REWRITES
]


@cache
def _as_written(program):
    return codes(read(FIXTURES / program))


@pytest.mark.parametrize(("program", "rewrite"), CASES)
def test_findings_survive(program, rewrite):
    rewritten = getattr(rewrites, rewrite)(read(FIXTURES / program), Random(program))
    shown = "\n".join(f"# {path}\n{text}" for path, text in rewritten.items())
    assert codes(rewritten) == _as_written(program), shown
