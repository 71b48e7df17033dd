"""Where a value is iterated."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import calls, slices
from shardlint.backward.refs import Ref
from shardlint.backward.values import Seq

ACCUMULATORS = ("itertools.accumulate", "numpy.add.accumulate", "numpy.multiply.accumulate")
_OVER_FIRST = frozenset(
    {
        *ACCUMULATORS,
        *[
            "all",
            "any",
            "enumerate",
            "iter",
            "len",
            "list",
            "reversed",
            "set",
            "sorted",
            "sum",
            "tuple",
        ],
        *("collections.Counter", "itertools.cycle", "itertools.islice", "itertools.pairwise"),
    }
)
_OVER_ALL = frozenset({"zip", "itertools.chain", "itertools.product", "itertools.zip_longest"})
_LAZY = frozenset({"enumerate", "iter", "zip", "itertools.islice", "tqdm.tqdm"})


def consumer(use: Ref) -> str:
    """What iterates or measures an expression, in a word; nothing if its parent does not."""
    match node := use.parent.node:
        case cst.For() | cst.CompFor() if node.iter is use.node:
            return "a loop"
        case cst.StarredElement() | cst.From() | cst.Arg(star="*"):
            return "unpacking"
        case cst.Assign(targets=[cst.AssignTarget(target=cst.Tuple() | cst.List()), *_]):
            return "unpacking"
        case cst.AugAssign(operator=cst.AddAssign()) if node.value is use.node:
            is_list = any(isinstance(value, Seq) for value in use.at(node.target).values)
            return "`extend`" if is_list else ""
    if not (site := calls.passed_to(use)) or getattr(node, "keyword", None):
        return ""
    args = calls.arguments(site).args
    if site.name == "extend" and calls.receiver(site) and not calls.entered(site):
        return "`extend`"
    for name in calls.library_calls(site):
        is_first = args[:1] == (use,)
        is_sole = name in ("max", "min") and len(args) == 1
        if (
            name in _OVER_ALL
            or is_sole
            or (is_first and name in _OVER_FIRST)
            or (name == "map" and not is_first)
        ):
            return f"`{name.rpartition('.')[2]}`"
    return ""


def loop_over(use: Ref) -> Ref | None:
    """The `for` that goes through an expression, perhaps under `enumerate` or the like."""
    whole = _wrapped(use)
    places = [whole] if whole is use or not whole.assigned_to else map(_wrapped, _reads(whole))
    for place in places:
        node = place.parent.node
        is_looped = isinstance(node, (cst.For, cst.CompFor)) and node.iter is place.node
        if is_looped or isinstance(node, cst.From):
            return place.parent
    return _stepping(whole) if whole.name == "iter" and whole.assigned_to else None


def _stepping(iterator: Ref) -> Ref | None:
    """The loop that takes items by `next` from an iterator which was made just for it."""
    frame = iterator.frame
    for read in map(frame.anywhere, frame.tree.reads(syntax.dotted(iterator.assigned_to))):
        site, loops = calls.passed_to(read), read.loops
        if site and site.name == "next" and read.frame is frame and loops:
            if loops[1:] == iterator.loops:
                return frame.ref(loops[0])
    return None


def _wrapped(use: Ref) -> Ref:
    if (site := calls.passed_to(use)) and _LAZY & set(calls.library_calls(site)):
        return _wrapped(site)
    is_chosen = isinstance(choice := use.parent.node, cst.IfExp) and choice.test is not use.node
    return _wrapped(use.parent) if is_chosen else use


def _reads(iterator: Ref) -> Iterator[Ref]:
    """Of its variable, in the same loops: one that is made outside a loop is used up at once."""
    name = syntax.dotted(iterator.assigned_to)
    for read in map(iterator.frame.anywhere, iterator.frame.tree.reads(name)):
        if read.loops == iterator.loops and iterator in slices.assigned(
            read.frame, read.node, name
        ):
            yield read
