from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from shardlint.analysis import calls, iteration, syntax
from shardlint.analysis.models import arrays
from shardlint.analysis.refs import Ref, Step
from shardlint.analysis.values import Scalar, Unknown
from shardlint.fixes import edits
from shardlint.fixes.imports import Namer
from shardlint.rule import Report, Rule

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
    `atleast_1d` is taken as safe, since nothing shows None or an iterator.
    """

    code = "SHL202"
    name = "accumulate-unknown-rank"
    severity = "warning"
    origins = iteration.ACCUMULATORS
    fixable = True

    def check(self, origin: Ref) -> Iterator[Report]:
        for use in calls.arguments(origin).args[:1] if isinstance(origin.node, cst.Call) else ():
            tests = (syntax.names_in(guard.test.node) for guard in use.guards)
            if any(isinstance(value, Scalar) for value in use.values) or any(
                {"ndim", "shape"} & t for t in tests
            ):
                continue
            for value in use.values:
                made = value.at if isinstance(value, Unknown) else None
                for function, call in calls.library_calls(made).items() if made else ():
                    given = call.arg(0, "object", "a", "data")
                    if (
                        function in arrays.CONVERSIONS
                        and given
                        and not call.arg(None, "ndmin")
                        and _is_unshown(given)
                    ):
                        name = Namer(use)
                        change = edits.wrap(
                            use, name(function.rpartition(".")[0] + ".atleast_1d") + "(", ")"
                        )
                        fix = edits.fix(
                            "Give it an axis with `atleast_1d`", change, name.edits, safe=True
                        )
                        message = (
                            f"nothing shows that `{given.text}` is a sequence, and"
                            " `accumulate` fails on a 0-d array; use atleast_1d"
                        )
                        trail = [
                            Step(call.site, "0-d if given a number"),
                            Step(use, "`accumulate` needs an axis"),
                        ]
                        yield Report(use, message, trail, fix)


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
