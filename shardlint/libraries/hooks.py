"""How a trainer calls the project's code, and takes orders from it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from functools import partial

from shardlint.analysis.contexts import Site, Way
from shardlint.analysis.run import Run
from shardlint.analysis.state import Leaving
from shardlint.analysis.values import (
    MISSING,
    Arg,
    Bound,
    Call,
    Class,
    Holder,
    Instance,
    Made,
    Seq,
    Value,
    constant,
    possible,
)
from shardlint.libraries import collectives


def definition(owner: Instance, name: str) -> tuple[Site, ast.arguments] | None:
    """Where the project's class, or a base of the project's, defines a hook."""
    for cls in owner.cls.mro:
        if isinstance(cls, Class) and name in cls.cells:
            for node in cls.node.body:
                if isinstance(node, ast.FunctionDef) and node.name == name:
                    return Site(cls.path, node), node.args
    return None


def call(run: Run, owner: Value, name: str, *values: Value, **named: Value) -> Value | None:
    """Calls a hook with as many arguments as it takes. None if the owner has no such hook."""
    if not isinstance(owner, Instance) or not (found := definition(owner, name)):
        return None
    site, declared = found
    taken = values if declared.vararg else values[: len(declared.args) - 1]
    given = Call(site, tuple(Arg(value, site) for value in taken))
    given.keywords = {key: Arg(value, site) for key, value in named.items()}
    return run.call(Bound(run.member(owner.cls, name), owner), given)


def inside(run: Run, trainers_call: Call, work: Callable[[], object]) -> None:
    """The hooks that one call of a trainer runs."""
    run.under(Way.WITH, trainers_call.site, run.lib(collectives.FRAMEWORK), work)


def callbacks(given: Value | None) -> Iterator[Value]:
    """The project's classes and objects in a list of callbacks."""
    for option in possible(given or MISSING):
        items = option.items if isinstance(option, Seq) else None
        for item in (*items.placed, items.rest or MISSING) if items else (option,):
            yield from (each for each in possible(item) if isinstance(each, (Class, Instance)))


def note_order(run: Run, setting: Call) -> None:
    """The `__setattr__` of an object whose flags are orders. A finding may point at the place."""
    if isinstance(holder := setting.receiver, Made):
        holder.cells["set at", constant(setting.value(0))] = setting.site


def obey(run: Run, holder: Holder, flag: str, work: Callable[[Site], object]) -> None:
    """Does some work where a hook has set a flag."""
    if site := holder.cells.get(("set at", flag)):
        run.under(Way.TEST, site, None, partial(work, site), run.truth(run.load(holder, flag)))


def stop_if(run: Run, holder: Holder, flag: str) -> None:
    obey(run, holder, flag, partial(run.leave, Leaving.BREAK))
