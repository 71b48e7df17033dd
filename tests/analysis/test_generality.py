"""A finding depends on what a program does, not on how it is spelled or laid out."""

from functools import cache
from random import Random

import pytest

from . import rewrites
from .projects import FIXTURES, codes, project, read
from .tables import BUGS, NEAR_MISSES

pytestmark = pytest.mark.slow

REWRITES = ("renamed", "aliased", "moved", "wrapped")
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


@pytest.mark.parametrize("name", BUGS | NEAR_MISSES)
def test_line_breaks_change_no_case(name):
    sources = project((BUGS | NEAR_MISSES)[name])
    assert codes(rewrites.wrapped(sources, Random(name))) == codes(sources)
