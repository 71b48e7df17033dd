"""Linting and fixing Jupyter notebooks."""

import json

import pytest

from .samples import LOADER, TRAIN, notebook

MARKDOWN = {"cell_type": "markdown", "metadata": {}, "source": ["accumulate(sizes)"]}
CELLS = (
    "!pip install numpy \\\n  jax\nfrom itertools import accumulate\n\nimport numpy as np",
    MARKDOWN,
    "%%bash\nfor f in *; do echo $f; done",
    "%matplotlib inline\nsizes = np.array(3)\nnp.array?\nfiles = !ls\nif files:\n    !ls",
    "%%time\nodd = (7\n  % 2)\nprint('é', list(accumulate(sizes)))",
)
FIXED = (*CELLS[:-1], CELLS[-1].replace("(sizes)", "(np.atleast_1d(sizes))"))


def test_finding_runs_across_cells(work):
    work.write({"a.ipynb": notebook(*CELLS)})
    [finding] = work.findings()
    assert (finding["code"], finding["cell"], finding["location"]["row"]) == ("SHL201", 5, 4)
    assert (4, 2) in [(step["cell"], step["location"]["row"]) for step in finding["related"]]
    out = work.run().out
    assert out.startswith("a.ipynb:cell 5:4:")
    assert "4 | print('é', list(accumulate(sizes)))\n" in out


def test_suffix_may_be_in_capitals(work):
    work.write({"A.IPYNB": notebook(*CELLS)})
    assert work.found() == ["A.IPYNB SHL201"]


def test_notebook_imports_the_project(work):
    work.write({"train.ipynb": notebook(*TRAIN.split("\n\n")), "loader.py": LOADER})
    assert work.found("loader.py") == ["train.ipynb SHL401"]


def test_ci_formats_do_not_pass_a_cell_row_off_as_a_file_row(work):
    work.write({"a.ipynb": notebook(*CELLS)})
    assert "file=a.ipynb::a.ipynb:cell 5:4:" in work.run("--output-format", "github").out
    [result] = json.loads(work.run("--output-format", "sarif").out)["runs"][0]["results"]
    assert result["message"]["text"].startswith("cell 5, line 4: ")
    assert result["locations"][0]["physicalLocation"]["region"]["startLine"] == 1


@pytest.mark.parametrize("style", [{}, {"indent": 2}, {"separators": (",", ":")}], ids=str)
@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=repr)
def test_fix_changes_only_the_cells_source(work, style, newline):
    work.write({"a.ipynb": notebook(*CELLS, **style).replace("\n", newline)})
    assert work.found("--fix") == []
    assert work.read("a.ipynb") == notebook(*FIXED, **style).replace("\n", newline)


def test_fix_that_adds_an_import(work):
    cells = TRAIN.replace("import jax\n", "%load_ext autoreload\n").split("\n\n")
    work.write({"train.ipynb": notebook(*cells), "loader.py": LOADER})
    assert work.found("--fix", "--unsafe-fixes") == []
    after = ["".join(cell["source"]) for cell in json.loads(work.read("train.ipynb"))["cells"]]
    assert "%load_ext autoreload\n" in after[0]
    assert "".join(after).count("import jax") == 1
    assert work.read("train.ipynb") == notebook(*after)


def test_comment_in_a_cell_suppresses(work):
    work.write({"a.ipynb": notebook(*CELLS[:-1], CELLS[-1] + "  # noqa: SHL201")})
    assert work.found() == []


def test_syntax_error_names_its_cell(work):
    work.write({"a.ipynb": notebook("x = 1", MARKDOWN, "await x\ny = = 2")})
    [finding] = work.findings()
    assert (finding["code"], finding["cell"], finding["location"]["row"]) == ("SHL001", 3, 2)


@pytest.mark.parametrize("text", ["", notebook(), notebook("x <- (", language="R")])
def test_notebook_without_python_is_clean(work, text):
    work.write({"a.ipynb": text})
    assert work.found() == []


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("{", "JSON"),
        ("[]", "cells"),
        ('{"worksheets": []}', "old"),
        ('{"cells": [1]}', "cell 1"),
        (notebook({"cell_type": "Code", "source": ""}), "cell 1"),
    ],
)
def test_broken_notebook_names_the_cause(work, text, word):
    work.write({"a.ipynb": text})
    [finding] = work.findings()
    assert finding["code"] == "SHL001"
    assert word in finding["message"]
