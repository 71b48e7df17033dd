"""Names that say what a value is, where the source does not show it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import configs
from shardlint.backward.refs import Fact, Ref
from shardlint.backward.values import Count, Rank, Unknown, Value

_GLOBAL = r"_{0,2}(?:get_)?(?:(?:global|world|dist|ddp|process|proc)_?)?rank|process_index|host_id"
_LOCAL = r"_{0,2}(?:get_)?local_(?:rank|process_index)"
_MAIN = (
    r"_?is_(?:main|master|primary|chief|global_zero|rank_?(?:0|zero)|world_process_zero)"
    r"(?:_(?:process|proc|rank|worker))?|(?:master|main)_process"
)
_LOCAL_MAIN = r"_?is_local_(?:main|master|primary)(?:_process)?|is_local_process_zero"
_SIZE = r"_?(?:get_)?world_size|num_processes"

RANK_NAMES = f"(?i:{_GLOBAL}|{_LOCAL}|{_MAIN}|{_LOCAL_MAIN})"
SIZE_NAMES = f"(?i:{_SIZE})"

_SAMPLES = [
    (re.compile(_GLOBAL, re.IGNORECASE), (0, 1, 2, 3)),
    (re.compile(_LOCAL, re.IGNORECASE), (0, 1, 0, 1)),
    (re.compile(_MAIN, re.IGNORECASE), (True, False, False, False)),
    (re.compile(_LOCAL_MAIN, re.IGNORECASE), (True, False, True, False)),
]
_ANY = re.compile(f"{RANK_NAMES}|{SIZE_NAMES}")
_TEST_FILE = re.compile(r"(?:^|/)(?:tests/|test_[^/]*$)|_test\.py$")
_SIGNS_OF_A_JOB = ("distributed", "dist", "world_size", "local_rank", "accelerator", "hvd")


def is_in_test(place: Ref) -> bool:
    return place.frame.scope.name.startswith("test_") or bool(_TEST_FILE.search(place.path))


def _is_open(value: Value) -> bool:
    return value == configs.OPTION or (isinstance(value, Unknown) and not value.library)


def _is_from_outside(ref: Ref) -> bool:
    scope, key = ref.frame.scope, syntax.dotted(ref.node)
    if isinstance(ref.node, cst.Name):
        # With a default, the callers have to show that they pass it at all.
        is_required = key in scope.parameters and not scope.parameters[key].default
        return is_required and key not in scope.bindings and not ref.frame.call
    return key not in scope.bindings and ref.name not in ("get_rank", "process_index")


def _is_a_size(ref: Ref) -> bool:
    """No process is rank 8 by default, though an adapter may have that rank."""
    parameter = ref.frame.scope.parameters.get(syntax.dotted(ref.node))
    default = parameter.default if parameter and ref.name == "rank" else None
    return isinstance(default, cst.Integer) and default.evaluated_value > 1


def by_name(ref: Ref, evaluate: Callable[[], Sequence[Fact]]) -> Sequence[Fact]:
    """Reads an unknown `rank`, `is_main_process` or `world_size` as what its name says."""
    if not _ANY.fullmatch(name := ref.name):
        return evaluate()
    index = ref.session.index
    if name.strip("_") == "rank" and not any(index.has_word(ref.path, w) for w in _SIGNS_OF_A_JOB):
        return evaluate()  # of a matrix, perhaps
    is_callee = getattr(ref.parent.node, "func", None) is ref.node
    is_trusted = ref.session.trusts_names and not is_callee and _is_from_outside(ref)
    facts = [ref.unknown] if is_trusted else evaluate()
    if is_callee or not any(_is_open(fact.value) for fact in facts):
        return facts
    if isinstance(ref.node, cst.Call) and ref.node.args and name.lower().endswith(("rank", "size")):
        return facts  # within some group
    if any(isinstance(fact.value, (Rank, Count)) for fact in facts) or _is_a_size(ref):
        return facts
    samples = next((found for pattern, found in _SAMPLES if pattern.fullmatch(name)), None)
    named: Value = Rank(samples, "named") if samples else Count(ref.session.counts, ref)
    return [*facts, Fact(named, loose=True)]
