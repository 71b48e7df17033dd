from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import calls, iteration
from shardlint.backward.fixes import array_kinds, keep_axis
from shardlint.backward.models import arrays
from shardlint.backward.refs import Ref, Step
from shardlint.backward.rule import Report, Rule
from shardlint.backward.values import Scalar, Unknown
from shardlint.findings import Fix

_SEQUENCES = frozenset({"List", "Sequence", "Tuple", "list", "tuple"})


class AccumulateUnknownRank(Rule):
    """`accumulate` runs over an array of a value that is not shown to be a sequence.

    ## What it finds
    `accumulate(np.array(x))`, directly or through variables, where the source does not say what
    `x` is. Where it shows that `x` may be a scalar, SHL201 reports an error instead.

    ## Why it matters
    If a shard of one item ever makes `x` a number, the run stops with "iteration over a 0-d array".

    ## Example
    ```python
    ends = list(accumulate(np.array(config["lengths"])))
    ```

    ## Remedy
    Use `np.atleast_1d`, or annotate the value as a list or a sequence.

    ## Fix safety
    Safe only where the value is shown to be a number: under an integer `dtype`, or in a jax or
    torch array. Otherwise it is unsafe, because `atleast_1d` makes `[None]` of a missing value.
    """

    code = "SHL202"
    name = "accumulate-unknown-rank"
    severity = "warning"
    origins = iteration.ACCUMULATORS
    fixable = True

    def check(self, origin: Ref) -> Iterator[Report]:
        use = calls.arguments(origin).arg(0) if isinstance(origin.node, cst.Call) else None
        if not use or any(isinstance(value, Scalar) for value in use.values):
            return
        tests = [guard.test.node for guard in use.guards]
        tests += [use.node.test] if isinstance(use.node, cst.IfExp) else []
        if any({"issubdtype", "ndim", "shape"} & syntax.names_in(test) for test in tests):
            return
        for made, given in _conversions(use):
            if _is_unshown(given):
                message = f"nothing shows that `{given.text}` is a sequence; use atleast_1d"
                trail = [
                    Step(made, "0-d if given a number"),
                    Step(use, "`accumulate` needs an axis"),
                ]
                yield Report(use, message, trail, _fix(use, made))


def _conversions(use: Ref) -> Iterator[tuple[Ref, Ref]]:
    """Each `array(x)` that a value comes from: the call and `x`."""
    for made in (value.at for value in use.values if isinstance(value, Unknown) and value.at):
        for function, call in calls.library_calls(made).items():
            given = call.arg(0, "object", "a", "data")
            if function in arrays.CONVERSIONS and given and not call.arg(None, "ndmin"):
                yield made, given


def _fix(use: Ref, made: Ref) -> Fix | None:
    place, is_numeric = use.for_any_caller, array_kinds.converts_numbers(made.for_any_caller)
    return keep_axis.given_axis(place, use, made, is_meant=is_numeric)


def _is_unshown(given: Ref) -> bool:
    for value, _, tests, *_ in given.facts:
        if any({"isinstance", "len"} & syntax.names_in(guard.test.node) for guard in tests):
            continue
        if isinstance(value, Unknown) and not value.library and value.at:
            node = value.at.node
            annotation = node.annotation if isinstance(node, cst.Param) else None
            is_sliced = isinstance(node, cst.Subscript) and isinstance(
                node.slice[0].slice, cst.Slice
            )
            is_listed = value.at.name in ("tolist", "split") or is_sliced
            if not is_listed and not (annotation and _SEQUENCES & syntax.names_in(annotation)):
                return True
    return False
