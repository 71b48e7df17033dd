from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import libcst as cst

from shardlint.analysis import calls, classes, guards, slices
from shardlint.analysis.models import naming
from shardlint.analysis.refs import Frame, Ref, Step
from shardlint.analysis.values import Array, Const, Instance, Map, Seq, Unknown
from shardlint.rule import Report, Rule

_WORKER_AWARE = re.compile(r"(?i)worker|getpid|queue|\block\b")
_RANDOM = re.compile(r"(?i)rand|rng|sample|choice|shuffle")
_PLAIN_SOURCES = frozenset(
    ["glob", "listdir", "open", "read_text", "readlines", "rglob", "iterdir", "splitlines"]
)


class UnshardedIterable(Rule):
    """Every worker of a `DataLoader` yields the whole of an `IterableDataset`.

    ## What it finds
    An `IterableDataset` that goes through a list, a range, an array or files without looking at the
    worker's id, in a loader with several workers. It is silent on `get_worker_info`, on
    `worker_init_fn`, on random streams, and on sources that may split themselves.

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
        data, workers = call.arg(0, "dataset"), call.arg(5, "num_workers")
        if not origin.session.index.mentions_near(origin.path, "IterableDataset"):
            return
        for fact in data.facts if data and workers else ():
            dataset = fact.value
            if isinstance(dataset, Instance) and workers and (walk := _whole_pass(dataset)):
                for count in fact.then(workers.facts, trail=False):
                    if (
                        isinstance(count.value, Const)
                        and isinstance(count.value.value, int)
                        and count.value.value > 1
                        and guards.feasible(count, origin)
                    ):
                        name = classes.name_of(dataset.cls)
                        message = (
                            f"each of the {count.value.value} workers yields all of `{name}`;"
                            " split it by get_worker_info()"
                        )
                        yield Report(
                            origin,
                            message,
                            [
                                Step(walk, "goes through all the data"),
                                *fact.trail,
                                Step(origin, "copied into each worker"),
                            ],
                        )
                        return


def _whole_pass(dataset: Instance) -> Ref | None:
    """What `__iter__` goes through, if that is plain data and the class ignores workers."""
    start = classes.method(dataset, "__iter__")
    if not start or "torch.utils.data.IterableDataset" not in classes.library_bases(dataset.cls):
        return None
    index = start.session.index
    frames = classes.with_helpers(start)
    frames += [callee for frame in frames for site in frame.calls for callee in calls.entered(site)]
    frames += filter(None, [classes.method(dataset, "__next__")])
    code = "\n".join(index.code(frame.tree.id) for frame in frames)
    if _WORKER_AWARE.search(code) or _RANDOM.search(re.sub(r"\bsamples?\b(?!\()", "", code)):
        return None
    if any(classes.methods(dataset.cls, "get_worker_info")) and any(
        "get_worker_info" in index.code(m.tree.id)
        for m in classes.methods(dataset.cls, "get_worker_info")
    ):
        return None
    sources = [source for frame in frames[:3] for source in _iterated(frame)]
    return sources[0] if sources and _is_plain(sources[0]) else None


def _iterated(frame: Frame) -> Iterator[Ref]:
    for node in frame.scope.yields:
        loops = [loop for loop in frame.ref(node).loops if isinstance(loop, cst.For)]
        if loops or isinstance(node.value, cst.From):
            yield frame.ref(loops[-1].iter if loops else cst.ensure_type(node.value, cst.From).item)
    for leave in frame.scope.exits:
        if isinstance(leave, cst.Return) and leave.value and not frame.scope.yields:
            yield frame.ref(leave.value)


def _is_plain(source: Ref, depth: int = 3) -> bool:
    node = source.node
    if isinstance(node, cst.GeneratorExp):
        return _is_plain(source.at(node.for_in.iter), depth)
    if isinstance(node, cst.Call) and source.name in ("iter", "map", "enumerate", "zip", "filter"):
        return any(_is_plain(arg, depth) for arg in calls.arguments(source).args)
    if isinstance(node, cst.Call) and depth and (callees := calls.entered(source)):
        if any(_is_plain(inner, depth - 1) for inner in list(_iterated(callees[0]))[:1]):
            return True
    for value in source.values:
        is_collection = isinstance(value, (Array, Map)) or (
            isinstance(value, Seq) and value.kind != "iterator"
        )
        if is_collection or (
            isinstance(value, Unknown)
            and (value.library or (value.at and value.at.name in _PLAIN_SOURCES))
        ):
            return True
    loop = source.parent.node
    opens = (
        site
        for site in source.frame.calls
        if site.name == "open" and source.frame.tree.within(site.node, loop)
    )
    return any(source.node in [ref.node for ref in slices.sources(site)] for site in opens)
