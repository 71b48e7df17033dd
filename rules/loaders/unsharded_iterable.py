from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from shardlint.analysis import calls
from shardlint.analysis.events import Called
from shardlint.analysis.refs import Ref, Step
from shardlint.analysis.values import Instance, constant, is_none
from shardlint.libraries.torch.data import DATA_LOADER
from shardlint.rule import Report, Rule

from . import streams


class UnshardedIterable(Rule):
    """Every worker of a `DataLoader` yields the whole of an `IterableDataset`.

    ## What it finds
    An `IterableDataset` that goes through a list, a range, an array or files without looking at the
    worker's id, in a loader with several workers. It is silent on `get_worker_info`, on
    `worker_init_fn`, on random streams, on endless constants, and on sources that may split
    themselves.

    ## Why it matters
    Nothing fails. Each example comes once for every worker, so epochs are too long and metrics
    count duplicates.

    ## Example
    ```python
    class Lines(IterableDataset):
        def __iter__(self):
            yield from open(self.path)

    loader = DataLoader(Lines(path), num_workers=4)
    ```

    ## Remedy
    Take a share by `torch.utils.data.get_worker_info()` in `__iter__`.
    """

    code = "SHL703"
    name = "unsharded-iterable"
    origins = (DATA_LOADER,)

    def check(self, origin: Ref) -> Iterator[Report]:
        session, event = origin.session, origin.event
        assert isinstance(event, Called)
        call = calls.Call(origin, event.call)
        data, workers = call.arg(0, "dataset"), call.arg(5, "num_workers")
        start = event.call.value(10, "worker_init_fn")
        if not data or not workers or call.is_open or (start and not is_none(start)):
            return
        for several, fact in product(workers.facts, data.facts):
            count, dataset = constant(several.value), fact.value
            both = fact.when & several.needs
            if not (
                isinstance(count, int) and count > 1 and isinstance(dataset, Instance) and both
            ):
                continue
            if whole := session.once(streams.whole_pass, dataset, event.context):
                message = (
                    f"each of the {count} workers yields the whole dataset; use get_worker_info()"
                )
                trail = [
                    Step(session.at(whole.walk), "goes through all the data"),
                    Step(origin, "copied to each worker"),
                ]
                is_sure = whole.is_sure and dataset.call is not None
                doubt = "" if is_sure else "the run did not see all that the dataset does"
                yield Report(origin, message, trail, when=both, doubt=doubt)
