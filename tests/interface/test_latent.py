"""Latent findings, the job of a finding, and runs that gave up."""

import json

import pytest

import shardlint
from shardlint.analysis import limits
from shardlint.analysis.refs import Step
from shardlint.cli.arguments import FORMATS
from shardlint.engine import catalog, gate
from shardlint.fixes import edits
from shardlint.rule import Report, Rule

from .samples import notebook

PROGRAM = """\
import vendor


def spare():
    vendor.risky()


def main():
    vendor.careful()


if __name__ == "__main__":
    main()
"""
BOTH = PROGRAM.replace("careful", "risky")
LONG = "import vendor\n" + "vendor.log(1)\n" * 100 + "vendor.risky()\n"


class Risky(Rule):
    """A call of `vendor.risky`."""

    code, name, origins, fixable = "SHL999", "risky", ("vendor.risky",), True

    def check(self, origin):
        fix = edits.fix("be careful", edits.replace(origin, "vendor.careful()"), safe=True)
        yield Report(origin, "it is risky", [Step(origin, "it fails")], fix)


@pytest.fixture(autouse=True)
def _only_rule(work, monkeypatch):
    monkeypatch.setattr(catalog, "load", lambda: {Risky.code: Risky()})
    work.write({"train.py": PROGRAM})


def test_latent_finding_is_counted_and_changes_no_status(work):
    done = work.run()
    assert done.status == 0
    assert done.verdict == "All checks passed!\n1 latent finding (listed by --latent).\n"
    assert work.findings() == []
    assert work.run("--quiet").out == ""


@pytest.mark.parametrize("form", FORMATS)
def test_each_format_lists_it_with_its_reason(work, form):
    assert gate.DEAD not in work.run("--output-format", form).out
    done = work.run("--latent", "--output-format", form)
    assert (done.status, done.err) == (0, "")
    assert gate.DEAD in done.out


def test_it_follows_the_others_and_is_marked(work):
    work.write({"train.py": BOTH})
    done = work.run("--latent", "--output-format", "concise")
    assert done.status == 1
    assert done.verdict.splitlines() == [
        "train.py:9:5: SHL999 [*] it is risky",
        f"train.py:5:5: SHL999 latent: it is risky [{gate.DEAD}]",
        "Found 1 problem.",
        "[*] 1 fixable with --fix.",
        "1 latent finding.",
    ]
    annotations = work.run("--latent", "--output-format", "github").out.splitlines()
    assert [line.split()[0] for line in annotations] == ["::error", "::notice"]
    [run] = json.loads(work.run("--latent", "--output-format", "sarif").out)["runs"]
    assert [(result["level"], result["properties"]) for result in run["results"]] == [
        ("error", {"job": "train.py"}),
        ("note", {"job": "train.py::spare", "latent": gate.DEAD}),
    ]


def test_finding_names_its_job(work):
    work.write({"train.py": BOTH})
    shown, latent = work.findings("--latent")
    assert (shown["job"], "latent" in shown) == ("train.py", False)
    assert (latent["job"], latent["latent"], latent["fix"]) == ("train.py::spare", gate.DEAD, None)
    assert "    job: train.py\n" in work.run().out
    work.write({"train.py": "x = (\n"})
    assert [finding["job"] for finding in work.findings()] == [None]


def test_statistics_count_it_apart(work):
    assert work.run("--statistics", "-q").out == ""
    assert work.run("--statistics", "-q", "--latent").out == "0  SHL999  [ ] risky (1 latent)\n"
    [row] = work.findings("--statistics", "--latent")
    assert (row["count"], row["fixable"], row["latent"]) == (0, 0, 1)


def test_it_is_never_fixed(work):
    work.write({"train.py": BOTH})
    assert work.run("--latent", "--fix", "--unsafe-fixes").status == 0
    assert work.read("train.py") == PROGRAM
    assert work.run("--latent", "--diff", "--unsafe-fixes").out == ""


def test_it_enters_no_baseline_and_uses_up_no_entry(work):
    work.write({"train.py": BOTH})
    work.run("--latent", "--write-baseline", "known.json")
    assert [entry["scope"] for entry in json.loads(work.read("known.json"))["findings"]] == ["main"]
    assert [f["latent"] for f in work.findings("--latent", "--baseline", "known.json")] == [
        gate.DEAD
    ]


def test_it_honours_comments_selection_and_paths(work):
    work.write({"other.py": "x = 1\n"})
    assert work.found("--latent") == ["train.py SHL999"]
    for options in (["--ignore", "SHL999"], ["other.py"]):
        assert work.run("--latent", *options).verdict == "All checks passed!\n"
    work.write({"train.py": PROGRAM.replace("risky()", "risky()  # shardlint: ignore[risky]")})
    assert work.run("--latent").verdict == "All checks passed!\n"


def test_check_lists_it_on_request():
    assert shardlint.check() == []
    [finding] = shardlint.check(latent=True)
    assert (finding.latent, finding.job, finding.fix) == (gate.DEAD, "train.py::spare", None)


def test_run_that_gave_up_is_never_a_bare_pass(work, monkeypatch):
    work.write({"train.py": LONG})
    assert work.found("--no-cache") == ["train.py SHL999"]
    monkeypatch.setattr(limits, "PROGRAM_STEPS", 50)
    note = "1 run used up its steps, so findings may be missing, from:\n  train.py:1:1\n"
    for _cold_then_cached in range(2):
        done = work.run()
        assert (done.status, done.verdict) == (0, "Found no problem in what was run.\n" + note)
    for options in (["--output-format", "json"], ["--diff"], ["--write-baseline", "known.json"]):
        assert work.run(*options).err.endswith(note)
    [run] = json.loads(work.run("--output-format", "sarif").out)["runs"]
    assert len(run["invocations"][0]["toolExecutionNotifications"]) == 1
    with pytest.warns(UserWarning, match="train.py:1: the run from here used up its steps"):
        assert shardlint.check() == []


def test_all_runs_that_gave_up_are_listed_on_request(work, monkeypatch):
    monkeypatch.setattr(limits, "PROGRAM_STEPS", 50)
    work.write({"a.ipynb": notebook(LONG), **{f"{name}.py": LONG for name in "bcde"}})
    assert work.run("-j", "1").out.splitlines()[-4:] == [
        *("  a.ipynb:cell 1:1:1", "  b.py:1:1", "  c.py:1:1", "  and 2 more; --latent lists all")
    ]
    assert work.run("--latent").out.endswith("  c.py:1:1\n  d.py:1:1\n  e.py:1:1\n")
