"""Files as people really save them, and files that are not Python at all."""

import codecs
import os
import sys

import pytest

from shardlint.project import source

from .samples import ZERO_DIM

CLEAN = """\
# Zoë wrote this
from itertools import accumulate

import numpy as np


def offsets():
    sizes = np.array(3)
    return "é", list(accumulate(sizes))
"""
FIXED = CLEAN.replace("(sizes)", "(np.atleast_1d(sizes))")
SAVED = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mixed ends": lambda text: text.replace("\n", "\r\n", 3).encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "latin-1": lambda text: text.replace("wrote this", "coding: latin-1").encode("latin-1"),
    "tabs": lambda text: text.replace("    ", "\t\t\t\t").encode(),
    "form feed": lambda text: text.replace("\n\ndef", "\n\f\n\fdef").encode(),
    "line separator": lambda text: text.replace("wrote", "\u2028\x85\x1c").encode(),
    "non-ASCII names": lambda text: text.replace("sizes", "größe").encode(),
    "3.12 syntax": lambda text: (
        text.replace("offsets()", "offsets[T]()") + 'type Id = int\nprint(f"{"a"}")\n'
    ).encode(),
}


def places(work):
    return [(f["code"], f["location"], f["end_location"]) for f in work.findings()]


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_same_finding_and_same_fix_however_a_file_is_saved(work, save):
    work.write({"a.py": CLEAN})
    expected = places(work)
    work.write({"a.py": save(CLEAN)})
    assert places(work) == expected != []
    assert work.found("--fix") == []
    assert work.snapshot()["a.py"] == save(FIXED)


@pytest.mark.parametrize(
    ("data", "word"),
    [
        (b"def f(:\n", "syntax error"),
        (b"print 'two'\n", "syntax error"),
        (b"\x7fELF\0\0\1", "binary"),
        ("x = 'é'\n".encode("latin-1"), "0xe9"),
        ("x = 1\n".encode("utf-16"), "UTF-16"),
        (b"# coding: klingon\n", "klingon"),
        (b"x = " + b"(" * 5000 + b")" * 5000, "nested"),
        (b"x = " + b"-" * 100_000 + b"1", "nested"),
        (b"#" * (source.MAX_CODE_BYTES + 1), "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_file_names_the_cause_and_the_run_goes_on(work, data, word):
    work.write({"a.py": data, "b.py": ZERO_DIM})
    unreadable, other = work.findings("--select", "SHL201")
    assert (unreadable["code"], other["code"]) == ("SHL001", "SHL201")
    assert word in unreadable["message"]
    assert work.found("b.py") == work.found("--ignore", "SHL001") == ["b.py SHL201"]


def test_pipe_and_dangling_link_do_not_hang(work):
    os.mkfifo("pipe.py")
    os.symlink("absent", "link.py")
    link, pipe = (finding["message"] for finding in work.findings())
    assert "no such file" in link
    assert "not a regular file" in pipe


def test_long_elif_chain(work):
    branches = "".join(f"    elif n == {n}:\n        total = {n}\n" for n in range(1, 500))
    chain = f"def offsets(n):\n    if n == 0:\n        total = 0\n{branches}"
    work.write({"a.py": CLEAN.replace("def offsets():\n", chain)})
    assert work.found() == ["a.py SHL201"]
    assert work.found("--fix") == []


def test_import_cycle_and_recursion(work):
    work.write(
        {
            "a.py": f"from b import *\nfrom b import again, ghost\n{ZERO_DIM}again(sizes, ghost)\n",
            "b.py": "from a import *\nfrom a import ghost\ndef again(x, y): return again(y, x)\n",
        }
    )
    assert work.found() == ["a.py SHL201"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on the address space")
def test_lack_of_memory_is_named_and_not_remembered(work):
    work.write({"table.py": "T = [\n" + "(1, 2.5, 3),\n" * 100_000 + "]\n"})
    work.write({"deep.py": "x = " + "-" * 10_000 + "1\n"})
    command = 'ulimit -v 600000; exec "$0" -m shardlint -j1 --output-format concise'
    deep, table = work.spawn("sh", "-c", command, sys.executable).out.splitlines()[:2]
    assert "nested" in deep and "not enough memory" in table
    assert work.found() == ["deep.py SHL001"]
