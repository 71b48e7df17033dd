"""A finding depends on what a program does, not on how it is spelled or laid out."""

import ast
from functools import cache
from random import Random

import pytest

from . import rewrites
from .projects import FIXTURES, codes, findings, project, read
from .tables import BUGS, NEAR_MISSES

pytestmark = pytest.mark.slow

# After these, each finding is in the same statement. The others carry statements elsewhere.
IN_PLACE = ("commented", "logged", "spaced", "wrapped", "relabelled")
REWRITES = (*IN_PLACE, "renamed", "aliased", "moved", "extracted")
PROGRAMS = [
    f"{folder.name}/{kind}" for folder in sorted(FIXTURES.glob("SHL*")) for kind in ("bad", "good")
]
CASES = BUGS | NEAR_MISSES


def _places(sources):
    """Each finding's code and file, and how many statements that do something come before it."""
    found = []
    for finding in findings(sources):
        nodes = ast.walk(ast.parse(sources[finding.filename]))
        rows = [n.lineno for n in nodes if isinstance(n, ast.stmt) and not rewrites.is_remark(n)]
        before = sum(row <= finding.location.row for row in rows)
        found.append((finding.code, finding.filename, before))
    return sorted(found)


@cache
def _as_written(program):
    return _places(read(FIXTURES / program))


def _shown(sources):
    return "\n".join(f"# {path}\n{text}" for path, text in sources.items())


@pytest.mark.parametrize("rewrite", REWRITES)
@pytest.mark.parametrize("program", PROGRAMS)
def test_findings_survive(program, rewrite):
    rewritten = getattr(rewrites, rewrite)(read(FIXTURES / program), Random(program))
    if rewrite in IN_PLACE:
        assert _places(rewritten) == _as_written(program), _shown(rewritten)
    else:
        assert codes(rewritten) == [code for code, *_ in _as_written(program)], _shown(rewritten)


@pytest.mark.parametrize("name", CASES)
def test_no_case_moves_under_all_that_leaves_statements_in_place(name):
    rewritten = sources = project(CASES[name])
    for rewrite in ("relabelled", "logged", "commented"):
        rewritten = getattr(rewrites, rewrite)(rewritten, Random(name))
    assert _places(rewritten) == _places(sources), _shown(rewritten)


@pytest.mark.parametrize("name", CASES)
def test_line_breaks_change_no_case(name):
    sources = project(CASES[name])
    assert codes(rewrites.wrapped(sources, Random(name))) == codes(sources)
