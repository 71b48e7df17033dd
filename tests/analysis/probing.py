"""Asks the analysis what the argument of each `probe(...)` can be.

The comment after a probe lists the constants that can reach it, or says `nothing`.
"""

import ast
import re

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.analysis.concrete.trees import Forest
from shardlint.backward import evaluate, guards
from shardlint.backward.refs import Session
from shardlint.backward.values import Const
from shardlint.project.index import Index, UnitId
from shardlint.project.outline import outline
from shardlint.settings.options import Options

from .projects import project


def check(text):
    sources = project(text)
    expected = {
        (path, row): set() if found[1] == "nothing" else set(ast.literal_eval(f"[{found[1]}]"))
        for path, source in sources.items()
        for row, line in enumerate(source.splitlines(), 1)
        if (found := re.search(r"probe\(.*  # (.+)", line))
    }
    assert expected
    assert dict(_probes(sources)) == expected


def _probes(sources):
    index = Index(sources, {path: outline(text) for path, text in sources.items()})
    forest = Forest(index)
    for path, entry in index.outlines.items():
        for key in entry.units:
            tree = forest.tree(UnitId(path, key))
            for node in syntax.walk(tree.module):
                if isinstance(node, cst.Call) and syntax.last_name(node) == "probe":
                    with Session(forest, Options(), evaluate.facts_of) as session:
                        session.refill()
                        ref = session.frame_of(tree.scope(node)).ref(node.args[0].value)
                        values = [fact.value for fact in ref.facts if guards.feasible(fact, ref)]
                        constants = {value.value for value in values if isinstance(value, Const)}
                        yield (path, ref.span()[1].row), constants
