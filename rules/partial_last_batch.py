from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import libcst as cst

from shardlint.analysis import calls, guards, sizes, splits, syntax
from shardlint.analysis.models import objects
from shardlint.analysis.refs import Fact, Ref, Step
from shardlint.analysis.splits import Split
from shardlint.analysis.values import Array, Const, Count
from shardlint.findings import Fix
from shardlint.fixes import edits
from shardlint.rule import Report, Rule


class PartialLastBatch(Rule):
    """A loader that keeps its last, short batch feeds a split over the devices.

    ## What it finds
    Batches from a torch `DataLoader` without `drop_last`, a `tf.data` pipeline without
    `drop_remainder`, or slices up to the end of an array, that reach a sharding, flax's `shard` or
    a reshape by the device count. It is silent where batches are padded or their length is tested.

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
    Unsafe: `drop_last=True` or `drop_remainder=True` leaves examples out, also on one device.
    """

    code = "SHL402"
    name = "partial-last-batch"
    origins = splits.ORIGINS
    fixable = True

    def worth_parsing(self, code: str, words: Sequence[str]) -> bool:
        return splits.worth_parsing(code, words)

    def check(self, origin: Ref) -> Iterator[Report]:
        for split in splits.from_origin(origin):
            for fact in () if split.of_size else split.fact.then(sizes.batches(split.subject)):
                batch = fact.value
                if isinstance(batch, Array) and batch.kind == "ragged" and batch.origin:
                    if (
                        guards.feasible(fact, split.site)
                        and not _is_handled(fact, split)
                        and not _comes_out_even(batch)
                    ):
                        message = (
                            "the last batch may be short and is split across all devices;"
                            " drop or pad the remainder"
                        )
                        trail = [*fact.trail, Step(split.site, "split over the devices")]
                        yield Report(batch.origin, message, trail, _drop(batch.origin))


def _is_handled(fact: Fact, split: Split) -> bool:
    index, made_in = split.site.session.index, fact.trail[0].at.frame.tree.id
    if any(
        re.search(r"(?i)(?<![a-z])pad(?!ded_(?:batch|shapes)|ding\w*\s*=|_token)", index.code(u))
        for u in sizes.units_on_the_way(fact, split.site)
        if u != made_in or u == split.site.frame.tree.id
    ):
        return True
    tests = (guard.test.node for guard in (*fact.guards, *guards.context(split.site)))
    if any({"len", "shape", "size"} & syntax.names_in(test) for test in tests):
        return True
    loader = getattr(fact.value, "origin", None)
    collate = (
        isinstance(loader.node, cst.Call) and calls.arguments(loader).arg(None, "collate_fn")
        if loader
        else None
    )
    if collate and "pad" in collate.text.lower():
        return True
    return any(
        not sizes.only_raises(test) or "len" in syntax.names_in(test.node)
        for test in sizes.remainder_tests(fact, split)
    )


def _comes_out_even(batch: Array) -> bool:
    """Whether the data's length is known, and its remainder divides on every device count."""
    assert batch.origin
    size = batch.dims[0].values[0]
    if isinstance(size, Const) and size.value == 1:
        return True
    node = batch.origin.node
    data = (
        calls.arguments(batch.origin).arg(0, "dataset")
        if batch.origin.name == "DataLoader"
        else None
    )
    data = batch.origin.at(node.value) if isinstance(node, cst.Subscript) else data
    total = data.part("length").values[0] if data and len(data.part("length").values) == 1 else None
    if not isinstance(total, (Const, Count)) or not isinstance(size, (Const, Count)):
        return False
    counts = batch.origin.session.counts

    def on(value: Const | Count, devices: int) -> int:
        return int(
            (value.value if isinstance(value, Const) else value.samples[counts.index(devices)]) or 1
        )

    wanted = batch.origin.session.options.device_counts or sizes.USUAL_COUNTS
    return all(
        on(total, n) % on(size, n) % n == 0 or on(total, n) % on(size, n) == 0 for n in wanted
    )


def _drop(loader: Ref) -> Fix | None:
    if not isinstance(loader.node, cst.Call):
        return None
    given = objects.drop_argument(calls.arguments(loader))
    keyword = "drop_remainder" if loader.name in ("batch", "padded_batch") else "drop_last"
    change = (
        edits.replace(given, "True") if given else edits.add_argument(loader, f"{keyword}=True")
    )
    return edits.fix("Drop the last, short batch", change, safe=False)
