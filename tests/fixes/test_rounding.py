"""With `--unsafe-fixes`, SHL401's size is rounded so that the program runs."""

import pytest
from interface.workspace import Workspace

from .harness import fix, fix_and_run

LOADER = """
    import jax
    import numpy as np

    def load(rows):
        return np.ones((rows, 3)).reshape(jax.local_device_count(), -1, 3)
"""
PER_HOST = {
    "main.py": """
        import jax
        from config import Config
        from loader import load

        def train(config):
            print(load(config.batch_size // jax.process_count()).shape)

        train(Config())
    """,
    "config.py": """
        import dataclasses

        @dataclasses.dataclass(frozen=True)
        class Config:
            batch_size: int = 30
    """,
    "loader.py": LOADER,
}


def using(main):
    return {"main.py": "from loader import load\n" + main, "loader.py": LOADER}


@pytest.mark.slow
@pytest.mark.parametrize("stated", [(), ("--device-counts", "8")], ids=["any", "stated"])
def test_size_that_hosts_share_is_rounded_at_its_source(tmp_path, stated):
    trial = fix_and_run(tmp_path, PER_HOST, "--unsafe-fixes", *stated, devices=[8])
    assert (trial.after[8].stdout, trial.left) == ("(8, 4, 3)\n", [])
    assert "local_device_count" not in trial.files["config.py"]


@pytest.mark.parametrize(
    ("size", "counts", "rounded"),
    [("30", "8", "32"), ("30", "3,8", "48"), ("3 * 2", "8", "4 * 2")],
)
def test_stated_counts_give_a_plain_number(tmp_path, size, counts, rounded):
    fixed = fix(tmp_path, using(f"load({size})\n"), "--unsafe-fixes", "--device-counts", counts)
    assert (fixed.text, fixed.left) == (f"from loader import load\nload({rounded})\n", [])


@pytest.mark.slow
def test_one_term_of_a_sum_is_not_rounded(tmp_path):
    program = using("def run():\n    size = 2 + 4\n    print(load(size).shape)\nrun()\n")
    trial = fix_and_run(tmp_path, program, "--unsafe-fixes", devices=[8])
    assert trial.after[8].stdout == "(8, 1, 3)\n"


def test_finding_carries_the_fix_that_would_be_applied_also_from_the_cache(tmp_path):
    space = Workspace(tmp_path)
    space.write({**fix(tmp_path, using("load(6)\n")).original, "shardlint.toml": ""})
    for flags in [(), ("--unsafe-fixes",)] * 2:
        (found,) = space.findings(*flags, str(tmp_path))
        assert set(found["fix"]) == {"applicability", "message"}
        assert found["fix"]["message"].startswith("Round" if flags else "Check")


def test_check_in_a_helper_does_not_keep_sizes_from_being_rounded(tmp_path):
    main = "import jax\nA = 64\nB = 6\nC = 1\nload(A), load(B), load(C)\n"
    fixed = fix(tmp_path, using(main), "--unsafe-fixes")
    assert "B = math.ceil(6 / " in fixed.text and "C = jax.local_device_count()" in fixed.text


@pytest.mark.parametrize(
    "main",
    [
        "def test_load():\n    assert load(6).size == 18\n",
        "def score():\n    for batch in [load(1)]:\n        print(batch[0])\n",
    ],
)
def test_size_that_the_code_beside_it_relies_on_is_only_checked(tmp_path, main):
    fixed = fix(tmp_path, using(main), "--unsafe-fixes")
    assert fixed.text == fixed.original["main.py"]
    assert "does not divide over" in fixed.files["loader.py"]


@pytest.mark.parametrize(
    "setup",
    [
        "import jax.distributed as jd\ndef connect():\n    jd.initialize('127.0.0.1:1', 1, 0)\n",
        "jax.config.config_with_absl()\n",
    ],
)
def test_devices_are_not_counted_before_the_backend_is_set_up(tmp_path, setup):
    main = f"import jax\nSIZE = 6\n{setup}def run():\n    load(SIZE)\n"
    fixed = fix(tmp_path, using(main), "--unsafe-fixes")
    assert fixed.changed and "\nSIZE = 6\n" in fixed.text
