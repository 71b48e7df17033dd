from __future__ import annotations

from collections.abc import Iterator, Sequence

from shardlint.backward import calls, guards, streams
from shardlint.backward.models import naming
from shardlint.backward.refs import Fact, Ref, Step
from shardlint.backward.rule import Report, Rule
from shardlint.backward.values import Const, Instance


class UnshardedIterable(Rule):
    """Every worker of a `DataLoader` yields the whole of an `IterableDataset`.

    ## What it finds
    An `IterableDataset` that goes through a list, a range, an array or files without looking at the
    worker's id, in a loader with several workers. It is silent on `get_worker_info`, on
    `worker_init_fn`, on random streams, on dummy data, and on sources that may split themselves.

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
    origins = (naming.DATA_LOADER,)

    def worth_parsing(self, code: str, words: Sequence[str]) -> bool:
        return "num_workers" in code or "**" in code

    def check(self, origin: Ref) -> Iterator[Report]:
        call = calls.library_calls(origin).get(naming.DATA_LOADER)
        if not call or call.is_open or call.arg(None, "worker_init_fn"):
            return
        if any(
            site.name == "isinstance" and "Iterable" in site.text for site in origin.frame.calls
        ):
            return  # the function treats such data sets apart
        data, workers = call.arg(0, "dataset"), call.arg(5, "num_workers")
        if data and workers and origin.session.index.mentions_near(origin.path, "IterableDataset"):
            for fact in data.facts:
                if isinstance(fact.value, Instance) and (walk := streams.whole_pass(fact.value)):
                    yield from _reports(origin, fact, workers, walk)


def _reports(loader: Ref, dataset: Fact, workers: Ref, walk: Ref) -> Iterator[Report]:
    for fact in dataset.then(workers.facts, trail=False):
        count = fact.value.value if isinstance(fact.value, Const) else None
        if isinstance(count, int) and count > 1 and guards.feasible(fact, loader):
            message = f"each of the {count} workers yields the whole dataset; use get_worker_info()"
            start, end = (
                Step(walk, "goes through all the data"),
                Step(loader, "copied to each worker"),
            )
            yield Report(loader, message, [start, *dataset.trail, end])
