"""Which files are checked, and which project they belong to."""

import os
import random
from itertools import product

import pytest

import shardlint
from shardlint.project import survey

from .samples import BATCH, LOADER, TRAIN, ZERO_DIM

BROKEN = "x = (\n"


def names(work, *args):
    return [finding["filename"] for finding in work.findings(*args)]


def test_gitignore(work):
    files = ["a.py", "runs/a.py", "gen_a.py", "gen_kept.py", "lib/b.py", "lib/c.py", "mine.py"]
    work.write(dict.fromkeys(files, BROKEN))
    work.git("init")
    work.write(
        {".gitignore": "\ufeff/runs/\r\ngen_*\r\n!gen_kept.py\r\n", "lib/.gitignore": "b.py"}
    )
    work.write({".git/info/exclude": "mine.py\n"})
    assert names(work) == ["a.py", "gen_kept.py", "lib/c.py"]
    assert names(work, "runs", "gen_a.py") == ["gen_a.py", "runs/a.py"]


@pytest.mark.parametrize("seed", range(20))
def test_gitignore_agrees_with_git(work, seed):
    patterns = [
        "*",
        "*/",
        "a",
        "a/",
        "/a",
        "a/*",
        "a/**",
        "a/**/",
        "**/b",
        "a/b/",
        "*.py",
        "/x.py",
        "a/**/x.py",
        "[xy].py",
        "**",
        "*/x.py",
    ]
    chance = random.Random(seed)
    folders = ["/".join(parts) for depth in range(4) for parts in product("ab", repeat=depth)]
    for folder in folders:
        work.write({"x.py": b"\0", "y.py": b"\0"}, under=folder)
    for folder in ("", "a"):
        lines = (chance.choice(["", "!"]) + pattern for pattern in chance.sample(patterns, 3))
        work.write({".gitignore": " \n".join(lines)}, under=folder)
    work.git("init")
    kept = work.spawn("git", "ls-files", "--others", "--exclude-standard", "*.py").out.split()
    assert names(work) == sorted(kept)


CLASSES = "alnum alpha blank cntrl digit graph lower print punct space upper xdigit nonesuch"
BRACKETS = [
    *(f"[[:{name}:]]" for name in CLASSES.split()),
    *("[![:digit:]a]", "[^[:upper:][:punct:]]", "[[:digit:]-z]", "[[:digit:]", "[:digit:]", "[[:]"),
    *("[]a]", "[!]]", "[a-]", "[-a]", "[z-a]", r"[\]]", r"[\\]", r"[Z-\]]", r"\[", "[", "[\\!^]"),
    *("[a/]", "[+-9]", "[&&~~]", "?", "??", "[é]", "[é][é]", "é"),
]


def test_gitignore_brackets_agree_with_git(work):
    for number, pattern in enumerate(BRACKETS):
        files = {f"x{character}.py": b"\0" for character in "azFZ7 \t-][!^:&\\é"}
        work.write({**files, ".gitignore": f"x{pattern}.py\n"}, under=str(number))
    work.git("init")
    kept = work.spawn("git", "ls-files", "-z", "--others", "--exclude-standard", "*.py").out
    assert {finding.filename for finding in shardlint.check()} == set(kept.split("\0")[:-1])


def test_linked_worktree_shares_the_repositorys_excludes(work, monkeypatch):
    work.git("init")
    work.git("commit", "--allow-empty", "-m", "Start")
    work.git("worktree", "add", "../linked")
    work.write({".git/info/exclude": "/mine.py\n"})
    work.write({"a.py": BROKEN, "mine.py": BROKEN}, under="../linked")
    kept = work.spawn("git", "-C", "../linked", "ls-files", "--others", "--exclude-standard").out
    monkeypatch.chdir("../linked")
    assert names(work) == kept.split() == ["a.py"]


def test_usual_excludes(work):
    skipped = [".venv", "build", "node_modules", ".ipynb_checkpoints", "py311", "lib/site-packages"]
    work.write({f"{folder}/a.py": BROKEN for folder in skipped})
    work.write({"py311/pyvenv.cfg": "", "._a.py": b"\0", "dist/__init__.py": BROKEN})
    assert names(work) == ["dist/__init__.py"]


def test_named_file_is_checked_unless_excludes_are_forced(work):
    work.write({"vendor/a.py": BROKEN, "shardlint.toml": 'extend-exclude = ["vendor"]'})
    assert names(work, "vendor/a.py") == ["vendor/a.py"]
    done = work.run("--force-exclude", "--quiet", "vendor/a.py")
    assert (done.status, done.out, done.err) == (0, "", "")


def test_script_without_a_suffix_is_checked_when_named(work):
    work.write({"bin/train": ZERO_DIM})
    assert "no Python files" in work.run().err
    assert work.found("bin/train") == ["bin/train SHL201"]


def test_links_neither_loop_nor_double(work):
    work.write({"lib/a.py": ZERO_DIM})
    for link, target in {"lib/up": "..", "loop": "loop", "b.py": "lib/a.py", ".#a.py": "x"}.items():
        os.symlink(target, link)
    assert names(work) == names(work, "b.py") == ["lib/a.py"]


def test_spaces_and_accents(work):
    work.write(BATCH, under="mes données/été 2")
    assert names(work, "mes données") == ["mes données/été 2/train.py"]


@pytest.mark.parametrize(
    ("loader", "module"),
    [
        ({"space/data/loader.py": LOADER}, "space.data.loader"),
        ({"src/pkg/__init__.py": "", "src/pkg/loader.py": LOADER}, "pkg.loader"),
        ({"libs/x/pyproject.toml": "", "libs/x/src/pkg/__init__.py": LOADER}, "pkg"),
    ],
    ids=["namespace", "src", "monorepo"],
)
def test_layout(work, loader, module):
    work.write({**loader, "scripts/train.py": TRAIN.replace("from loader", f"from {module}")})
    assert names(work, list(loader)[-1]) == names(work, "scripts") == ["scripts/train.py"]


def test_stray_script_gets_its_siblings_and_imports(loose):
    loose.write({"train.py": TRAIN.replace("loader", "data.loader"), "data/loader.py": LOADER})
    loose.write(BATCH, under="other")
    assert names(loose, "train.py") == ["train.py"]
    assert names(loose, "other/loader.py") == ["other/train.py"]


def test_unmarked_package_gets_the_folder_above_it(loose, monkeypatch):
    loose.write({"pkg/__init__.py": "", "pkg/loader.py": LOADER})
    loose.write({"scripts/train.py": TRAIN.replace("loader", "pkg.loader")})
    monkeypatch.chdir("pkg")
    assert names(loose) == ["../scripts/train.py"]


def test_home_folder_is_never_a_project(work, monkeypatch):
    monkeypatch.setenv("HOME", str(work.root))
    work.write({"loader.py": LOADER, "unrelated/train.py": TRAIN})
    assert names(work, "loader.py") == []
    assert not (work.root / ".shardlint_cache").exists()


def test_separate_and_nested_repositories(loose):
    for folder in ("one", "two", "two/inner"):
        loose.write({**BATCH, ".git/HEAD": ""}, under=folder)
    assert names(loose) == ["one/train.py", "two/inner/train.py", "two/train.py"]


def test_past_the_file_limit_only_imports_are_followed(work, monkeypatch):
    monkeypatch.setattr(survey, "MAX_PROJECT_FILES", 2)
    work.write({**BATCH, "other.py": ""})
    assert names(work, "train.py") == ["train.py"]
    assert names(work, "loader.py") == []
    assert "more than 2 files" in work.run("train.py").err


def test_folder_that_cannot_be_listed(work, monkeypatch):
    scandir = os.scandir

    def denying(path):
        if str(path).endswith("private"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    work.write({"private/a.py": "", "z.py": ZERO_DIM})
    monkeypatch.setattr(os, "scandir", denying)
    assert work.found() == ["private SHL001", "z.py SHL201"]
    assert work.found("z.py") == ["z.py SHL201"]
