"""The tests that come out differently on different ranks, and which ranks reach a place."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import calls, evidence, follow, guards, operators, splits
from shardlint.backward.models import callbacks, naming, torch
from shardlint.backward.refs import Guard, Ref
from shardlint.backward.values import Clock, Rank, Value

Presence = tuple[bool | None, ...]  # for each rank of the sample job; None is "perhaps"

_RANK_NAMES = re.compile(evidence.RANK_NAMES)
_VARIABLES = sorted(naming.GLOBAL_RANK_VARIABLES | naming.LOCAL_RANK_VARIABLES)
CLOCKS = ("time.time", "time.monotonic", "time.perf_counter", "datetime.datetime.now")
_CLOCK_WORDS = frozenset(name.rpartition(".")[2] for name in CLOCKS)
_SPAWN_WORDS = frozenset(name.rpartition(".")[2] for name in callbacks.SPAWNERS)
_TIMED = re.compile(r" [<>]=? ")
_COMPARED = re.compile(r"""[\"'\])(]* *(?:[=!]=|[<>]|in\b|not\b)""")
_TESTED = re.compile(r"\b(?:if|elif|while|and|or|not|return)\b")
_RENAMED = re.compile(
    rf"""\s*(?![\w.]*\b{evidence.RANK_NAMES} *[=:])[\w., :]+= *(?:int\()?[\w.]*[(\[\"']*"""
)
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
    if not _SPAWN_WORDS.isdisjoint(words):
        return True
    if any(
        _TIMED.search(before + after) or (" - " in after and _is_compared(before, code))
        for word in _CLOCK_WORDS.intersection(words)
        for before, after in syntax.contexts(code, word)
    ):
        return True
    return any(
        _COMPARED.match(after) or _TESTED.search(before) or _RENAMED.fullmatch(before)
        for word in words
        if word not in _CLOCK_WORDS
        for before, after in syntax.contexts(code, word)
    )


def _is_compared(before: str, code: str) -> bool:
    """Whether the variable that a line assigns is compared with something."""
    variable = before.partition(" = ")[0].strip()
    return " = " in before and any(f"{variable} {sign}" in code for sign in "<>")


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
    origin.session.ration(1200 if is_named or origin.name not in _CLOCK_WORDS else 400)
    for start in starts:
        if _travels(start, is_named):
            yield from follow.uses(start, _differs, skip=_RANK_NAMES, computed=True)
        else:
            yield start


def _travels(start: Ref, is_named: bool) -> bool:
    """Whether a value, or a verdict on it, is stored or passed under a name that is no origin."""
    whole = _expression_around(start)
    is_verdict = not isinstance(whole.node, cst.BinaryOperation) or "%" in whole.text
    if not (is_verdict or start.name in _CLOCK_WORDS) or _is_renamed_alike(whole):
        return False  # an offset or a seed
    if isinstance(whole.parent.node, cst.Arg):
        return whole is not start or not is_named or isinstance(start.node, cst.Call)
    return isinstance(whole.parent.node, (cst.Assign, cst.AnnAssign, cst.Return, cst.NamedExpr))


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
        is_preset = any(syntax.dotted(b.source) in ("True", "False", "None") for b in bindings)
        if is_preset and any(frame.tree.within(b.target, test.parent.node) for b in bindings):
            for node in frame.tree.reads(name):
                flag = _test_around(frame.anywhere(node))
                if (
                    flag
                    and flag is not test
                    and frame.tree.order(node) > frame.tree.order(test.node)
                ):
                    yield flag


def presence(conditions: Iterable[Guard]) -> Presence:
    conditions = tuple(conditions)
    return tuple(guards.all_hold(conditions, guards.World(rank=rank)) for rank in operators.RANKS)


def splits_ranks(found: Presence) -> bool:
    return False in found and any(entry is not False for entry in found)


def absent(found: Presence) -> list[int]:
    return [rank for rank in operators.RANKS if found[rank] is False]


def is_clock(test: Ref) -> bool:
    parts = (
        test.at(node)
        for node in syntax.walk(test.node)
        if isinstance(node, (cst.Comparison, cst.Name))
    )
    return any(isinstance(v, Rank) and v.kind == "clock" for part in parts for v in part.values)


def subject(test: Ref, there: Presence) -> str:
    """The ranks that a test lets through, as the subject of a sentence in the singular."""
    if is_clock(test):
        return "a rank whose clock differs"
    admitted = [entry is not False for entry in there]
    if admitted == [True, False, False, False]:
        return "only rank 0"
    return "every rank but 0" if admitted == [False, True, True, True] else "only part of the job"
