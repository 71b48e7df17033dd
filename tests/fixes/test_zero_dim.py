"""SHL201 and SHL202: an axis is given only to what is shown to be an array of numbers."""

import pytest

from .harness import fix, fix_and_run

slow = pytest.mark.slow

EVALUATION = """
import numpy as np
import torch
from torch.utils.data import DataLoader

def evaluate(model, loader):
    out = []
    for x in loader:
        {body}
    return out

def rows(count):
    return DataLoader(torch.ones(count, 2), batch_size=4)

print(len(evaluate(torch.nn.Linear(2, 1), rows(8))))
{second}
print(len(evaluate(torch.nn.Linear(2, 1), rows(9))))
"""
SQUEEZED = "preds = model(x).squeeze()\n        out.extend(preds)"
NUMPY_MODEL = "print(len(evaluate(lambda x: x.numpy()[:, :1], rows(4))))"

OFFSETS = """
import json
from itertools import accumulate
from operator import itemgetter
import numpy as np

def ends(lengths):
    lens = np.array(lengths{dtype})
    return [str(end) for end in accumulate(lens)]

print(ends([3, 4]))
{second}
print(ends(itemgetter(*json.loads("[1]"))([3, 4])))
"""


@slow
@pytest.mark.parametrize(
    ("body", "second", "written"),
    [
        (SQUEEZED.replace(".squeeze", ".detach().numpy().squeeze"), "", "np.atleast_1d(preds)"),
        (SQUEEZED.replace(".squeeze", ".cpu().squeeze"), "", "torch.atleast_1d(preds)"),
        ("out.extend(model(x).squeeze().tolist())", "", "torch.atleast_1d(model(x).squeeze())"),
        (SQUEEZED, NUMPY_MODEL, "preds[None] if preds.ndim == 0 else preds"),
    ],
    ids=["numpy", "torch", "tolist", "another library"],
)
def test_last_batch_of_one_is_scored(tmp_path, body, second, written):
    right = "8\n4\n9\n" if second else "8\n9\n"
    trial = fix_and_run(tmp_path, EVALUATION.format(body=body, second=second), repaired=right)
    assert written in trial.text
    assert [run.stdout for run in trial.after.values()] == [right, right]
    assert not trial.left


@pytest.mark.parametrize("body", [SQUEEZED, "out.extend(model(x).squeeze().tolist())"])
def test_imports_do_not_show_the_library(tmp_path, body):
    program = EVALUATION.format(body=body, second="").partition("def rows")[0]
    assert not fix(tmp_path / "safe", program).changed
    fixed = fix(tmp_path / "unsafe", program, "--unsafe-fixes")
    assert fixed.changed
    assert not fixed.left
    assert "atleast_1d" not in fixed.text


def test_one_length_is_accumulated(tmp_path):
    right = "['3', '7']\n['4']\n"
    trial = fix_and_run(tmp_path, OFFSETS.format(dtype="", second=""), repaired=right)
    assert trial.after[4].stdout == right


@pytest.mark.parametrize("dtype", ["", ", dtype=float"])
def test_missing_value_of_another_caller_still_fails(tmp_path, dtype):
    second = 'import io\nprint(ends(json.load(io.StringIO("null"))))'
    program = OFFSETS.format(dtype=dtype, second=second)
    trial = fix_and_run(tmp_path, program)
    assert trial.changed == (not dtype)
    assert "iteration over a 0-d array" in trial.after[4].stderr


def test_caller_that_recovers_keeps_its_answer(tmp_path):
    second = "try:\n    print(ends(5))\nexcept TypeError:\n    print('one')\nraise SystemExit"
    trial = fix_and_run(tmp_path, OFFSETS.format(dtype="", second=second))
    assert trial.found
    assert trial.after[4].stdout.endswith("one\n")


@pytest.mark.parametrize(("dtype", "is_safe"), [("", False), (", float", False), (", int", True)])
@pytest.mark.parametrize("given", ["4", "null"])
def test_unknown_value_must_be_shown_to_be_a_number(tmp_path, dtype, is_safe, given):
    program = f"""
        import io, json
        from itertools import accumulate
        import numpy as np
        def ends(config):
            return [int(end) for end in accumulate(np.array(config["lengths"]{dtype}))]
        print(ends(json.load(io.StringIO('{{"lengths": [1, 2]}}'))))
        print(ends(json.load(io.StringIO('{{"lengths": {given}}}'))))
    """
    trial = fix_and_run(tmp_path, program, repaired="[1, 3]\n[4]\n")
    assert [finding["code"] for finding in trial.found] == ["SHL202"]
    assert trial.changed == is_safe
    assert (trial.after[4].returncode == 0) == (is_safe and given == "4")


def test_view_becomes_a_list_beside_a_caller_with_a_list(tmp_path):
    program = """
        import numpy as np
        def count(sizes):
            return len(np.array(sizes.values()))
        class Table:
            def values(self):
                return [1, 2, 3]
        print(len(np.array({"a": 1, "b": 2}.values())), count(Table()))
    """
    assert fix_and_run(tmp_path, program, repaired="2 3\n").after[4].stdout == "2 3\n"


@pytest.mark.parametrize(
    "picked", ["itemgetter(*ids)(lens)", "itemgetter(*ids)(lens) if ids else lens"]
)
def test_one_picked_item_is_repaired_and_settles(tmp_path, picked):
    program = f"""
        from itertools import accumulate
        from operator import itemgetter
        import numpy as np
        def ends(lens, ids):
            share = np.array({picked})
            return [int(end) for end in accumulate(share)]
    """
    fixed = fix(tmp_path, program)
    assert not fixed.left
    exec(fixed.text, module := {})
    assert [module["ends"]([3, 4], ids) for ids in ([0, 1], [1])] == [[3, 7], [4]]
