"""`--fix` and `--diff` with the real rules."""

import errno
import os
import stat

import pytest

from shardlint.engine import scheduling

from .samples import UNSAFE_BATCH, ZERO_DIM, ZERO_DIM_FIXED


def test_fix_applies_safe_fixes_and_counts_the_unsafe(work):
    work.write({"a.py": ZERO_DIM, **UNSAFE_BATCH})
    message = work.findings()[0]["fix"]["message"]
    assert work.run().verdict.endswith(
        "1 fixable with --fix.\n1 more fixable with --fix --unsafe-fixes.\n"
    )
    done = work.run("--fix")
    assert done.status == 1
    assert f"SHL201 {message}\nFound 2 problems (1 fixed, 1 remaining).\n1 more fixable" in done.out
    assert (work.read("a.py"), work.read("train.py")) == (ZERO_DIM_FIXED, UNSAFE_BATCH["train.py"])
    assert work.run("--fix", "--unsafe-fixes").status == 0
    assert work.found() == []


def test_exit_non_zero_on_fix(work):
    work.write({"a.py": ZERO_DIM})
    assert [work.run("--fix", "--exit-non-zero-on-fix").status for _ in range(2)] == [1, 0]


def test_json_lists_what_remains_where_it_now_is(work):
    first = ZERO_DIM.replace("print(", "print(list(accumulate(sizes)), ")
    work.write({"a.py": first, **UNSAFE_BATCH})
    assert work.findings("--fix") == work.findings() != []
    assert work.read("a.py").count("np.atleast_1d(sizes)") == 2


@pytest.mark.parametrize("name", ["a.py", "é b.py", 'new\n"line".py'])
def test_diff_writes_nothing_and_applies(work, name):
    work.write({name: ZERO_DIM.replace("\n", "\r\n").rstrip()})
    before = work.snapshot()
    done = work.run("--diff", "--fix")
    assert (done.status, done.err) == (1, "Would fix 1 problem in 1 file.\n")
    assert work.snapshot() == before
    assert work.spawn("git", "apply", "-p0", stdin=done.raw).status == 0
    assert work.read(name) == ZERO_DIM_FIXED.replace("\n", "\r\n").rstrip()


def test_empty_diff_exits_zero(work):
    work.write(UNSAFE_BATCH)
    done = work.run("--diff")
    assert (done.status, done.out) == (0, "")
    assert "--unsafe-fixes" in done.err


@pytest.mark.parametrize("text", [ZERO_DIM, ZERO_DIM_FIXED], ids=["bad", "good"])
def test_standard_input_is_fixed_to_standard_output(work, text):
    work.write({"a.py": "saved = 1\n"})
    done = work.run("--fix", "--stdin-filename", "a.py", "-", stdin=text.encode())
    assert (done.status, done.out, work.read("a.py")) == (0, ZERO_DIM_FIXED, "saved = 1\n")


def test_file_outside_the_paths_is_not_edited(work):
    work.write(UNSAFE_BATCH)
    before = work.snapshot()
    done = work.run("--fix", "--unsafe-fixes", "loader.py")
    assert (done.status, work.snapshot()) == (1, before)
    assert "(in train.py)" in done.out
    assert "outside these paths" in done.out


def test_mode_and_link_are_kept(work):
    work.write({"real.py": ZERO_DIM})
    os.chmod("real.py", 0o751)
    os.symlink("real.py", "link.py")
    assert work.run("--fix", "link.py").status == 0
    assert (os.readlink("link.py"), work.read("real.py")) == ("real.py", ZERO_DIM_FIXED)
    assert stat.S_IMODE(os.stat("real.py").st_mode) == 0o751


@pytest.mark.parametrize("target", ["../lib/a.py", "../../elsewhere.py"])
def test_link_out_of_the_paths_is_edited_only_when_named(work, target):
    os.mkdir("src")
    work.write({target: ZERO_DIM}, under="src")
    os.symlink(target, "src/a.py")
    assert (work.run("--fix", "src").status, work.read("src/a.py")) == (1, ZERO_DIM)
    assert (work.run("--fix", "src/a.py").status, work.read("src/a.py")) == (0, ZERO_DIM_FIXED)
    assert os.path.islink("src/a.py")


def test_read_only_file_is_left_alone_and_reported(work, as_owner):
    work.write({"a.py": ZERO_DIM, "b.py": ZERO_DIM})
    os.chmod("a.py", 0o444)
    done = work.run("--fix")
    assert (done.status, done.err) == (1, "shardlint: warning: a.py: not fixed: it is read-only\n")
    assert "(1 fixed, 1 remaining)" in done.out
    assert (work.read("a.py"), work.read("b.py")) == (ZERO_DIM, ZERO_DIM_FIXED)


def test_file_that_changed_meanwhile_is_left_alone(work, monkeypatch):
    def search_while_the_user_saves(*args, real=scheduling.search, **options):
        work.write({"a.py": "newer = 1\n"})
        return real(*args, **options)

    work.write({"a.py": ZERO_DIM})
    monkeypatch.setattr(scheduling, "search", search_while_the_user_saves)
    done = work.run("--fix")
    assert (done.status, work.read("a.py")) == (1, "newer = 1\n")
    assert "a.py: not fixed: it changed after it was read" in done.err


@pytest.mark.parametrize(
    ("error", "status"), [(OSError(errno.ENOSPC, "No space left"), 1), (KeyboardInterrupt(), 130)]
)
def test_write_that_stops_halfway_leaves_the_old_file(work, monkeypatch, error, status):
    def stop(descriptor):
        raise error

    work.write({"a.py": ZERO_DIM})
    before = work.snapshot()
    monkeypatch.setattr(os, "fsync", stop)
    assert (work.run("--fix").status, work.snapshot()) == (status, before)


def test_kill_leaves_the_old_file(work):
    work.write({"a.py": ZERO_DIM})
    script = """if 1:
        import os, signal
        from shardlint import cli
        os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
        cli.main(["--fix"])
    """
    assert (work.python("-c", script).status, work.read("a.py")) == (-9, ZERO_DIM)
    assert work.found() == ["a.py SHL201"]
