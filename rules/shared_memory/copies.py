"""The views that an object holds as attributes, and takes into a worker as private copies."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from shardlint.analysis import surroundings
from shardlint.analysis.conditions import Cond
from shardlint.analysis.refs import Session, Step
from shardlint.analysis.run import Seen
from shardlint.analysis.values import MISSING, Class, Instance, possible
from shardlint.libraries.python.multiprocessing import PROCESS, is_spawned
from shardlint.libraries.python.pickle import HOOKS, Pickled, To
from shardlint.libraries.python.shared_memory import Viewed

from . import lifetimes, views

_DATASETS = ("torch.utils.data.Dataset", "torch.utils.data.IterableDataset")
_CONSTRUCTORS = ("__init__", "__post_init__")


class Copy(NamedTuple):
    """`use` is assigned to `target`, and `step` says what pickles that."""

    use: Seen
    target: ast.Attribute
    step: Step
    when: Cond


def of(session: Session, view: Viewed) -> Iterator[Copy]:
    for _, use in session.once(lifetimes.uses, view):
        match surroundings.parent(session, surroundings.site_of(use)):
            case ast.Assign(targets=[ast.Attribute() as target, *_]):
                pass
            case ast.AnnAssign(target=ast.Attribute() as target):
                pass
            case _:
                continue
        owners = (
            seen.value for seen in session.seen.get(target.value, ()) if seen.frame is use.frame
        )
        for owner in (option for value in owners for option in possible(value)):
            if isinstance(owner, Instance) and not _is_made_again(session, owner.cls, target, use):
                for step, when in _departures(session, owner, target.attr, use, view):
                    yield Copy(use, target, step, when)


def _departures(
    session: Session, owner: Instance, name: str, use: Seen, view: Viewed
) -> Iterator[tuple[Step, Cond]]:
    stored, bases = session.at(surroundings.site_of(use)), session.run.table.kinds(owner)
    if any(base in _DATASETS for base in bases):
        yield (
            Step(stored, "a loader pickles its dataset into each spawned worker"),
            use.context.when,
        )
    if PROCESS in bases and owner.call is None:  # one that is made here has an event when it starts
        spawned = is_spawned(session.run, bases)
        yield Step(stored, "`start()` pickles the process object"), use.context.when & spawned
    for event in session.events(Pickled):
        if event.instance is owner and event.to in (To.WORKER, To.RANKS):
            for fact in session.facts(event.attributes.get(name, MISSING), event.context):
                if views.shares_memory(view, fact.value):
                    yield Step(session.of(event), "pickled here"), fact.when


def _is_made_again(session: Session, cls: Class, target: ast.Attribute, use: Seen) -> bool:
    """Whether a pickling hook, or a method that a worker may call, can renew the attribute."""
    if any(session.run.member(cls, hook) is not MISSING for hook in (*HOOKS, "__setstate__")):
        return True
    running = [frame.function for frame in surroundings.stack(use.context) if frame.function]
    is_built = any(function.name in _CONSTRUCTORS for function in running)
    at_first = {function.node for function in running} if is_built else set()
    return any(
        _renews(node, target.attr)
        for base in cls.mro
        if isinstance(base, Class)
        for method in base.node.body
        if method not in at_first and getattr(method, "name", "") not in _CONSTRUCTORS
        for node in ast.walk(method)
    )


def _renews(node: ast.AST, name: str) -> bool:
    match node:
        case ast.Assign(value=ast.Constant()):
            return False
        case ast.Assign(targets=targets):
            return any(getattr(target, "attr", "") == name for target in targets)
    return False
