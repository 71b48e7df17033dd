"""Paths, selection, exit status and the command's manners."""

import json
import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from shardlint import cli
from shardlint.engine import scheduling

from .samples import BATCH, TRAIN, ZERO_DIM, ZERO_DIM_FIXED

BOTH = {"sizes.py": ZERO_DIM, **BATCH}
SIZES, BATCH_SIZE = "sizes.py SHL201", "train.py SHL401"


def test_exit_status_tells_clean_from_not(work):
    work.write({"good.py": ZERO_DIM_FIXED, "bad.py": ZERO_DIM})
    clean = work.run("good.py")
    assert (clean.status, clean.verdict, clean.err) == (0, "All checks passed!\n", "")
    assert work.run().status == 1
    assert work.run("--exit-zero").status == 0
    assert work.run("--quiet", "good.py").out == ""


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("", [SIZES, BATCH_SIZE]),
        ("--select SHL201", [SIZES]),
        ("--select SHL4", [BATCH_SIZE]),
        ("--select zero-dim-iteration", [SIZES]),
        ("--select SHL201,SHL401", [SIZES, BATCH_SIZE]),
        ("--select SHL201 --extend-select SHL401", [SIZES, BATCH_SIZE]),
        ("--ignore SHL2", [BATCH_SIZE]),
        ("--select SHL201 --ignore SHL", [SIZES]),
        ("--select SHL201 --ignore SHL201", []),
        ("--device-counts 1,2,3", [SIZES]),
        ("--exclude sizes.py", [BATCH_SIZE]),
        ("sizes.py --select SHL train.py", [SIZES, BATCH_SIZE]),
    ],
)
def test_selection(work, args, expected):
    work.write(BOTH)
    assert work.found(*args.split()) == expected


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("absent.py", ["absent.py", "no such file"]),
        ("--exit-zero absent.py", ["absent.py"]),
        ("--select SHL999", ["SHL999", "--list-rules"]),
        ("--ignore zero-dim-iteraton", ["'zero-dim-iteration'"]),
        ("--explain nothing", ["nothing"]),
        ("--select=", ["--select"]),
        ("--fxi", ["--fxi", "'--fix'"]),
        ("--output-format xml", ["xml", "sarif"]),
        ("--device-counts 0", ["--device-counts", "positive"]),
        ("--jobs many", ["--jobs", "many"]),
        ("--config absent.toml", ["absent.toml"]),
        ("--isolated --config pyproject.toml", ["--isolated"]),
        ("--statistics --output-format sarif", ["--statistics"]),
        ("--exit-zero --exit-non-zero-on-fix", ["--exit-zero"]),
        ("--output-file train.py", ["train.py"]),
        ("--output-file train.py/inside.json", ["cannot write"]),
        ("- train.py", ["standard input"]),
    ],
)
def test_bad_usage_is_one_line(work, args, words):
    work.write({"train.py": ""})
    done = work.run(*args.split())
    assert done.refused(*words), done


def test_path_that_looks_like_an_option(work):
    work.write({"-sizes.py": ZERO_DIM})
    assert work.found("--", "-sizes.py") == ["-sizes.py SHL201"]


def test_finding_is_reported_for_any_file_on_its_trail(work):
    work.write({**BOTH, "other.py": ""})
    assert work.found("loader.py") == work.found("train.py") == [BATCH_SIZE]
    assert work.found("other.py") == []


def test_speed_ups_change_nothing(work):
    work.write(BOTH)
    expected = work.findings("--no-cache", "--jobs", "1")
    assert not (work.root / ".shardlint_cache").exists()
    for args in ([], [], ["--jobs", "2", "--no-cache"], list(BOTH), [".", "train.py", "./"]):
        assert work.findings(*args) == expected
    work.write({"sizes.py": ZERO_DIM_FIXED})
    assert work.found() == [BATCH_SIZE]


def test_names_start_from_the_working_directory(work, monkeypatch):
    work.write({"sizes.py": ZERO_DIM, "inner/sizes.py": ZERO_DIM})
    monkeypatch.chdir("inner")
    assert work.found(str(work.root)) == ["../sizes.py SHL201", SIZES]
    assert (work.root / ".shardlint_cache").is_dir()
    assert os.listdir() == ["sizes.py"]


def test_standard_input_stands_in_for_a_file(work):
    work.write({**BATCH, "train.py": ""})
    assert work.found("-", "--stdin-filename", "train.py", stdin=TRAIN.encode()) == [BATCH_SIZE]
    assert work.found("--stdin-filename", "new/a.py", stdin=ZERO_DIM.encode()) == [
        "new/a.py SHL201"
    ]
    assert work.found("-", stdin=ZERO_DIM.encode()) == ["- SHL201"]


def test_output_file(work):
    work.write(BOTH)
    done = work.run("--output-format", "json", "--output-file", "reports/lint.json")
    assert (done.status, done.out) == (1, "")
    assert json.loads(work.read("reports/lint.json")) == work.findings()


def test_reference_options(work):
    assert work.run("--version").out == f"shardlint {metadata.version('shardlint')}\n"
    page = work.run("--explain", "SHL201").out
    assert page == work.run("--explain", "zero-dim-iteration").out
    assert "iteration over a 0-d array" in " ".join(page.split())
    listed = [line.split()[0] for line in work.run("--list-rules").out.splitlines()]
    assert {"SHL001", "SHL201", "SHL401"} <= set(listed)
    assert [rule["code"] for rule in work.findings("--list-rules")] == listed


def test_every_option_is_in_the_manual(work, capsys):
    with pytest.raises(SystemExit):
        cli.main(["--help"])
    options = set(re.findall(r"--[a-z][a-z-]+[a-z]\b(?!-)", capsys.readouterr().out))
    manual = (Path(__file__).parents[2] / "docs/cli.md").read_text(encoding="utf-8")
    assert "--write-baseline" in options
    assert {option for option in options if f"`{option}" not in manual} == set()


def test_internal_error_is_one_line(work, monkeypatch):
    work.write(BOTH)
    monkeypatch.setattr(scheduling, "search", lambda *args, **options: 1 / 0)
    done = work.run("--exit-zero")
    assert done.status == 2
    assert done.err == "shardlint: error: internal error: ZeroDivisionError: division by zero\n"


def test_failed_rule_is_no_clean_run(work, monkeypatch):
    work.write(BOTH)
    outcome = scheduling.Outcome(failures=[("train.py", "a rule broke")])
    monkeypatch.setattr(scheduling, "search", lambda *args, **options: outcome)
    done = work.run()
    assert (done.status, done.verdict) == (2, "The check is incomplete.\n")
    assert "train.py: internal error: a rule broke" in done.err


def test_linted_code_is_never_imported(work):
    trap = "open('imported', 'w')\n"
    work.write({f"{name}.py": trap for name in ("argparse", "dataclasses", "json", "libcst")})
    assert work.python("-m", "shardlint").verdict == "All checks passed!\n"
    assert not (work.root / "imported").exists()


def test_warm_run_loads_neither_libcst_nor_rich(work):
    work.write(BOTH)
    cold = work.run()
    warm = work.python("-X", "importtime", "-m", "shardlint")
    assert warm.out == cold.out
    assert not re.search(r"\| +(libcst|rich|multiprocessing)\b", warm.err)


def test_closed_pipe_ends_quietly(work):
    work.write(BOTH)
    work.run()
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "shardlint"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


def test_ctrl_c_ends_quietly(work):
    work.write(BOTH)
    work.run()
    script = """if 1:
        import signal, sys
        from shardlint import cli
        from shardlint.engine import scheduling
        signal.signal(signal.SIGINT, signal.default_int_handler)
        scheduling.search = lambda *args, **options: signal.raise_signal(signal.SIGINT)
        sys.exit(cli.main([]))
    """
    done = work.python("-c", script)
    assert (done.status, done.out, done.err) == (130, "", "")
