from __future__ import annotations

from collections.abc import Iterator, Sequence

import libcst as cst

from shardlint.backward import calls, remainders, splits
from shardlint.backward.fixes import edits
from shardlint.backward.models import objects
from shardlint.backward.refs import Ref, Step
from shardlint.backward.rule import Report, Rule
from shardlint.findings import Fix


class PartialLastBatch(Rule):
    """A loader that keeps its last, short batch feeds a split over the devices.

    ## What it finds
    Batches from a torch `DataLoader` without `drop_last`, a `tf.data` pipeline without
    `drop_remainder`, or slices up to the end of an array, that reach a sharding, flax's `shard` or
    a reshape by the device count. It is silent where batches are padded or their length is tested.

    It is off by default, because the source seldom shows how long the data is. Add it to
    `extend-select` to use it.

    ## Why it matters
    The last batch has whatever is left of the data. The run stops at the end of its first epoch or
    evaluation with "cannot reshape array of size" or "should evenly divide the shape".

    ## Example
    ```python
    for batch in DataLoader(data, batch_size=4 * jax.local_device_count()):
        p_eval(shard(batch))
    ```

    ## Remedy
    Drop the remainder for training. For evaluation pad it, as flax's `pad_shard_unpad` does.

    ## Fix safety
    Unsafe: `drop_last=True` or `drop_remainder=True` leaves examples out, also on one device,
    where the run worked.
    """

    code = "SHL402"
    name = "partial-last-batch"
    default = False
    origins = splits.ORIGINS
    fixable = True

    def worth_parsing(self, code: str, words: Sequence[str]) -> bool:
        return splits.worth_parsing(code, words)

    def check(self, origin: Ref) -> Iterator[Report]:
        for split in splits.from_origin(origin):
            for fact, loader in remainders.short_batches(split):
                message = (
                    "the last batch may be short and is split over the devices; drop or pad it"
                )
                trail = [*fact.trail, Step(split.site, "split over the devices")]
                yield Report(loader, message, trail, _drop(loader))


def _drop(loader: Ref) -> Fix | None:
    if not isinstance(loader.node, cst.Call):
        return None
    given = objects.drop_argument(calls.arguments(loader))
    keyword = "drop_remainder" if loader.name in ("batch", "padded_batch") else "drop_last"
    true = cst.Name("True")
    change = edits.replace(given, true) if given else edits.set_keyword(loader, keyword, true)
    return edits.fix("Drop the last, short batch", change, safe=False)
