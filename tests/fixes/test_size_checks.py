"""The divisibility check stops the runs that stopped before, in the same way, and no others."""

import random
import textwrap

import pytest

from .harness import fix, fix_and_run

HEAD = """\
import jax
import jax.numpy as jnp
import numpy as np
from flax.training.common_utils import shard
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

mesh = Mesh(np.array(jax.devices()), ("data",))
"""
ROWS = 'NamedSharding(mesh, P("data"))'
EXPLAINED = "batch size 6 does not divide over 4 devices; make it a multiple of 4"

SPLITS = {
    "numpy": "x = np.ones((SIZE, 3))\nx.reshape(jax.device_count(), -1, 3)",
    "jax": "x = jnp.ones((SIZE, 3))\nx.reshape(jax.device_count(), -1, 3)",
    "flax": "x = jnp.ones((SIZE, 3))\nshard(x)",
    "tree": "shard({'x': np.ones((SIZE, 3))})",
    "split": "np.split(np.ones((SIZE, 3)), jax.device_count())",
    "sharding": f"jax.device_put(np.ones((SIZE, 3)), {ROWS})",
    "process": f"jax.make_array_from_process_local_data({ROWS}, np.ones((SIZE, 3)))",
    "callback": f"""\
shape = (SIZE, 3)
jax.make_array_from_callback(shape, {ROWS}, np.ones(shape).__getitem__)""",
    "axes": """\
grid = jax.make_mesh((jax.device_count(), 1), ("a", "b"))
jax.device_put(np.ones((SIZE, 3)), NamedSharding(grid, P(("a", "b"))))""",
    "jit": f"jax.jit(lambda x: x, in_shardings={ROWS})(np.ones((SIZE, 3)))",
    "leaves": f"""\
batch = [np.ones((SIZE, 3))]
jax.tree_util.tree_map(lambda x: jax.device_put(x, {ROWS}), batch)""",
    "comprehension": """\
batch = {"x": np.ones((SIZE, 3))}
out = {k: v.reshape(jax.device_count(), -1, 3) for k, v in batch.items()}""",
}
REPORT = """
def report(run):
    try:
        run()
        print("ran")
    except Exception as error:
        print(type(error).__name__)
        print(error, file=sys.stderr)
"""

HELPERS = {
    "reshape": "return x.reshape(jax.device_count(), -1, 3)",
    "leaves": "return jax.tree.map(lambda a: a.reshape((jax.device_count(), -1) + a.shape[1:]), x)",
    "placement": "return jax.device_put(x, NamedSharding(mesh, spec))",
    "flax": "return shard(x)",
}
VALUES = [
    *("None", "{}", "3.0", "np.float32(2)", "np.ones(())", "np.ones((0, 3))", "np.ones((8, 3))"),
    *("np.ones((5, 3))", "jnp.ones((5, 3))", "np.ones((2, 6))", "np.ones(12)", "'text'"),
    *("[np.ones((4, 3)), np.ones((3, 3))]", "{'a': 1.0, 'b': np.ones((4, 3))}"),
]
SPECS = ["P()", "P(None)", "P('data')", "P(None, 'data')"]


def function(name, body):
    return f"\ndef {name}():\n{textwrap.indent(body, '    ')}\n"


@pytest.mark.slow
def test_check_explains_each_kind_of_split_and_keeps_its_type_of_error(tmp_path):
    files = {
        f"by_{kind}.py": f"{HEAD}SIZE = 6\n{function('train', body)}"
        for kind, body in SPLITS.items()
    }
    files["main.py"] = f"import sys\n{REPORT}" + "".join(
        f"import by_{kind}\nprint('run', by_{kind}.SIZE)\nreport(by_{kind}.train)\n"
        for kind in SPLITS
    )
    trial = fix_and_run(tmp_path, files, "--select", "SHL401")
    assert (len(trial.found), trial.left) == (len(SPLITS), [])
    assert all("still stops" in finding["fix"]["message"] for finding in trial.found)
    assert trial.after[1].stdout == "run 6\nran\n" * len(SPLITS)
    assert trial.after[4].stdout.count("Error\n") == len(SPLITS)
    assert trial.after[4].stderr.count(EXPLAINED) == len(SPLITS)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(len(HELPERS)))
def test_other_users_of_a_helper_notice_nothing(tmp_path, seed):
    """The linter does not see these users, since they are in a string."""
    choose = random.Random(seed)
    helper = list(HELPERS.values())[seed]
    size, code = [(6, "SHL401"), (8, "SHL403")][seed % 2]
    uses = [f"place({x}, {choose.choice(SPECS)})" for x in choose.choices(VALUES, k=24)]
    program = (
        f"import sys\n{HEAD}\ndef place(x, spec):\n    {helper}\n{REPORT}"
        + function("train", f"place(np.ones(({size}, 3)), P('data'))")
        + f"for use in {uses!r}:\n    report(lambda: eval(use))\ntrain()\n"
    )
    trial = fix_and_run(tmp_path, program, "--select", code)
    assert trial.changed and trial.left == []
    assert trial.after[4].stdout == trial.before[4].stdout
    assert (EXPLAINED in trial.after[4].stderr) == (size == 6)


@pytest.mark.slow
def test_data_is_computed_once_and_in_its_turn(tmp_path):
    body = """\
def load():
    print("load")
    return np.ones((8, 3))
batch = "mine"
print(print("first"), shard(load()).shape, batch)"""
    trial = fix_and_run(tmp_path, HEAD + function("train", body) + "train()\n")
    assert trial.changed
    assert trial.after[4].stdout == "first\nload\nNone (4, 2, 3) mine\n"


@pytest.mark.slow
def test_reshape_that_accepts_the_rows_after_all_still_runs(tmp_path):
    body = "x = np.ones((6, 4))\nprint(x.reshape(jax.device_count(), -1, 2).shape)"
    trial = fix_and_run(tmp_path, HEAD + function("train", body) + "train()\n")
    assert trial.after[4].stdout == "(4, 3, 2)\n"


def test_check_stands_before_a_reshape_whose_failure_is_certain(tmp_path):
    text = fix(tmp_path, HEAD + "SIZE = 6\n" + SPLITS["jax"]).text
    assert text.index("raise TypeError(") < text.index(".reshape(")
    assert "try:" not in text


def test_layout_of_a_wrapped_statement_is_kept(tmp_path):
    body = 'def f(x):\n\t# why\n\treturn shard(\n\t\tx,\n\t), """a\nb"""  # how\nf(np.ones((6, 3)))'
    text = fix(tmp_path, HEAD + body).text
    assert '\t# why\n\ttry:\n\t\treturn shard(\n\t\t\tx,\n\t\t), """a\nb"""  # how\n' in text


@pytest.mark.parametrize("kind", ["jax", "sharding"])
def test_check_does_not_settle_a_stated_device_count(tmp_path, kind):
    program = HEAD + "SIZE = 6\n" + SPLITS[kind]
    assert not fix(tmp_path, program, "--device-counts", "4").changed
    checked = fix(tmp_path, program).text
    assert [f["code"] for f in fix(tmp_path, checked, "--device-counts", "4").left] == ["SHL401"]


def test_check_before_a_division_is_not_safe(tmp_path):
    program = "import jax\nsize = 6\nsize //= jax.device_count()\nload(batch_size=size)\n"
    fixed = fix(tmp_path, program)
    assert fixed.left[0]["fix"]["applicability"] == "unsafe"
    assert not fixed.changed
