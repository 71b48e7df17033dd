"""The tests that come out differently on different ranks, and which ranks reach a place."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import libcst as cst

from shardlint.analysis import calls, evidence, follow, guards, operators, splits, syntax
from shardlint.analysis.models import callbacks, naming, torch
from shardlint.analysis.refs import Guard, Ref
from shardlint.analysis.values import Clock, Rank, Value

Presence = tuple[bool | None, ...]  # for each rank of the sample job; None is "perhaps"

_RANK_NAMES = re.compile(evidence.RANK_NAMES)
_VARIABLES = sorted(naming.GLOBAL_RANK_VARIABLES | naming.LOCAL_RANK_VARIABLES)
CLOCKS = ("time.time", "time.monotonic", "time.perf_counter", "datetime.datetime.now")
_CLOCK_WORDS = frozenset(name.rpartition(".")[2] for name in CLOCKS)
_OPERATIONS = (
    *(cst.BooleanOperation, cst.UnaryOperation, cst.BinaryOperation),
    *(cst.Comparison, cst.ComparisonTarget),
)
ORIGINS = (
    *(*torch.GLOBAL_RANKS, "jax.process_index", *sorted(callbacks.SPAWNERS)),
    *("~" + evidence.RANK_NAMES, *(f"'{variable}'" for variable in _VARIABLES)),
)


def worth_parsing(code: str, words: Sequence[str]) -> bool:
    """Whether a rank or a time is tested here, or goes on under a name that does not say so."""
    named = "|".join(word for word in words if _RANK_NAMES.fullmatch(word)) or "(?!)"
    if any(word in ("spawn", "start_processes") for word in words):
        return True
    if any(word in _CLOCK_WORDS for word in words):
        if re.search(r"(?:\bif|\bwhile|\breturn|=) .*(?:time|monotonic|perf_counter|now|elapsed).* [<>]", code):
            return True
    source = rf"\b(?:{named}|{'|'.join(_VARIABLES)})\b"
    tested = rf"\b(?:if|elif|while|and|or|not|return)\b[^\n]*{source}|{source}(?:\(\))? *(?:[=!<>]=|[<>]|in\b|not\b)"
    renamed = rf"^ *(?![\w.]*\b(?:{evidence.RANK_NAMES}) *[=:])[\w., ]+= *(?:int\()?[\w.]*[(\[\"']*{source}"
    return bool(re.search(tested, code) or re.search(renamed, code, re.M))


def _differs(value: Value) -> bool:
    return isinstance(value, Clock) or (isinstance(value, Rank) and len(set(value.samples)) > 1)


def tests(origin: Ref, matters: Callable[[Ref], bool]) -> Iterator[Ref]:
    """The tests of `if`, `while` and conditional expressions that split the ranks.

    `matters` is a cheap look at what a test governs, and is asked before anything is evaluated.
    """
    origin.session.trusts_names = True
    for test in dict.fromkeys(filter(None, map(_test_around, _uses(origin)))):
        flags = [flag for flag in _flag_tests(test) if matters(flag)]
        if (flags or matters(test)) and _is_split(test):
            origin.session.refill()
            yield from (found for found in (test, *flags) if matters(found) and _is_split(found))


def _is_split(test: Ref) -> bool:
    return any(splits_ranks(presence([Guard(test, holds)])) for holds in (True, False))


def _uses(origin: Ref) -> Iterator[Ref]:
    """The origin, and where it goes under names that would not be origins themselves."""
    starts = [splits.variable_read(origin)]
    is_named = bool(_RANK_NAMES.fullmatch(origin.name))
    if not is_named and callbacks.SPAWNERS & set(calls.library_calls(origin)):
        starts = [
            frame.anywhere(node)
            for frame in calls.entered(origin)
            for parameter in frame.scope.positional[:1]
            if not _RANK_NAMES.fullmatch(parameter.name.value)
            for node in frame.tree.reads(parameter.name.value)
        ]
    origin.session.ration(2000 if is_named or origin.name not in _CLOCK_WORDS else 400)
    for start in starts:
        whole = _expression_around(start)
        holder = whole.parent.node
        is_stored = isinstance(holder, (cst.Assign, cst.AnnAssign, cst.Return, cst.NamedExpr))
        is_passed = isinstance(holder, cst.Arg) and (whole is not start or isinstance(start.node, cst.Call) or not is_named)
        if (is_stored or is_passed) and not _is_renamed_alike(whole):
            yield from follow.uses(start, _differs, skip=_RANK_NAMES, computed=True)
        else:
            yield start


def _is_renamed_alike(value: Ref) -> bool:
    match holder := value.parent.node:
        case cst.Assign():
            name = syntax.last_name(holder.targets[0].target)
        case cst.Arg():
            name = syntax.last_name(holder.keyword)
        case _:
            name = syntax.last_name(getattr(holder, "target", None)) or value.frame.scope.name
    return bool(_RANK_NAMES.fullmatch(name))


def _expression_around(use: Ref) -> Ref:
    while True:
        site = calls.passed_to(use)
        if site and site.name in ("int", "bool"):
            use = site
        elif isinstance(use.parent.node, _OPERATIONS):
            use = use.parent
        else:
            return use


def _test_around(use: Ref) -> Ref | None:
    whole = _expression_around(use)
    holder = whole.parent.node
    is_test = isinstance(holder, (cst.If, cst.While, cst.IfExp)) and holder.test is whole.node
    return whole if is_test else None


def _flag_tests(test: Ref) -> Iterator[Ref]:
    """Tests of a flag that only some ranks set."""
    frame = test.frame
    for name, bindings in frame.scope.bindings.items():
        is_preset = any(syntax.dotted(b.source) in ("True", "False") for b in bindings)
        if is_preset and any(frame.tree.within(b.target, test.parent.node) for b in bindings):
            for node in frame.tree.reads(name):
                flag = _test_around(frame.anywhere(node))
                if flag and flag is not test and frame.tree.order(node) > frame.tree.order(test.node):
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
