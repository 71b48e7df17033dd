"""Which program a command starts, with which words, and where those are written."""

import subprocess
import sys

import pytest

from shardlint.jobs.launches import limits, reading, storing

from .reading import arguments, index_of, starts


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ('python train.py --a $DATA --b=$X $MORE "$@"', ["--a", "?", "?", "*", "*"]),
        ("python train.py --n $(nproc) --m ${1:-8} --k $1", ["--n", "?", "--m", "8", "--k", "?"]),
        (
            "D=<your path>\npython train.py --d $D --n <NUM_GPUS> --b 4",
            ["--d", "?", "--n", "?", "--b", "4"],
        ),
        ("python train.py --b 4 <in.txt >out.txt", ["--b", "4"]),
        ('if [ -z "$B" ]; then B=4; fi; python train.py --b $B', ["--b", "4"]),
        ('B=4; if [ "$BIG" ]; then B=8; fi; python train.py --b $B', ["--b", "?"]),
        ("B=4; while true; do python train.py --b $B; B=8; done", ["--b", "?"]),
        ("B=4; read B; python train.py --b $B", ["--b", "?"]),
        ("B=4; ((B++)); python train.py --b $B", ["--b", "?"]),
        ("for b in {1..4}; do python train.py --b $b; done", ["--b", "?"]),
        ("# a\0\npython train.py --b 4", ["--b", "4"]),
        ("never_called() { python train.py --b 4; }", ["--b", "4"]),
        ("python train.py --b 4 --shape=(1,2) --c 5", ["--b", "4", "--shape=", "*"]),
        ('H=$(cd "$(dirname "$0")" && pwd); python $H/train.py $H/a.yaml', ["./a.yaml"]),
    ],
)
def test_what_the_script_leaves_open_is_unknown(script, expected):
    assert arguments({"run.sh": script}) == [expected]


@pytest.mark.parametrize(
    "command",
    [
        "python3.12 -u -W ignore ./train.py",
        "./train.py",
        "python -m train",
        "torchrun --standalone --nproc-per-node 2 -m train",
        "torchrun -m --standalone train",
        "python -m torch.distributed.launch --use_env train.py",
        "accelerate launch --multi_gpu train.py",
        "deepspeed --module train",
        "uv run --with x train.py",
        "uv run -m train",
        "poetry run python train.py",
        "srun --gres gpu:2 singularity exec --nv a.sif python train.py",
        "nohup $PYTHON $REPO/train.py",
        "fit",
    ],
)
def test_ways_to_start_a_program(command):
    scripts = '[project.scripts]\nfit = "train:main"'
    assert arguments({"run.sh": f"{command} -m x.py", "pyproject.toml": scripts}) == [
        ["-m", "x.py"]
    ]


@pytest.mark.parametrize(
    "command",
    [
        "echo python train.py",
        "# python train.py",
        "python -m pytest train.py",
        "python -c 'import train' train.py",
        "python elsewhere.py train.py",
        "accelerate config train.py",
        "uv add train.py",
        "cp train.py other.py",
        "N=1; if [ $N -gt 1 ]; then python train.py; fi",
    ],
)
def test_commands_that_start_none(command):
    assert starts({"run.sh": command}) == []


@pytest.mark.parametrize(
    ("name", "text", "program", "folder"),
    [
        ("a/run.sh", "python train.py", "a/train.py", "a"),
        ("scripts/run.sh", "python train.py", "train.py", ""),
        ("a/run.sh", 'cd "$(dirname "$0")/.."; python train.py', "train.py", ""),
        ("run.sh", "cd a && python train.py", "a/train.py", "a"),
        ("README.md", "    git clone URL/a\n    cd a\n    python train.py", "train.py", ""),
        ("README.md", "    python only.py", "b/c/only.py", "b/c"),
        ("docs/use.md", "    python -m b.c.only", "b/c/only.py", ""),
    ],
)
def test_where_a_command_is_typed(name, text, program, folder):
    files = {name: "#\n" + text, "a/train.py": "", "b/c/only.py": ""}
    assert [(each.program, each.launch.folder) for each in starts(files)] == [(program, folder)]


def test_script_is_followed_with_its_callers_arguments():
    files = {
        "README.md": "```\nSEED=1 bash tools/dist.sh big.yaml 4 --amp\n```",
        "tools/env.sh": "LR=0.1",
        "tools/dist.sh": """
            source "$(dirname "$0")/env.sh"
            torchrun --nproc_per_node=$2 $(dirname "$0")/../train.py $1 $LR $SEED ${@:3}
            """,
    }
    assert arguments(files) == [["big.yaml", "0.1", "1", "--amp"], ["*", "0.1", "*", "*"]]
    called = starts(files)[0]
    assert (called.launch.at.path, called.machines.per_host) == ("README.md", 4)


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        (
            "```console\n$ python train.py \\\n>   --b 4\nit's done\n$ python train.py\n```",
            [["--b", "4"], []],
        ),
        (
            "```bash\npython train.py \\ \n  # why\n  --a 1 \\  # why\n  --b 4\n```",
            [["--a", "1", "--b", "4"]],
        ),
        ("~~~\npython train.py # why\n  --b 4\n~~~", [["--b", "4"]]),
        ("```sh\npython train.py --b 4 [--amp] ...\n```", [["--b", "4", "*", "*"]]),
        ("```\nexport B=4\n```\nThen:\n```\npython train.py --b $B\n```", [["--b", "4"]]),
        ("<details>\n```bash\n!python train.py --b 4\n```\n</details>", [["--b", "4"]]),
        ("Run python train.py --b 4.\n```yaml\npython train.py\n```", []),
    ],
)
def test_markdown_as_people_write_it(block, expected):
    assert arguments({"README.md": block}) == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("run.sh", "# caf\u00e9\necho \u4e2d; B=${B:-30}\npython train.py --b=$B"),
        ("run.sh", 'C="python train.py\\\n --b=30"\nsrun bash -c "$C"'),
        ("README.md", "1. Train:\n\n   > ```sh\n   > $ python train.py --b='30'\n   > ```"),
        ("Makefile", "B ?= 30  # rows\nF = --b=$(B)\nall:\n\tpython train.py $(F)"),
    ],
)
def test_value_keeps_the_place_where_it_is_written(name, text):
    (start,) = starts({name: text})
    path, first, last = start.launch.arguments[0].option()[1].origin.at
    assert (path, text.split("\n")[first.row - 1][first.column - 1 : last.column - 1]) == (
        name,
        "30",
    )


def test_reading_survives_the_cache():
    found = reading.in_files(index_of({"run.sh": 'export A=1; deepspeed train.py --a=$A "$@"'}))
    assert found.starts and storing.load(storing.dump(found)) == found


@pytest.mark.parametrize(
    ("name", "text", "launches"),
    [
        ("run.sh", "python train.py\n" * 300, limits.LAUNCHES_IN_FILE),
        ("run.sh", "python train.py\nf() { f; f; f; f; f; f; }; f", 1),
        ("run.sh", "python train.py\n" + "( " * 3000 + "true" + " )" * 3000, 1),
        ("Makefile", "A = " + "$(A)" * 9 + "\nall:\n\tpython train.py\n\techo $(A)", 1),
    ],
    ids=["launches", "recursion", "nesting", "make"],
)
def test_limit_is_named_and_keeps_what_came_before(name, text, launches):
    found = reading.in_files(index_of({name: text}))
    assert (len(found.starts), [path for path, _ in found.gaps]) == (launches, [name])


@pytest.mark.parametrize(
    "growth", ["A=$A$A", "A+=$A", "A=$((A * A))", 'A=("${A[@]}" "${A[@]}" $X)']
)
def test_value_that_grows_without_end_is_cut(growth):
    script = "A=99\n" + f"{growth}\n" * 20 + "python train.py --a $A"
    assert arguments({"run.sh": script})[0][1] == ("99" if "@" in growth else "?")


def test_parsers_are_not_imported_for_files_without_a_launch():
    code = (
        "import sys; from launches.reading import starts\n"
        "starts({'README.md': '```\\npython -m venv x\\n```', 'a.sh': 'git commit -m x'})\n"
        "sys.exit(any(name in sys.modules for name in ('markdown_it', 'tree_sitter', 'yaml')))"
    )
    tests = __file__.rpartition("launches")[0]
    assert subprocess.run([sys.executable, "-c", code], cwd=tests).returncode == 0
