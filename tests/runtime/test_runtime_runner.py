"""`python -m shardlint.runtime`, and that the shim leaves the program as it was."""

import json
import os
import signal
import subprocess
import sys

import pytest

from runtime.watching import PATIENCE, environment, placed, python, runner, write
from shardlint.runtime.host import environment as environments
from shardlint.runtime.host import hardware
from shardlint.runtime.probes.backends import KIND, Backend
from shardlint.runtime.records.journal import Record, Stamp
from shardlint.runtime.records.plan import Plan

LEAK = """
    from multiprocessing.shared_memory import SharedMemory
    segment = SharedMemory(create=True, size=8)
    segment.close()
"""


@pytest.mark.parametrize(
    "ending",
    [
        "print('done')",
        "sys.exit(3)",
        "sys.exit('stopped')",
        "raise KeyboardInterrupt",
        "print(1 + list(helper.lengths(7)))",
        "import pickle; pickle.loads(b'nonsense')",
        "import broken",
    ],
)
def test_instrumented_program_behaves_as_the_plain_one(tmp_path, ending):
    source = f"""
        '''The docstring.'''
        from __future__ import annotations
        import atexit, sys
        import helper
        atexit.register(print, "at exit")
        print(__name__, __doc__, __file__, sys.argv, sys.path, sys.getprofile(), len([1]))
        {ending}
    """
    helper = "def lengths(sizes):\n    return [0, *sorted(sizes)]"
    write(tmp_path, source, helper=helper, broken="def __reduce__(")
    plain = python(tmp_path, "-B", "main.py", "-x")
    findings = ("SHL201", "len([1])"), ("SHL201", "sorted(sizes)")
    run = placed(tmp_path, *findings, args=("main.py", "-x"))
    assert (run.returncode, run.stdout) == (plain.returncode, plain.stdout)
    # Python 3.10 cannot take a wrapper's own line out of a traceback.
    compared = slice(None) if sys.version_info >= (3, 11) else slice(-1, None)
    assert run.stderr.splitlines()[compared] == plain.stderr.splitlines()[compared]
    assert run.verdicts[0] == ("SHL201", "not-reproduced")
    assert not list(tmp_path.rglob("helper*.pyc"))


def test_cached_module_is_instrumented_all_the_same(tmp_path):
    write(tmp_path, "import helper", helper="len([1])")
    python(tmp_path, "-m", "compileall", ".")
    assert placed(tmp_path, ("SHL201", "len([1])")).verdicts == [("SHL201", "not-reproduced")]


def test_own_sitecustomize_still_runs_and_no_library_is_imported(tmp_path):
    write(tmp_path / "site", sitecustomize="MINE = True")
    source = """
        import sys, sitecustomize
        print(sitecustomize.MINE, {"jax", "torch", "numpy", "libcst"} & set(sys.modules))
    """
    env = {**environment(), "PYTHONPATH": str(tmp_path / "site")}
    assert runner(write(tmp_path, source), "main.py", env=env).stdout == "True set()\n"


@pytest.mark.parametrize("program", [["main.py"], ["-m", "main"]], ids=["script", "module"])
def test_arguments_output_and_status_are_kept(tmp_path, program):
    write(tmp_path, LEAK + "    import sys; print(sys.argv[1:]); sys.exit(7)")
    run = runner(tmp_path, *program, "--report", "-m", "--", "x")
    assert (run.returncode, run.stdout) == (7, "['--report', '-m', '--', 'x']\n")
    assert "SHL502 leaked-shared-memory: confirmed" in run.stderr


def test_entry_is_the_linters_json_plus_verdict_and_evidence(tmp_path):
    write(tmp_path, LEAK, idle="pass")
    (linted,) = json.loads(python(tmp_path, "-m", "shardlint", "--output-format", "json").stdout)
    run = runner(tmp_path, "idle.py")
    assert run.report["findings"] == [{**linted, "verdict": "not-reached", "evidence": []}]
    assert list(run.report) == ["environment", "findings"]


def test_report_is_written_when_the_program_is_killed(tmp_path):
    write(tmp_path, LEAK + "    import os; os.chdir('/'); os.kill(os.getpid(), 9)")
    run = runner(tmp_path, "main.py")
    assert (run.returncode, run.verdicts) == (-signal.SIGKILL, [("SHL502", "confirmed")])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_stopping_the_runner_stops_the_program(tmp_path, number):
    write(tmp_path, LEAK + "    import signal; print(flush=True); signal.pause()")
    command = [sys.executable, "-m", "shardlint.runtime", "main.py"]
    env = {**environment(), "TMPDIR": str(tmp_path.parent)}  # a killed runner leaves its parts
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, env=env, text=True, **pipes) as process:
        process.stdout.readline()
        process.send_signal(number)
        _, summary = process.communicate(timeout=PATIENCE)  # the program holds the pipes too
    assert (process.returncode, "1 confirmed" in summary) == (-number, number == signal.SIGTERM)


def test_parts_from_two_checkouts_merge(tmp_path):
    parts = str(tmp_path / "parts")
    for machine, script in (("a", "main.py"), ("b", "idle.py")):
        runner(write(tmp_path / machine, LEAK, idle="pass"), "--parts", parts, script)
    run = runner(tmp_path, "--merge", parts)
    assert (run.returncode, run.verdicts) == (1, [("SHL502", "confirmed")])


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ([], "name a script"),
        (["absent.py"], "absent.py: no such file"),
        (["--devices", "0", "main.py"], "at least 1"),
        (["--devices", "many", "main.py"], "invalid int"),
        (["--report", ".", "main.py"], "is a directory"),
        (["--parts", "main.py", "main.py"], "cannot make the folder"),
        (["--merge", "absent"], "no run has written"),
        (["--merge", ".", "main.py"], "runs nothing"),
        (["main.py"], "unknown key"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, args, complaint):
    write(tmp_path, "print('ran')")
    if complaint == "unknown key":
        (tmp_path / "pyproject.toml").write_text("[tool.shardlint]\nselekt = []")
    run = runner(tmp_path, *args)
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (2, "", 1)
    assert complaint in run.stderr


@pytest.mark.parametrize(("found", "simulated"), [(0, True), (3, True), (4, False), (8, False)])
def test_devices_are_simulated_only_when_too_few_are_real(tmp_path, monkeypatch, found, simulated):
    monkeypatch.setattr(hardware, "accelerators", lambda: found)
    run = placed(write(tmp_path, "import os; print(os.environ.get('XLA_FLAGS'))"), devices=4)
    assert ("device_count=4" in run.stdout) == run.report["environment"]["simulated"] == simulated


def test_other_xla_flags_are_kept(monkeypatch):
    monkeypatch.setitem(os.environ, "XLA_FLAGS", "--xla_force_host_platform_device_count=2 --a=1")
    flags = hardware.simulation(8)["XLA_FLAGS"]
    assert flags == "--a=1 --xla_force_host_platform_device_count=8"


@pytest.mark.parametrize(
    ("started", "sentence"),
    [
        ([("gpu", "H100", 8)], "8 real GPU devices (H100)"),
        ([("cpu", "cpu", 1)], "1 real CPU device;"),
        ([("cpu", "cpu", 8)], "8 simulated CPU devices;"),
        ([("gpu", "H100", 1), ("cpu", "cpu", 4)], "4 simulated CPU+GPU devices"),
    ],
)
def test_cpu_run_is_never_called_a_hardware_run(started, sentence):
    stamp = Stamp(0, "host", 1, None, None, None)
    backends = (Backend("jax", platform, kind, count, count) for platform, kind, count in started)
    records = [Record(KIND, vars(backend), stamp) for backend in backends]
    described = environments.describe(Plan("", "", "", [], [], None, {}), records)
    assert environments.sentence(described).startswith(sentence)


def test_summary_escapes_names_and_shows_what_a_baseline_hides(tmp_path):
    source = "import numpy as np\nfor x in np.array(3): pass\n"
    write(tmp_path, "print(1)", **{"::warning::x\x1b[31m": source})
    assert python(tmp_path, "-m", "shardlint", "--write-baseline", "known.json").returncode == 0
    (tmp_path / "shardlint.toml").write_text('baseline = "known.json"')
    run = runner(tmp_path, "main.py")
    assert run.stderr.startswith("\\x3a:warning::x\\x1b[31m.py:2:")
    assert run.report["findings"][0]["filename"] == "::warning::x\x1b[31m.py"
