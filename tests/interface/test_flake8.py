"""The plugin, under the real flake8."""

import os

import pytest

from .samples import BATCH, LAUNCHED, TRAIN, ZERO_DIM, with_comment

pytestmark = pytest.mark.slow

FLAKE8 = ("-m", "flake8", "--select", "SHL")


def expected(work):
    line = "./{filename}:{location[row]}:{location[column]}: {code} {message}"
    return [line.format(**finding) for finding in work.findings()]


def codes(done):
    return [f"{line.partition(':')[0]} {line.split()[1]}" for line in done.out.splitlines()]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_share_one_analysis(work, tmp_path, method):
    accented = ZERO_DIM.replace("print(", "print('é', ")
    work.write({**BATCH, "a.py": accented, "pkg/b.py": "\ufeff" + ZERO_DIM.replace("\n", "\r\n")})
    # A spawned worker imports this script too, so its searches would be counted as well.
    (tmp_path / "counting.py").write_text(f"""if 1:
        import multiprocessing, sys
        from flake8.main.cli import main
        from shardlint.engine import scheduling

        def counted(*args, real=scheduling.search, **options):
            print("searched", file=sys.stderr)
            return real(*args, **options)

        scheduling.search = counted
        if __name__ == "__main__":
            multiprocessing.set_start_method("{method}")
            sys.exit(main())
    """)
    (tmp_path / "temporary").mkdir()
    env = {**os.environ, "TMPDIR": str(tmp_path / "temporary")}
    done = work.python(str(tmp_path / "counting.py"), "--select=SHL", "--jobs=2", env=env)
    assert done.out.splitlines() == expected(work)
    assert (len(codes(done)), done.status, done.err) == (3, 1, "searched\n")
    assert not os.listdir(tmp_path / "temporary")


def test_finding_is_reported_at_its_primary_location(work):
    work.write(BATCH)
    assert codes(work.python("-m", "flake8", "--extend-ignore=F", "train.py")) == [
        "train.py SHL401"
    ]
    assert codes(work.python(*FLAKE8, "loader.py")) == []


def test_finding_in_a_script_is_reported_at_its_first_step_in_python(work):
    work.write({**LAUNCHED, "run.sh": "torchrun --nproc-per-node 8 fit.py 30"})
    (line,) = work.python(*FLAKE8, "fit.py").out.splitlines()
    assert line.startswith("fit.py:7:") and line.endswith("(set at run.sh:1:36)")


def test_standard_input_is_laid_over_the_project(work):
    work.write({**BATCH, "train.py": ""})
    args = (*FLAKE8, "--stdin-display-name", "train.py", "-")
    assert work.python(*args, stdin=f"\n{TRAIN}".encode()).out.startswith("train.py:7:14: SHL401")
    work.write(BATCH)
    assert codes(work.python(*args, stdin=b"")) == []
    assert codes(work.python(*FLAKE8, "-", stdin=ZERO_DIM.encode())) == ["stdin SHL201"]


def test_comments_and_settings(work):
    work.write(
        {"a.py": with_comment("# noqa: SHL201"), "b.py": with_comment("# shardlint: ignore")}
    )
    work.write({**BATCH, "shardlint.toml": "device-counts = [2]"})
    assert codes(work.python(*FLAKE8)) == []
    assert codes(work.python(*FLAKE8, "--disable-noqa")) == ["./a.py SHL201"]
    work.write({"shardlint.toml": "device-count = [2]"})
    assert work.python(*FLAKE8).refused("shardlint.toml", "device-counts")
    assert work.python("-m", "flake8", "--select", "E9").status == 0


def test_internal_error_costs_one_file(work):
    work.write({"a.py": ZERO_DIM, "b.py": ZERO_DIM, "c.py": "import os\n"})
    script = """if 1:
        import sys
        from flake8.main.cli import main
        from shardlint.engine import catalog

        rule = catalog.load()["SHL201"]

        def check(origin, real=rule.check):
            assert origin.span()[0] != "a.py"
            return real(origin)

        rule.check = check
        sys.exit(main(["--select=SHL,F401"]))
    """
    done = work.python("-c", script)
    assert codes(done) == ["./a.py SHL001", "./b.py SHL201", "./c.py F401"]
    assert "internal error" in done.out


def test_failure_of_the_whole_analysis_keeps_flake8s_own_results(work):
    work.write({"c.py": "import os\n"})
    script = (
        "from shardlint.engine import scheduling; del scheduling.search;"
        "import flake8.__main__ as m; m.main()"
    )
    assert codes(work.python("-c", script)) == ["./c.py F401", "./c.py SHL001"]


def test_flake8s_python_api(work, tmp_path):
    (tmp_path / "outside.py").write_text(ZERO_DIM)
    script = """if 1:
        from flake8.api.legacy import get_style_guide
        get_style_guide(select=["SHL"]).check_files(["../outside.py"])
    """
    assert codes(work.python("-c", script)) == ["../outside.py SHL201"]


def test_no_linted_file_is_imported(work):
    """Any module that flake8 does not load itself could be one that the plugin needs."""
    listing = "import sys; from flake8.main import cli; print(*sys.modules)"
    loaded = {name.partition(".")[0] for name in work.python("-c", listing).out.split()}
    names = {"libcst", "pathspec", "tomllib", "hashlib", "dataclasses", "difflib", "mmap"} - loaded
    work.write({f"{name}.py": f"open('{name}.ran', 'w')\n" for name in names})
    work.write({"a.py": ZERO_DIM, "shardlint.toml": "", ".gitignore": "runs"})
    assert codes(work.python(*FLAKE8, "-j1", "a.py")) == ["a.py SHL201"]
    assert codes(work.python(*FLAKE8, "-", stdin=ZERO_DIM.encode())) == ["stdin SHL201"]
    assert "libcst" in names and not list(work.root.glob("*.ran"))
