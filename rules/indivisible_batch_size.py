from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from shardlint.backward import remainders, sizes, splits
from shardlint.backward.fixes import rounding, size_check
from shardlint.backward.refs import Ref
from shardlint.backward.rule import Report, Rule
from shardlint.findings import Fix


class IndivisibleBatchSize(Rule):
    """A size fixed in the source is split over the devices and does not divide.

    ## What it finds
    A literal, a constant, a default or an entry of an ml_collections config file that reaches a
    split over however many devices or ranks there are: a sharding, `shard_map`, a reshape, flax's
    `shard`, or `//`. It is an error if it fails on 1, 2, 4 or 8 devices and nothing checks it, or
    if it fails on one of `device-counts` even behind a check. It is silent on a size that is
    rounded up, padded or multiplied by the count, on a remainder that is handled, on replicated
    specs and one-device meshes, and on the counts that the file rules out, as by `nprocs=2` or
    `CUDA_VISIBLE_DEVICES`.

    ## Why it matters
    Every size divides by one device. On more, JAX raises "should evenly divide the shape" or
    "cannot reshape array of size", and `//` silently drops examples or gives a batch size of 0.

    ## Example
    ```python
    BATCH_SIZE = 30
    batch = jax.device_put(load(BATCH_SIZE), NamedSharding(mesh, P("data")))
    ```

    ## Remedy
    Make the size a multiple of the device count, or check it where it is set.

    ## Fix safety
    The safe fix is a check at a split that raises anyway. It names the size and the number of
    devices, and the program still stops, on the same runs and with the same type of exception. It
    stands before a reshape of an array made on the spot. Elsewhere only the split can tell what it
    accepts, so the check adds its message to the split's exception. There is no check against
    `device-counts`, and one before `//` is unsafe, because that run used to carry on.

    With `--unsafe-fixes` the size is rounded up instead: to a plain number if `device-counts` is
    set, else to a multiple of the device count. That is never safe, because file names, step counts
    and other users of the size change with it, and the devices may be asked for earlier. A size
    that a test sets is not rounded, nor a size of 1 beside a loop that reads `batch[0]`.
    """

    code = "SHL401"
    name = "indivisible-batch-size"
    origins = splits.ORIGINS
    fixable = True

    def worth_parsing(self, code: str, words: Sequence[str]) -> bool:
        return splits.worth_parsing(code, words, divisions=True)

    def check(self, origin: Ref) -> Iterator[Report]:
        stated = origin.session.options.device_counts
        for found in sizes.fixed_sizes(origin, divisions=True):
            failing = [n for n in found.fails_on if n in (stated or sizes.USUAL_COUNTS)]
            if not failing:
                continue
            tests = remainders.tests(found.fact, found.split, found.sites)
            if any(not (stated and remainders.only_raises(test)) for test in tests):
                continue
            outcome = "fails" if found.split.strict else "leaves a remainder"
            message = (
                f"batch size {found.size} is split across all devices and {outcome} on"
                f" {sizes.listed(failing)}; make it a multiple of the device count"
            )
            yield Report(found.sites[0], message, found.trail, _fix(found))


def _fix(found: sizes.FixedSize) -> Fix | None:
    """A check settles nothing on a count that the code has to run on."""
    rounded = rounding.rounded(found)
    check = (
        None if found.split.site.session.options.device_counts else size_check.checked(found.split)
    )
    if check and check.applicability == "safe":
        return replace(check, instead=rounded)
    return rounded or check
