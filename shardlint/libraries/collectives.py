"""The event of a call that returns only when every rank has made it."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from shardlint.analysis.contexts import Way
from shardlint.analysis.events import Event
from shardlint.analysis.run import Run
from shardlint.analysis.values import Arg, Call, Unknown, Value, possible

SHARED = ("shared",)  # the cell of a value that a collective has made the same on all ranks


@dataclass(slots=True, eq=False)
class Collective(Event):
    """Ranks meet in collectives of one `name`. `function` is the library's own for the call."""

    name: str
    function: str = ""


def waits(run: Run, call: Call) -> None:
    """A model that only records the collective."""
    run.record(Collective(call.site, call.name.rpartition(".")[2], call.name))


def shares(run: Run, call: Call) -> Value:
    """A model of a collective that gives every rank the same result."""
    waits(run, call)
    return _shared(run, call, *call.values)


def _shared(run: Run, call: Call, *sources: Value) -> Value:
    library = getattr(possible(sources[0])[0], "library", "") if sources else ""
    return Unknown(run.clock, call.site, sources, True, library, cells={SHARED: call})


def share_in_place(run: Run, call: Call, given: Arg) -> None:
    """A tensor is overwritten, so whatever holds it, here and in the callers, holds a new value."""
    options = run.options(given.value)
    tensors = [value for _, value in options if isinstance(value, Unknown)]
    for tensor in tensors:
        tensor.cells[SHARED] = call
    if not any(cond.splits or getattr(value, "differs", False) for cond, value in options):
        return
    new, current = _shared(run, call, given.value), run.frame
    frames = [link.detail for link in run.context.links(Way.CALL)]
    held = {id(tensor.cells) for tensor in tensors}
    passed: Arg | None = given
    while passed and isinstance(passed.site.node, (ast.Name, ast.Attribute, ast.Subscript)):
        run.assign(passed.site.node, new)
        if len(frames) < 2 or run.frame is not frames[0]:
            break
        inner, run.frame = frames.pop(0).call, frames[0]
        args = (*inner.args, *inner.keywords.values())
        passed = next((arg for arg in args if _holds(arg.value, held)), None)
    run.frame = current


def _holds(value: Value, cells: set[int]) -> bool:
    return any(isinstance(each, Unknown) and id(each.cells) in cells for each in possible(value))
