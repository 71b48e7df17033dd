"""Fixes that overlap, repeat or go wrong, from a stand-in rule, since real ones should not."""

import os
import re

import pytest

from shardlint.engine import scheduling
from shardlint.findings import Edit, Finding, Fix, Location

from .samples import notebook


def span(text, match):
    return [Location(text.count("\n", 0, i) + 1, i - text.rfind("\n", 0, i)) for i in match.span()]


@pytest.fixture
def rewrite(work, monkeypatch):
    """Makes each match of a pattern a finding, fixed by a template and the edits in `also`."""

    def install(rules, also=()):
        def stand_in(sources, *args, **options):
            findings = []
            for name, text in sources.items():
                for pattern, template in rules.items():
                    for match in re.finditer(pattern, text):
                        at = span(text, match)
                        fix = Fix("safe", "", (Edit(name, *at, match.expand(template)), *also))
                        findings.append(Finding("SHL201", "", "error", "", name, *at, fix=fix))
            return scheduling.Outcome(findings)

        monkeypatch.setattr(scheduling, "search", stand_in)

    return install


def at_top(name, text):
    return Edit(name, Location(1, 1), Location(1, 1), text)


def test_overlapping_fixes_take_turns(work, rewrite):
    rewrite({r"outer\((.*)\)": r"OUTER(\1, 1)", "inner": "INNER"})
    work.write({"a.py": "outer(inner(0))\n"})
    assert "(2 fixed, 0 remaining)" in work.run("--fix").out
    assert work.read("a.py") == "OUTER(INNER(0), 1)\n"


def test_fix_that_uncovers_another_is_followed(work, rewrite):
    rewrite({"one": "two", "two": "three"})
    work.write({"a.py": "one\n"})
    assert work.run("--fix", "--no-cache").status == 0
    assert work.snapshot()["a.py"] == b"three\n"
    assert sorted(os.listdir()) == ["a.py", "pyproject.toml"]


def test_shared_edit_is_applied_once_with_the_files_line_ends(work, rewrite):
    rewrite({"old": "new"}, also=[at_top("a.py", "import new\n")])
    work.write({"a.py": "x = old\r\ny = old"})
    work.run("--fix")
    assert work.read("a.py") == "import new\r\nx = new\r\ny = new"


@pytest.mark.parametrize(
    ("data", "template", "cause"),
    [
        (b"x = bad\n", "(", "would not parse"),
        (b"x = bad\n", "bad", "changes nothing"),
        (b"# coding: ascii\nx = bad\n", "é", "cannot be written as ascii"),
    ],
)
def test_damaging_fix_is_refused_and_the_rest_applied(work, rewrite, data, template, cause):
    rewrite({"bad": template, "old": "new"})
    work.write({"a.py": data + b"y = old\n"})
    done = work.run("--fix")
    assert (done.status, work.snapshot()["a.py"]) == (1, data + b"y = new\n")
    assert cause in done.err


def test_fixes_that_are_sound_only_apart_are_not_both_applied(work, rewrite):
    rewrite({"    (a|b)\n(?=[^\n])": ""})
    work.write({"a.py": "if x:\n    a\n    # between\n    b\nend\n"})
    assert work.run("--fix").status == 1
    assert work.read("a.py") == "if x:\n    # between\n    b\nend\n"


def test_fix_that_never_settles_is_dropped(work, rewrite):
    rewrite({"grow": "grow_", "old": "new"})
    work.write({"a.py": "grow\n", "b.py": "old\n"})
    done = work.run("--fix")
    assert (done.status, work.read("a.py"), work.read("b.py")) == (1, "grow\n", "new\n")
    assert "a.py: not fixed: its fixes did not settle" in done.err


def test_fix_across_files_is_applied_whole_or_not_at_all(work, rewrite, as_owner):
    rewrite({"old": "new"}, also=[at_top("b.py", "new = 1\n")])
    work.write({"a.py": "old\n", "b.py": ""})
    before = work.snapshot()
    assert (work.run("--fix", "a.py").status, work.snapshot()) == (1, before)
    os.chmod("b.py", 0o444)
    assert (work.run("--fix").status, work.snapshot()) == (1, before)
    os.chmod("b.py", 0o644)
    assert work.run("--fix").status == 0
    assert (work.read("a.py"), work.read("b.py")) == ("new\n", "new = 1\n")


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [("a\n\nb", "several cells"), ("pass", "magic"), ("(?<=if x:\n).*", "magic")],
)
def test_fix_keeps_to_the_python_of_one_cell(work, rewrite, pattern, cause):
    rewrite({pattern: " c"})
    text = notebook("a", "b", "if x:\n    !ls -l")
    work.write({"a.ipynb": text})
    assert cause in work.run("--fix").err
    assert work.read("a.ipynb") == text
