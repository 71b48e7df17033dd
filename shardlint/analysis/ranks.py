"""The tests that come out differently on different ranks, and which ranks reach a place."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

import libcst as cst

from shardlint.analysis import calls, evidence, follow, guards, operators, splits, syntax
from shardlint.analysis.models import callbacks, naming, torch
from shardlint.analysis.refs import Guard, Ref
from shardlint.analysis.values import Clock, Rank, Value

Presence = tuple[bool | None, ...]  # for each rank of the sample job; None is "perhaps"

_RANK_NAMES = re.compile(evidence.RANK_NAMES)
_VARIABLES = sorted(naming.GLOBAL_RANK_VARIABLES | naming.LOCAL_RANK_VARIABLES)
CLOCKS = ("time.time", "time.monotonic", "time.perf_counter", "datetime.datetime.now")
ORIGINS = (
    *(*torch.GLOBAL_RANKS, "jax.process_index", *sorted(callbacks.SPAWNERS)),
    *("~" + evidence.RANK_NAMES, *(f"'{variable}'" for variable in _VARIABLES)),
)


def worth_parsing(code: str, words: Sequence[str]) -> bool:
    """Whether a rank or a time is tested here, or goes on under a name that does not say so."""
    named = "|".join(word for word in words if _RANK_NAMES.fullmatch(word)) or "(?!)"
    if any(word in ("spawn", "start_processes") for word in words):
        return True
    if any(word in ("time", "monotonic", "perf_counter", "now") for word in words):
        if re.search(r"(?:\bif|\bwhile|\breturn|=) .*(?:time|monotonic|perf_counter|now|elapsed).* [<>]", code):
            return True
    source = rf"\b(?:{named}|{'|'.join(_VARIABLES)})\b"
    tested = rf"\b(?:if|elif|while|and|or|not|return)\b[^\n]*{source}|{source}(?:\(\))? *(?:[=!<>]=|[<>]|in\b|not\b)"
    renamed = rf"^ *(?![\w.]*\b(?:{evidence.RANK_NAMES}) *[=:])[\w., ]+= *(?:int\()?[\w.]*[(\[\"']*{source}"
    return bool(re.search(tested, code) or re.search(renamed, code, re.M))


def _differs(value: Value) -> bool:
    return isinstance(value, Clock) or (isinstance(value, Rank) and len(set(value.samples)) > 1)


def tests(origin: Ref) -> Iterator[Ref]:
    """The tests of `if`, `while` and conditional expressions that split the ranks."""
    starts = [splits.variable_read(origin)]
    if callbacks.SPAWNERS & set(calls.library_calls(origin)):
        starts = [
            frame.anywhere(node)
            for frame in calls.entered(origin)
            for parameter in frame.scope.positional[:1]
            if not _RANK_NAMES.fullmatch(parameter.name.value)
            for node in frame.tree.reads(parameter.name.value)
        ]
    seen = set()
    for start in starts:
        for use in follow.uses(start, _differs, skip=_RANK_NAMES):
            if (test := _test_around(use)) and test not in seen:
                seen.add(test)
                if splits_ranks(presence([Guard(test, True)])) or splits_ranks(presence([Guard(test, False)])):
                    yield test
                    yield from _flag_tests(test)


def _test_around(use: Ref) -> Ref | None:
    while isinstance(use.parent.node, (cst.BooleanOperation, cst.UnaryOperation)):
        use = use.parent
    holder = use.parent.node
    is_test = isinstance(holder, (cst.If, cst.While, cst.IfExp)) and holder.test is use.node
    return use if is_test else None


def _flag_tests(test: Ref) -> Iterator[Ref]:
    """Tests of a flag that only some ranks set."""
    frame = test.frame
    for name, bindings in frame.scope.bindings.items():
        if len(bindings) > 1 and any(frame.tree.within(b.target, test.parent.node) for b in bindings):
            for node in frame.tree.reads(name):
                flag = _test_around(frame.anywhere(node))
                if flag and flag is not test and splits_ranks(presence([Guard(flag, True)])):
                    yield flag


def presence(conditions: Iterable[Guard]) -> Presence:
    conditions = tuple(conditions)
    return tuple(guards.all_hold(conditions, guards.World(rank=rank)) for rank in operators.RANKS)


def splits_ranks(found: Presence) -> bool:
    return False in found and any(entry is not False for entry in found)


def absent(found: Presence) -> list[int]:
    return [rank for rank in operators.RANKS if found[rank] is False]


def is_clock(test: Ref) -> bool:
    parts = (test.at(node) for node in syntax.walk(test.node) if isinstance(node, (cst.Comparison, cst.Name)))
    return any(isinstance(v, Rank) and v.kind == "clock" for part in parts for v in part.values)


def described(found: Presence) -> str:
    """Which ranks these are, in words."""
    there = [entry is not False for entry in found]
    if there == [True, False, False, False]:
        return "only rank 0"
    return "every rank but 0" if there == [False, True, True, True] else "only some ranks"
