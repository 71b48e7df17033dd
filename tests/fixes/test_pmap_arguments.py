"""SHL301: the scalar is broadcast at the call, and the mapped function stays as others know it."""

import pytest

from .harness import fix, fix_and_run

slow = pytest.mark.slow

HEADER = """
import jax
import jax.numpy as jnp
N = jax.local_device_count()
def scale(x, rate):
    return x * rate
"""


def printed(value):
    return {count: f"{[value] * count}\n" for count in (1, 4)}


@slow
def test_shared_pmap_keeps_its_axes(tmp_path):
    program = {
        "steps.py": HEADER
        + "step = jax.pmap(scale)\ndef warm():\n    return step(jnp.ones(N), 0.5)",
        "main.py": """
            import importlib
            steps = importlib.import_module("st" + "eps")
            print(steps.step(steps.jnp.ones(steps.N), steps.jnp.arange(steps.N)).shape)
            print(steps.warm().sum() / steps.N)
        """,
    }
    right = {count: f"({count},)\n0.5\n" for count in (1, 4)}
    trial = fix_and_run(tmp_path, program, repaired=right)
    assert {count: run.stdout for count, run in trial.after.items()} == right


@slow
@pytest.mark.parametrize(
    "rate", ["jnp.linalg.norm(out) / N**0.5", "out.mean()", "2 * jnp.mean(out) - 2"]
)
def test_scalar_made_of_pmaps_own_output(tmp_path, rate):
    program = f"""{HEADER}
step = jax.pmap(scale)
out = step(jnp.ones(N), jnp.full(N, 2.0))
print(step(jnp.ones(N), {rate}).tolist())
"""
    trial = fix_and_run(tmp_path, program, repaired=printed(2.0))
    assert trial.after[4].stdout == printed(2.0)[4]


@slow
@pytest.mark.parametrize("rate", ["rate", "rate * 1"])
def test_unseen_caller_with_a_row_for_each_device(tmp_path, rate):
    program = f"""{HEADER}
def run(rate):
    step = jax.pmap(scale)
    return step(jnp.ones(N), {rate})
print(globals()["r" + "un"](jnp.ones((N, 3))).shape[1:])
print(run(2.0).sum() / N)
"""
    trial = fix_and_run(tmp_path, program, repaired="(3,)\n2.0\n")
    assert trial.after[4].stdout == "(3,)\n2.0\n"
    assert not trial.left


@slow
@pytest.mark.parametrize(
    ("mapping", "written"),
    [
        ("jax.pmap(scale)", "in_axes=(0, None)"),
        (
            "jax.shard_map(scale, mesh=mesh, in_specs=(P('d'), P('d')), out_specs=P('d'))",
            "(P('d'), P())",
        ),
    ],
)
def test_local_function_is_told_not_to_map(tmp_path, mapping, written):
    program = f"""{HEADER}
from jax.sharding import Mesh, PartitionSpec as P
def run(mesh):
    step = {mapping}
    return step(step(jnp.ones(N), jnp.float32(2)), jnp.float32(3))
assert jax.pmap(scale)(jnp.ones(N), jnp.ones(N)).shape == (N,)
print(run(Mesh(jax.devices(), ("d",))).tolist())
"""
    trial = fix_and_run(tmp_path, program, repaired=printed(6.0))
    assert written in trial.text
    assert trial.after[4].stdout == printed(6.0)[4]


@pytest.mark.parametrize(
    "leak", ["return step", "hooks.append(step)", "hooks.step = step", "yield lambda: step"]
)
def test_function_that_gets_out_keeps_its_axes(tmp_path, leak):
    body = f"def run(hooks):\n    step = jax.pmap(scale)\n    step(jnp.ones(N), 2.0)\n    {leak}\n"
    assert "step(jnp.ones(N), jnp.broadcast_to(2.0" in fix(tmp_path, HEADER + body).text


def test_step_that_an_importer_may_replace_by_jit_is_left(tmp_path):
    body = (
        "def run(step):\n    return step(jnp.ones(N), 2.0)\ndef go():\n    run(jax.pmap(scale))\n"
    )
    assert fix(tmp_path / "script", HEADER + body).changed
    library = fix(tmp_path / "library", {"lib/__init__.py": "", "lib/steps.py": HEADER + body})
    assert library.found
    assert not library.changed


def test_other_axis_than_the_first_is_not_broadcast(tmp_path):
    body = "step = jax.pmap(scale, in_axes=1)\nstep(jnp.ones((2, N)), 2.0)\n"
    assert fix(tmp_path, HEADER + body, "--unsafe-fixes").left


@pytest.mark.parametrize(
    "member",
    ["def __init__(self): self.step = jax.jit(scale)", "step = staticmethod(scale)"],
)
def test_step_that_an_heir_replaces_is_left(tmp_path, member):
    base = f"""{HEADER}
class Parallel:
    def __init__(self): self.step = jax.pmap(scale)
    def run(self, x): return self.step(x, 2.0)
"""
    assert fix(tmp_path / "alone", base).changed
    assert not fix(tmp_path / "heir", f"{base}class Single(Parallel):\n    {member}\n").changed
