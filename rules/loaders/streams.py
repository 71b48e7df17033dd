"""Whether an `IterableDataset` gives every worker the whole of its data.

Its `__iter__` is run once more, as a worker would, and judged by what it calls and goes through.
"""

from __future__ import annotations

import ast
from typing import NamedTuple

from shardlint.analysis import surroundings, trials
from shardlint.analysis.contexts import Context, Site, Way
from shardlint.analysis.events import Called, Iterated
from shardlint.analysis.refs import Session
from shardlint.analysis.run import Run, Seen
from shardlint.analysis.values import MISSING, Const, Instance, Value, ancestry, possible

ITERABLE = "torch.utils.data.IterableDataset"
# The calls that can tell workers apart: by who they are, by what they share, or by chance.
_TELLING = (
    *("torch.utils.data.get_worker_info", "os.getpid", "os.urandom", "multiprocessing.", "queue."),
    *("threading.", "random.", "numpy.random.", "secrets.", "uuid.", "torch.rand"),
    *("torch.multinomial", "torch.normal", "torch.bernoulli"),
)
_DRAWS = (
    *(".choice", ".choices", ".integers", ".permutation", ".randint", ".random", ".randrange"),
    *(".sample", ".shuffle", ".acquire", ".get_lock", ".get_nowait"),
)
_READERS = (
    *(".glob", ".iglob", ".iterdir", ".listdir", ".read_text", ".readlines", ".rglob"),
    ".splitlines",
)


class Whole(NamedTuple):
    """`walk` is what `__iter__` goes through. It is not `sure` if the run left some of that out."""

    walk: Site
    is_sure: bool


def whole_pass(session: Session, dataset: Instance, context: Context) -> Whole | None:
    run = session.run
    if ITERABLE not in dataset.cls.library_bases or run.member(dataset.cls, "__iter__") is MISSING:
        return None
    trial = trials.attempt(run, context, lambda: run.items(dataset, context.site))
    calls = [event for event in trial.events if isinstance(event, Called)]
    every = [*session.events(Called), *calls]
    if any(_tells_workers_apart(event, every) for event in calls):
        return None
    if any(_may_split_itself(run, event, context, every) for event in trial.events):
        return None
    walk = next((seen for seen in trial.seen if _is_the_source(session, seen)), None)
    if walk is None or _is_made_up(walk):
        return None
    return Whole(surroundings.site_of(walk), trial.finished)


def _makers(value: Value, calls: list[Called]) -> list[str]:
    """The names of the calls that a value comes from."""
    places = {getattr(source, "at", None) for source in ancestry(value)}
    return [event.call.name for event in calls if event.site in places]


def _tells_workers_apart(event: Called, every: list[Called]) -> bool:
    call = event.call
    if call.name.startswith(_TELLING) or call.name.endswith(_DRAWS):
        return True
    is_method = call.name.startswith(".") and not getattr(call.receiver, "library", "")
    return is_method and any(name.startswith(_TELLING) for name in _makers(call.receiver, every))


def _may_split_itself(run: Run, event: object, start: Context, calls: list[Called]) -> bool:
    """Whether an unknown stream is gone through, other than for each item of something else."""
    if not isinstance(event, Iterated) or event.names is not None:
        return False
    loops = (link for link in event.context.links(Way.LOOP) if link.time > start.time)
    if any(isinstance(link.detail, Value) for link in loops):
        return False
    stream = event.value
    if isinstance(stream, Instance):
        return run.member(stream.cls, "__iter__") is MISSING
    if getattr(stream, "library", ""):
        return False
    made = [each.call.name for each in calls if each.site == getattr(stream, "at", None)]
    if any(_opens(name) or name.endswith(_READERS) for name in made):
        return False
    opened = (each.call for each in calls if _opens(each.call.name))
    return not any(
        stream in ancestry(value) for call in opened for value in (call.receiver, *call.values[:1])
    )


def _opens(function: str) -> bool:
    return function.rpartition(".")[2] == "open"


def _is_the_source(session: Session, seen: Seen) -> bool:
    """Whether the items that come out are those of an expression, or are made from them."""
    function = seen.frame.function
    match surroundings.parent(session, surroundings.site_of(seen)):
        case ast.YieldFrom():
            return True
        case ast.Return():
            is_start = function is not None and function.name == "__iter__"
            return is_start and not isinstance(seen.value, Instance)
        case ast.For() as loop if loop.iter is seen.node:
            inside = [node for statement in loop.body for node in ast.walk(statement)]
            names = {node.id for node in ast.walk(loop.target) if isinstance(node, ast.Name)}
            is_used = any(isinstance(node, ast.Name) and node.id in names for node in inside)
            return is_used and any(isinstance(node, (ast.Yield, ast.YieldFrom)) for node in inside)
    return False


def _is_made_up(walk: Seen) -> bool:
    """An endless repetition of constants is a stand-in for data, and harmless to repeat."""
    loops = (link for link in walk.context.links(Way.LOOP) if link.time > walk.frame.born)
    is_endless = any(isinstance(link.site.node, ast.While) for link in loops)
    items = (option for value, _ in walk.frame.yields for option in possible(value))
    is_written = isinstance(walk.node, (ast.List, ast.Tuple))
    return is_endless and is_written and all(isinstance(item, Const) for item in items)
