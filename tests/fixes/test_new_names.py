"""What a fix imports or names takes nothing from the program, and is there when it is needed."""

import json

import pytest
from interface.samples import notebook
from interface.workspace import Workspace

from .harness import fix, fix_and_run

SPLIT = "np.ones((SIZE, 3)).reshape(jax.local_device_count(), -1, 3)"
HEAD = "import jax\nimport numpy as np\n"
LOADER = f"{HEAD}def load(SIZE):\n    return {SPLIT}\n"
X64 = "import os\nos.environ['JAX_ENABLE_X64'] = '1'\n"
SHOW = "import jax\nprint(jax.numpy.ones(1).dtype)\n"

STARS = {
    "brought in": {
        "main.py": f"{HEAD}from util import *\nSIZE = 6\nprint(math, {SPLIT}.shape)\n",
        "util.py": "from deeper import *\n",
        "deeper.py": "math = 'mine'\n",
    },
    "carried out": {
        "main.py": "math = 'mine'\nfrom train import *\nprint(math, batch.shape)\n",
        "train.py": f"{HEAD}SIZE = 6\nbatch = {SPLIT}\n",
    },
    "replaced": {
        "main.py": f"import math\n{HEAD}from util import *\nSIZE = 6\nprint(math, {SPLIT}.shape)\n",
        "util.py": "math = 'mine'\n",
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("case", STARS)
def test_import_beside_a_star_import(tmp_path, case):
    trial = fix_and_run(tmp_path, STARS[case], "--unsafe-fixes", devices=[4])
    assert trial.after[4].stdout == "mine (4, 2, 3)\n"


@pytest.mark.slow
def test_variables_beside_star_imports(tmp_path):
    program = {
        "main.py": "n_devices = 'ours'\nfrom train import *\nprint(n_devices, show())\n",
        "train.py": f"{HEAD}from util import *\ndef show():\n    return n_rows\n"
        "x = np.ones((8, 3))\nx.reshape(jax.device_count(), -1, 3)\n",
        "util.py": "n_rows = 'theirs'\n",
    }
    trial = fix_and_run(tmp_path, program)
    assert trial.changed and trial.after[4].stdout == "ours theirs\n"


def test_global_that_only_a_function_binds_is_left_alone(tmp_path):
    counter = "def count():\n    global n_rows\n    n_rows = 1\n"
    split = "x = np.ones((6, 3))\nx.reshape(jax.device_count(), -1, 3)\n"
    assert "\nn_rows_2 = len(x)\n" in fix(tmp_path, HEAD + counter + split).text


@pytest.mark.slow
@pytest.mark.parametrize(
    "program",
    [
        {"main.py": f"{X64}from loader import load\nload(6)\n{SHOW}"},
        {
            "main.py": f"from config import n\n{X64}from loader import load\nload(n())\n{SHOW}",
            "config.py": "def n():\n    rows = 6\n    return rows\n",
        },
        {"main.py": f"import setup\nfrom loader import load\nload(6)\n{SHOW}", "setup.py": X64},
    ],
    ids=["this file", "an importer", "an imported file"],
)
def test_import_stays_behind_an_environment_setting(tmp_path, program):
    trial = fix_and_run(tmp_path, {**program, "loader.py": LOADER}, "--unsafe-fixes", devices=[4])
    assert trial.after[4].stdout == "float64\n", trial.after[4].stderr


def test_constant_is_not_rounded_where_its_importer_sets_the_environment_later(tmp_path):
    main = f"from config import SIZE\n{X64}from loader import load\nload(SIZE)\n"
    program = {"main.py": main, "config.py": "SIZE = 6\n", "loader.py": LOADER}
    assert fix(tmp_path, program, "--unsafe-fixes").files["config.py"] == "SIZE = 6\n"


@pytest.mark.parametrize(
    ("other", "spelling"),
    [("", "jax.tree_util.tree_leaves("), ("jax.tree.map(abs, [])\n", "jax.tree.leaves(")],
)
def test_jax_tree_is_used_only_where_the_file_uses_it(tmp_path, other, spelling):
    head = f"{HEAD}from flax.training.common_utils import shard\n{other}"
    assert spelling in fix(tmp_path, head + "shard({'x': np.ones((6, 3))})\n").text


def fixed_cells(folder, cells, *flags):
    space = Workspace(folder)
    space.write({"n.ipynb": notebook(*cells)})
    space.run("--isolated", "--no-cache", "--fix", *flags, str(folder))
    return ["".join(cell["source"]) for cell in json.loads(space.read("n.ipynb"))["cells"]]


def test_import_goes_into_the_cell_that_needs_it(tmp_path):
    cells = [HEAD, "%%timeit\nimport json\njson.dumps(1)", "SIZE = 6", SPLIT]
    after = fixed_cells(tmp_path, cells, "--unsafe-fixes")
    assert after[:2] == cells[:2]
    assert after[2].startswith("import math\nSIZE = math.ceil(")


def test_no_import_goes_into_a_cell_magic(tmp_path):
    cells = [HEAD, f"%%capture\nSIZE = 6\nx = {SPLIT}"]
    assert fixed_cells(tmp_path, cells, "--unsafe-fixes") == cells


def test_value_that_a_cell_displays_is_not_moved_into_a_block(tmp_path):
    cells = [HEAD, "SIZE = 6", SPLIT]
    assert fixed_cells(tmp_path, cells) == cells
