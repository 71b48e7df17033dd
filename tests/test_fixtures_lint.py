"""Each fixture is flagged where it is labelled, its twin is not, and its fix is as checked in."""

import re
import shutil

import programs
import pytest

import shardlint
from shardlint.cli import main
from shardlint.engine import catalog

each_fixture = pytest.mark.parametrize("fixture", programs.fixtures(), ids=lambda f: f.name)
FIXED = [fixture for fixture in programs.fixtures() if fixture.fixed.exists()]
LABELS = re.compile(r"  # expect: SHL\d+|\A# fails with: .*\n")

# Right by the rule table, though the fixture is about another rule.
ALSO = {
    ("SHL101-sliced-in-constructor", "good"): {"SHL102"},
    ("SHL302-in-axes-too-long", "bad"): {"SHL301"},
}


def sources(folder):
    files = sorted(folder.rglob("*.py"))
    return {path.relative_to(folder): LABELS.sub("", path.read_text()) for path in files}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Makes a program the whole project, and the working folder."""

    def enter(program):
        shutil.copytree(program, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
        (tmp_path / "pyproject.toml").touch()
        monkeypatch.chdir(tmp_path)
        return tmp_path

    return enter


@each_fixture
def test_bad_program_is_flagged_on_a_labelled_line(fixture, project):
    root = project(fixture.bad)
    findings = shardlint.check(["."], select=["ALL", fixture.code])
    expected = {fixture.code} | ALSO.get((fixture.name, "bad"), set())
    assert {finding.code for finding in findings} == expected
    for finding in (f for f in findings if f.code == fixture.code):
        lines = [
            (root / place.filename).read_text().split("\n")[place.location.row - 1]
            for place in (finding, *finding.related)
        ]
        assert any(f"# expect: {fixture.code}" in line for line in lines), lines


@each_fixture
def test_good_program_is_silent(fixture, project):
    project(fixture.good)
    codes = {finding.code for finding in shardlint.check(["."], select=["ALL", fixture.code])}
    assert codes == ALSO.get((fixture.name, "good"), set())


@each_fixture
def test_fix_gives_the_fixed_program_and_settles(fixture, project):
    root = project(fixture.bad)
    for path, text in sources(root).items():
        (root / path).write_text(text)
    is_fixable = fixture in FIXED
    for _ in range(2):
        status = main(["--select", fixture.code, "--fix", "--unsafe-fixes", "--quiet", "."])
        assert sources(root) == sources(fixture.fixed if is_fixable else fixture.bad)
        assert status == (0 if is_fixable else 1)


@pytest.mark.slow
@pytest.mark.parametrize("fixture", FIXED, ids=lambda f: f.name)
def test_safe_fix_keeps_the_output_of_a_run_that_worked(fixture, project):
    root = project(fixture.bad)
    main(["--select", fixture.code, "--fix", "--quiet", "."])
    if sources(root) == sources(fixture.bad):
        pytest.skip("its fix is unsafe")
    before, after = programs.run(fixture.bad, 1), programs.run(root, 1)
    if before.returncode == 0:
        assert (after.returncode, after.stdout) == (0, before.stdout)
    else:
        assert after.stdout.startswith(before.stdout)


@pytest.mark.parametrize("rule", catalog.rules()[1:], ids=lambda rule: rule.code)
def test_rule_has_a_page_and_fixtures(rule):
    headings = re.findall(r"^## (.*)", rule.page, re.MULTILINE)
    usual = ["What it finds", "Why it matters", "Example", "Remedy"]
    assert headings == usual + ["Fix safety"] * rule.fixable
    assert sum(fixture.code == rule.code for fixture in programs.fixtures()) >= 2
    assert rule.fixable == any(fixture.code == rule.code for fixture in FIXED)
