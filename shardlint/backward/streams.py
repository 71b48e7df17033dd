"""Whether an `IterableDataset` gives every worker the whole of its data."""

from __future__ import annotations

import re
from collections.abc import Iterator

import libcst as cst

from shardlint.backward import calls, classes, slices
from shardlint.backward.refs import Frame, Ref
from shardlint.backward.values import Array, Instance, Map, Seq, Unknown, Value

_WORKER_AWARE = re.compile(r"(?i)worker|getpid|queue|\block\b")
_RANDOM = re.compile(r"(?i)rand|rng|sample[(r]|choice|shuffle")
_MADE_UP = re.compile(r"Dummy|Mock|(?:Fake|Synthetic)(?:Iterable|Data|$)")  # harmless to repeat
_ADAPTERS = ("chain", "enumerate", "filter", "islice", "iter", "map", "zip")
_READERS = ("glob", "iterdir", "listdir", "open", "read_text", "readlines", "rglob", "splitlines")


def whole_pass(dataset: Instance) -> Ref | None:
    """What `__iter__` goes through, if that is plain data and the class ignores workers."""
    start = classes.method(dataset, "__iter__")
    if not start or "torch.utils.data.IterableDataset" not in classes.library_bases(dataset.cls):
        return None
    if _MADE_UP.search(classes.name_of(dataset.cls)):
        return None
    frames = classes.with_helpers(start)
    frames += [callee for frame in frames for site in frame.calls for callee in calls.entered(site)]
    frames += filter(None, [classes.method(dataset, "__next__")])
    frames += classes.methods(dataset.cls, "get_worker_info")
    code = "\n".join(start.session.index.code(frame.tree.id) for frame in frames)
    if _WORKER_AWARE.search(code) or _RANDOM.search(code):
        return None
    source = next((source for frame in frames[:3] for source in _iterated(frame)), None)
    return source if source and _is_plain(source) else None


def _iterated(frame: Frame) -> Iterator[Ref]:
    for node in frame.scope.yields:
        if loops := [loop for loop in frame.ref(node).loops if isinstance(loop, cst.For)]:
            yield frame.ref(loops[-1].iter)
        elif isinstance(node.value, cst.From):
            yield frame.ref(node.value.item)
    for leave in () if frame.scope.yields else frame.scope.exits:
        if isinstance(leave, cst.Return) and leave.value:
            yield frame.ref(leave.value)


def _is_plain(source: Ref, depth: int = 3) -> bool:
    """As opposed to an unknown stream, which may split itself."""
    node = source.node
    if isinstance(node, cst.GeneratorExp):
        return _is_plain(source.at(node.for_in.iter), depth)
    if isinstance(node, cst.Call) and source.name in _ADAPTERS:
        return any(_is_plain(arg, depth) for arg in calls.arguments(source).args)
    if isinstance(node, cst.Name) and depth:
        if any(
            _is_plain(ref, depth - 1) for ref in slices.assigned(source.frame, node, node.value)
        ):
            return True
    callees = calls.entered(source)[:1] if isinstance(node, cst.Call) and depth else []
    inner = next((found for callee in callees for found in _iterated(callee)), None)
    is_handed_on = inner is not None and _is_plain(inner, depth - 1)
    return is_handed_on or any(map(_is_data, source.values)) or _lists_files(source)


def _is_data(value: Value) -> bool:
    if isinstance(value, Unknown):
        return bool(value.library or (value.at and value.at.name in _READERS))
    return isinstance(value, (Array, Map)) or (isinstance(value, Seq) and value.kind != "iterator")


def _lists_files(source: Ref) -> bool:
    """Whether the loop over it opens its items."""
    frame, loop = source.frame, source.parent.node
    opens = (s for s in frame.calls if s.name == "open" and frame.tree.within(s.node, loop))
    return any(ref.node is source.node for site in opens for ref in slices.sources(site))
