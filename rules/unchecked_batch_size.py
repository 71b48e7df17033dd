from __future__ import annotations

from collections.abc import Iterator, Sequence

from shardlint.backward import remainders, sizes, splits
from shardlint.backward.fixes import size_check
from shardlint.backward.refs import Ref
from shardlint.backward.rule import Report, Rule


class UncheckedBatchSize(Rule):
    """A fixed size divides on the usual device counts, and nothing checks it on the others.

    ## What it finds
    What SHL401 finds, for a size that divides on 1, 2, 4 and 8 devices and a split that raises on
    other counts. Setting `device-counts` silences it.

    ## Why it matters
    On 3 or 6 GPUs the run stops at its first batch with "should evenly divide the shape" or
    "cannot reshape array of size", far from the setting that is at fault.

    ## Example
    ```python
    parser.add_argument("--batch-size", type=int, default=64)
    batch = shard(next(loader))
    ```

    ## Remedy
    Check the size against the device count, or list the counts that you run on.

    ## Fix safety
    Safe: SHL401's check. It explains the failure, and the program still stops, on the same runs and
    with the same type of exception. In a helper it adds its message to the split's own exception,
    so replicated values, scalars and empty trees pass through as before.
    """

    code = "SHL403"
    name = "unchecked-batch-size"
    severity = "warning"
    origins = splits.ORIGINS
    fixable = True

    def worth_parsing(self, code: str, words: Sequence[str]) -> bool:
        return splits.worth_parsing(code, words)

    def check(self, origin: Ref) -> Iterator[Report]:
        for found in () if origin.session.options.device_counts else sizes.fixed_sizes(origin):
            is_usual = all(found.size % n == 0 for n in sizes.USUAL_COUNTS)
            if is_usual and found.split.strict:
                if not any(remainders.tests(found.fact, found.split, found.sites)):
                    message = (
                        f"batch size {found.size} is split across all devices unchecked and"
                        " fails on"
                        f" {sizes.listed(found.fails_on[:3])}; check it against the device count"
                    )
                    fix = size_check.checked(found.split)
                    yield Report(found.sites[0], message, found.trail, fix)
