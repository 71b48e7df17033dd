"""What CPython prints on a line is among the values that the abstract run has there.

The flags that a program reads are atoms, so a value counts only if its condition and its path
allow the flags as they really were. Set SHARDLINT_SEEDS to try more programs.
"""

import os
import sys
import warnings
from itertools import product, takewhile
from types import SimpleNamespace

import pytest

from shardlint.analysis import limits
from shardlint.analysis.conditions import Chance
from shardlint.analysis.values import Const, Number, Text, Truth, Unknown

from . import printing
from .random_programs import FLAGS, program

SEEDS = range(int(os.environ.get("SHARDLINT_SEEDS", "200")))
QUICK = 25
INPUTS = list(product(product([False, True], repeat=FLAGS), [(0, [1]), (3, [2, 0, 4, 1])]))


@pytest.fixture(autouse=True)
def _no_shortcuts(monkeypatch):
    """Past these limits the interpreter leaves work out by design. test_limits.py has those."""
    for name in ("CHEAP_PASS", "REPEAT_STEPS", "ASSUMED_DEPTH"):
        monkeypatch.setattr(limits, name, 10**6)


def _real(code, flags, number, rows):
    """Each row that prints, with each value, up to a `raise` that ends the job."""
    printed, fatal = [], []
    given = SimpleNamespace(flag=flags.__getitem__, number=lambda: number, rows=lambda: rows)
    names = {
        "__name__": "__main__",
        "__import__": lambda *args: given,
        "print": lambda value: printed.append(
            (sys._getframe(1).f_lineno, value, sys.exc_info()[1])
        ),
    }
    try:
        exec(code, {"__builtins__": __builtins__ | names})
    except (ValueError, KeyError, AssertionError) as error:
        fatal = [error, error.__context__ or error]  # an `assert` in `finally` may replace one
    return {(row, value) for row, value, _ in takewhile(lambda each: each[2] not in fatal, printed)}


def _abstract(text):
    """The atoms of the flags, and for each row what it may print and when."""
    atoms, printed = {}, {}

    def flag(run, call):
        return Truth(atoms.setdefault(call.value(0).value, run.logic.atom(Chance.FREE)))

    def note(run, place, value):
        printed.setdefault(place[1], []).extend((run.context, *pair) for pair in run.options(value))

    run = printing.run({"main.py": text}, note, models={"given.flag": flag})
    run.logic.steps = 10**9
    return run, atoms, printed


def _covers(value, real, when):
    match value:
        case Const():
            return value.value == real
        case Truth():
            return real in (0, 1) and when & (value.cond if real else ~value.cond)
        case Number():
            return real is not None
    return isinstance(value, Unknown) and not isinstance(value, Text)


def missed(text):
    """The first real value that the run lacks, if any."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a `return` in `finally`
        code = compile(text, "main.py", "exec")
    run, atoms, printed = _abstract(text)
    for flags, others in INPUTS if not run.exhausted else ():
        known = run.logic.true
        for index, is_set in enumerate(flags):
            known &= atoms[index] if is_set else ~atoms[index]
        for row, real in _real(code, flags, *others):
            allowed = (
                (v, known & cond & context.when) for context, cond, v in printed.get(row, ())
            )
            if not any(when and _covers(value, real, when) for value, when in allowed):
                return f"line {row} prints {real} for {flags}, {others}"
    return None


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= QUICK)) for seed in SEEDS]
)
def test_real_value_is_among_the_abstract_ones(seed):
    text = program(seed)
    assert missed(text) is None, text


def test_the_run_does_not_pass_by_knowing_nothing():
    runs = [_abstract(program(seed)) for seed in SEEDS[:8]]
    values = [value for _, _, printed in runs for row in printed.values() for *_, value in row]
    assert sum(isinstance(value, Const) for value in values) > len(values) / 2
    assert not any(run.exhausted for run, _, _ in runs)
