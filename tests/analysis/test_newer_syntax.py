"""Syntax newer than the running Python gives a whole tree, with each node where it is written."""

import ast
import sys

import libcst as cst
import pytest

from shardlint.project.newer_syntax import lowered
from shardlint.project.outline import syntax_problem

from .projects import findings

# Each with older syntax that means the same to the analysis.
FORMS = {
    "def f[T: (int, str), *Ts, **P](a, b=g(1)): pass": "def f(a, b=g(1)): pass",
    "async def é[\n  Ü = int,  # why (\n] (a): pass": "async def é(a): pass",
    "class A[T]: x = 1": "class A: x = 1",
    "class A[\n T\n](B[T], k=v): x = 1": "class A(B[T], k=v): x = 1",
    "type Id = int": "Id = int",
    "if a: type Pair[\n T] = tuple[T, T]; b": "if a: Pair = tuple[T, T]; b",
    "try: a\nexcept* A as e: b": "try: a\nexcept A as e: b",
    "try: a\nexcept A, m.B, C,: b": "try: a\nexcept (A, m.B, C): b",
    'é = f"é{d["é"]}\\t{{{e!r:>{w["x"]}}" + z': "é = f\"é{d['é']}\\t{{{e!r:>{w['x']}}\" + z",
    'f"{f"{d["k"]}"}".upper()': "f'''{f\"{d['k']}\"}'''.upper()",
    "g('' f'{(a)}{d['k'],}{d['k']=}')": "g(f\"{a}{d['k'],}d['k']={d['k']!r}\")",
    'f"{a # why\n}{\n  b\n}"[c]': 'f"{a}{b}"[c]',
    'rf"\\d{d["k"]}"': "rf\"\\d{d['k']}\"",
    'f"{d["k"]:}"': "f\"{d['k']:}\"",
    "\fx[*a]; y = 1": "x[+a]; y = 1",
    "def f(*a: *Ts): pass": "def f(*a: +Ts): pass",
}
if hasattr(cst, "TemplatedString") and sys.version_info < (3, 14):
    FORMS |= {'t"a{b}"': 'f"a{b}"', 't"a"': 'f"a"'}
if hasattr(cst, "LazyImport"):
    FORMS |= {
        "lazy import a\nlazy from b import c": "import a\nfrom b import c",
        "[*a for a in b]": "[+a for a in b]",
        "{**a for a in b}": "{_: a for a in b}",
        "match a:\n case +1: b": "match a:\n case 1: b",
    }


@pytest.mark.parametrize("newer", FORMS)
def test_whole_tree_with_each_name_in_its_place(newer):
    tree = lowered(newer + "\n")
    assert ast.unparse(tree) == ast.unparse(ast.parse(FORMS[newer]))
    lines = newer.encode().split(b"\n")
    for node in ast.walk(tree):
        name = getattr(node, "id", None) or getattr(node, "arg", None)
        if name and name != "_":
            assert lines[node.lineno - 1][node.col_offset :].startswith(name.encode())


def test_real_error_beside_newer_syntax_is_reported():
    assert syntax_problem("type Id = int\n") is None
    assert syntax_problem("type Id = int\nx = 1 1\n")


def test_run_goes_through_newer_syntax():
    program = """\
import torch.distributed as dist
type Step = int
def wait[T](why: T) -> T:
    dist.barrier()
class Saver[T]:
    def save(self, names={"role": "rank"}):
        if f"{names["role"]}{dist.get_rank()}" == "rank0":
            print(f"{names["role"]}: {wait("é")}")
Saver().save()
"""
    [finding] = findings({"main.py": program})
    assert (finding.code, finding.location.row, finding.location.column) == ("SHL601", 8, 39)
