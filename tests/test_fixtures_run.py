"""The fixtures' labels are true: each bad program fails as it says, and each good one passes."""

import subprocess
import textwrap
from pathlib import Path

import programs
import pytest

pytestmark = pytest.mark.slow

each_fixture = pytest.mark.parametrize("fixture", programs.fixtures(), ids=lambda f: f.name)
each_fixed = pytest.mark.parametrize(
    "fixture", [f for f in programs.fixtures() if f.fixed.is_dir()], ids=lambda f: f.name
)
forked_and_fresh = pytest.mark.parametrize("fresh", [False, True], ids=["forked", "fresh"])


@each_fixture
def test_bad_program_fails(fixture):
    result = programs.run(fixture.bad, fixture.devices)
    assert result.returncode != 0, result.stdout
    assert fixture.failure in result.stderr, result.stderr


@each_fixture
def test_good_program_passes(fixture):
    result = programs.run(fixture.good, fixture.devices)
    assert result.returncode == 0, result.stderr


@each_fixed
def test_fixed_program_passes_or_fails_as_it_says(fixture):
    explanation = programs.stated_failure(fixture.fixed)
    if explanation is None:
        for devices in sorted({1, fixture.devices}):
            result = programs.run(fixture.fixed, devices)
            assert result.returncode == 0, f"with a device count of {devices}:\n{result.stderr}"
    else:
        result = programs.run(fixture.fixed, fixture.devices)
        assert result.returncode != 0, result.stdout
        assert explanation in result.stderr, result.stderr


def write(folder: Path, source: str) -> Path:
    (folder / "main.py").write_text(textwrap.dedent(source))
    return folder


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("# fails with: no room \npass", "no room"),
        ("# fails with: \npass", None),
        ("pass\n# fails with: no room", None),
    ],
)
def test_only_text_on_the_first_line_states_a_failure(tmp_path, source, text):
    assert programs.stated_failure(write(tmp_path, source)) == text


@forked_and_fresh
def test_program_runs_as_a_script(tmp_path, fresh):
    (tmp_path / "sibling.py").touch()
    source = """
        import atexit, os, sys
        import jax
        import sibling

        assert sys.path[0] == os.getcwd() == os.path.dirname(__file__)
        atexit.register(print, "at exit")
        print(__name__, jax.device_count())
        sys.exit("stopped")
    """
    result = programs.run(write(tmp_path, source), devices=3, fresh=fresh)
    assert (result.returncode, result.stdout) == (1, "__main__ 3\nat exit\n")
    assert result.stderr.endswith("stopped\n")
    assert not (tmp_path / "__pycache__").exists()


def test_setting_that_jax_reads_on_import_is_honoured(tmp_path):
    source = """
        import os
        os.environ["JAX_ENABLE_X64"] = "1"
        import jax
        print(jax.config.jax_enable_x64)
    """
    assert programs.run(write(tmp_path, source)).stdout == "True\n"


def test_time_out_ends_children_and_frees_shared_memory(tmp_path):
    source = """
        import os, time
        from multiprocessing.shared_memory import SharedMemory
        import jax

        segment = SharedMemory(create=True, size=8)
        if os.fork():
            print(segment.name, flush=True)
        time.sleep(60)
    """
    with pytest.raises(subprocess.TimeoutExpired) as stopped:
        programs.run(write(tmp_path, source), timeout=5)
    # The resource tracker unlinks the segment only after parent and child have both ended.
    assert not (programs.SHARED_MEMORY / stopped.value.stdout.strip()).exists()
    assert programs.run(write(tmp_path, "import jax")).returncode == 0


def test_untracked_segment_is_removed(tmp_path):
    source = """
        import os
        from multiprocessing import resource_tracker, shared_memory

        segment = shared_memory.SharedMemory(f"untracked_{os.getpid()}", create=True, size=8)
        resource_tracker.unregister("/" + segment.name, "shared_memory")
        print(segment.name)
    """
    name = programs.run(write(tmp_path, source)).stdout.strip()
    assert not (programs.SHARED_MEMORY / name).exists()
