"""Settings files, and how they combine with the command line."""

import codecs

import pytest

from shardlint.engine import scheduling

from .samples import BATCH, UNSAFE_BATCH, ZERO_DIM

FILES = {"lib/sizes.py": ZERO_DIM, **BATCH}
SIZES, BATCH_SIZE = "lib/sizes.py SHL201", "train.py SHL401"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('select = ["SHL2"]', [SIZES]),
        ('select = ["SHL2"]\nextend-select = ["indivisible-batch-size"]', [SIZES, BATCH_SIZE]),
        ('ignore = ["SHL201"]', [BATCH_SIZE]),
        ('exclude = ["lib"]', [BATCH_SIZE]),
        ('extend-exclude = ["lib/*.py"]', [BATCH_SIZE]),
        ('extend-exclude = ["**/{sizes,other}.py"]', [BATCH_SIZE]),
        ("extend-exclude = ['.\\lib\\']", [BATCH_SIZE]),
        ('per-file-ignores = { "lib/*" = ["SHL2"], "train.py" = ["SHL201"] }', [BATCH_SIZE]),
        ('per-file-ignores = { "!lib/*" = ["ALL"] }', [SIZES]),
        ('per-file-ignores = { "loader.py" = ["SHL401"] }', [SIZES, BATCH_SIZE]),
        ("device-counts = [2, 3]", [SIZES]),
    ],
)
def test_key(work, text, expected):
    work.write({**FILES, "pyproject.toml": f"[tool.shardlint]\n{text}\n"})
    assert work.found() == expected


def test_unsafe_fixes_key(work):
    work.write({**UNSAFE_BATCH, "shardlint.toml": "unsafe-fixes = true"})
    assert work.found("--fix", "--no-unsafe-fixes") == [BATCH_SIZE]
    assert work.found("--fix") == []


def test_src_key_says_where_imports_start(work):
    work.write({"train.py": BATCH["train.py"], "python/loader.py": BATCH["loader.py"]})
    assert work.found() == []
    work.write({"shardlint.toml": 'src = ["python", "absent"]'})
    assert work.found() == [BATCH_SIZE]
    assert "'src' entry absent is not a folder" in work.run().err


def test_shard_attributes_key(work):
    source = """\
import pickle


class Reader:
    def __init__(self, _lane=0):
        assert _lane == 0
        self._lane = _lane

    def move(self, lane):
        self._lane = lane

    def __reduce__(self):
        return Reader, (self._lane,)
"""
    work.write({"reader.py": source})
    assert work.found() == []
    work.write({"shardlint.toml": 'shard-attributes = ["_lane"]'})
    assert work.found() in (["reader.py SHL101"], ["reader.py SHL102"])


@pytest.mark.parametrize(
    ("call", "name"),
    [
        ("mylib.sync()", "mylib.sync"),
        ("mylib.Comm().sync()", "mylib.Comm.sync"),
        ("mylib.connect().sync()", ".sync"),
    ],
)
def test_collectives_key(work, call, name):
    source = f"""\
import mylib


def finish():
    {call}


def save(local_rank):
    if local_rank == 0:
        finish()
"""
    work.write({"saving.py": source, "shardlint.toml": 'collectives = ["other.sync"]'})
    assert work.found() == []
    work.write({"shardlint.toml": f'collectives = ["{name}"]'})
    assert work.found() == ["saving.py SHL601"]


def test_precedence(work):
    work.write({**FILES, "pyproject.toml": '[tool.shardlint]\nselect = ["SHL4"]'})
    assert work.found() == [BATCH_SIZE]
    work.write({"shardlint.toml": 'ignore = ["SHL4"]', "ci/strict.toml": 'ignore = ["SHL2"]'})
    assert work.found() == [SIZES]
    assert work.found("--select", "SHL401") == [BATCH_SIZE]
    assert work.found("--isolated") == [SIZES, BATCH_SIZE]
    assert work.found("--config", "ci/strict.toml") == [BATCH_SIZE]
    assert work.found("--config", 'per-file-ignores = { "sizes.py" = ["SHL"] }') == []


def test_each_part_of_a_monorepo_has_its_own_settings(work, monkeypatch):
    work.write({"pyproject.toml": "[tool.shardlint]\ndevice-counts = [2]"})
    work.write({**BATCH, "pyproject.toml": "[tool.shardlint]\ndevice-counts = [4]"}, under="four")
    work.write({**BATCH, "pyproject.toml": "[project]\nname = 'inherits'"}, under="two")
    assert work.found() == ["four/train.py SHL401"]
    monkeypatch.chdir("two")
    assert work.found("../four") == ["../four/train.py SHL401"]


def test_bad_settings_stop_only_those_who_ask_for_them(work):
    work.write({**FILES, "other/shardlint.toml": "selct = []", "other/a.py": ""})
    assert work.found("lib") == [SIZES]
    before = work.snapshot()
    assert work.run("--fix").refused("other/shardlint.toml", "selct")
    assert work.snapshot() == before


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("selct = []", ["'selct'", "'select'"]),
        ("device_counts = [2]", ["'device_counts'", "'device-counts'"]),
        ('select = "SHL401"', ["'select'", "list"]),
        ('ignore = ["SHL410"]', ["SHL410"]),
        ("device-counts = [0]", ["'device-counts'", "positive"]),
        ("device-counts = [true]", ["'device-counts'"]),
        ('unsafe-fixes = "yes"', ["'unsafe-fixes'", "true or false"]),
        ('per-file-ignores = { "a.py" = "SHL401" }', ["'per-file-ignores'"]),
        ('per-file-ignores = { "a.py" = ["E501"] }', ["per-file-ignores", "E501"]),
        ('collectives = ["sync"]', ["'collectives'"]),
        ('shard-attributes = ["self.part"]', ["'shard-attributes'"]),
        ("select = [", ["TOML"]),
    ],
)
def test_bad_setting_is_named(work, monkeypatch, text, words):
    monkeypatch.delattr(scheduling, "search")
    work.write({**FILES, "pyproject.toml": f"[tool.shardlint]\n{text}\n"})
    done = work.run()
    assert done.refused("pyproject.toml", *words), done


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("latin-1"),
    ],
    ids=["bom", "crlf", "utf-16", "latin-1"],
)
def test_settings_as_people_save_them(work, save):
    work.write({**FILES, "pyproject.toml": save('# Zoë\n[tool.shardlint]\nignore = ["SHL4"]\n')})
    assert work.found() == [SIZES]


def test_other_tools_broken_settings_are_not_judged(work):
    work.write({**FILES, "lib/pyproject.toml": "name = {{ template }}"})
    assert work.found() == [SIZES, BATCH_SIZE]
