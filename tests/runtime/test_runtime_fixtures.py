"""The plugin confirms each bad fixture of a watched rule, and blames no good one."""

import json
import os
import re
import shutil

import programs
import pytest

from runtime.watching import environment, plugin, runner, write
from shardlint.runtime.host import hardware
from shardlint.runtime.watchers import WATCHERS
from shardlint.runtime.watchers.coverage import Coverage

pytestmark = pytest.mark.slow

# The rules that are checked across ranks have their programs in the preflight's tests.
CODES = {code for watcher in WATCHERS for code in watcher.codes} - set(Coverage.codes)
WATCHED = [fixture for fixture in programs.fixtures() if fixture.code in CODES]
each_fixture = pytest.mark.parametrize("fixture", WATCHED, ids=lambda fixture: fixture.name)

# One pytest run holds them all. Those that need jax or torch are forked from it, imports done.
TESTS = r"""
    import atexit, json, multiprocessing, os, re, runpy, subprocess, sys
    from pathlib import Path
    import flax.jax_utils, flax.training.common_utils, flax.training.train_state, optax
    import pytest, torch._dynamo

    DEVICES = json.loads(Path("devices.json").read_text())

    def become(script):
        multiprocessing.set_start_method(None, force=True)
        atexit._clear()
        os.chdir(script.parent)
        sys.path.insert(0, str(script.parent))
        try:
            sys.argv[1:] = []
            runpy.run_path(str(script), run_name="__main__")
        finally:
            atexit._run_exitfuncs()

    @pytest.mark.parametrize("program", DEVICES)
    def test_program(program, monkeypatch):
        count = DEVICES[program]
        monkeypatch.setenv("XLA_FLAGS", f"--xla_force_host_platform_device_count={count}")
        script = Path(program, "main.py").resolve()
        source = "".join(path.read_text() for path in script.parent.rglob("*.py"))
        if re.search(r"(import|from) (jax|flax|optax|torch)", source):
            process = multiprocessing.get_context("fork").Process(target=become, args=(script,))
            process.start()
            process.join()
            status = process.exitcode
        else:
            status = subprocess.run([sys.executable, script], cwd=script.parent).returncode
        assert bool(status) == program.endswith("bad")
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("fixtures"), test_programs=TESTS)
    devices = {}
    for fixture in WATCHED:
        for program in (fixture.bad, fixture.good):
            shutil.copytree(program, folder / fixture.name / program.name)
            devices[f"{fixture.name}/{program.name}"] = fixture.devices
    (folder / "devices.json").write_text(json.dumps(devices))
    return plugin(folder, "test_programs.py", "--shardlint-devices", str(programs.DEVICES))


def entries(run, program):
    return [entry for entry in run.report["findings"] if entry["filename"].startswith(program)]


def test_programs_end_as_they_do_unwatched_and_the_run_fails(run):
    assert f" {2 * len(WATCHED)} passed" in run.stdout, run.stdout
    assert run.returncode == pytest.ExitCode.TESTS_FAILED


@each_fixture
def test_bad_program_is_confirmed(run, fixture):
    found = entries(run, f"{fixture.name}/bad/")
    assert (fixture.code, "confirmed") in [(e["code"], e["verdict"]) for e in found], found


@each_fixture
def test_good_program_is_not_blamed(run, fixture):
    found = entries(run, f"{fixture.name}/good/")
    assert not [entry for entry in found if entry["verdict"] in ("confirmed", "runtime-only")]


@pytest.fixture(scope="module")
def accelerators():
    if not (count := hardware.accelerators()):
        pytest.skip("JAX finds no GPU or TPU")
    return count


@pytest.mark.accelerator
@pytest.mark.parametrize(
    "fixture",
    [f for f in WATCHED if re.search(r"\bjax\b", (f.bad / "main.py").read_text("utf-8"))],
    ids=lambda fixture: fixture.name,
)
def test_confirmed_on_real_devices(accelerators, fixture, tmp_path):
    if fixture.code.startswith("SHL4") and accelerators != fixture.devices:
        pytest.skip(f"its size is chosen to fail on {fixture.devices} devices")
    shutil.copytree(fixture.bad, write(tmp_path), dirs_exist_ok=True)
    env = {**environment(), "JAX_PLATFORMS": os.environ.get("JAX_PLATFORMS", "")}
    run = runner(tmp_path, "--devices", str(accelerators), "main.py", env=env)
    assert (fixture.code, "confirmed") in run.verdicts, run.stderr
    stated = run.report["environment"]
    assert stated["platform"] in ("gpu", "tpu") and not stated["simulated"]
