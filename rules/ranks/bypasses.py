"""The forward passes that go round a DDP wrapper and end in a backward pass."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from shardlint.analysis import surroundings
from shardlint.analysis.conditions import Cond
from shardlint.analysis.contexts import Context, Site, Way
from shardlint.analysis.events import Called, Skipped
from shardlint.analysis.refs import Session
from shardlint.analysis.values import (
    Bound,
    Instance,
    Made,
    Map,
    Seq,
    Unknown,
    Value,
    possible,
)
from shardlint.libraries.torch import sharding
from shardlint.libraries.torch.modules import AVERAGING, DDP, FABRIC_MODULE

from ..across_ranks import making, processes, training

_SAME_MODULE = (".to", ".cuda", ".train", ".eval", ".half", ".float", ".bfloat16")


class Bypass(NamedTuple):
    wrapping: Called
    site: Site
    context: Context
    needs: Cond
    doubt: str


class _Pass(NamedTuple):
    """A call that gives `result`, and runs a module where `needs` holds."""

    site: Site
    context: Context
    needs: Cond
    result: Value
    is_forward: bool
    is_method: bool  # which Fabric's wrapper can run for its module


def before(session: Session, backward: Called) -> Iterator[Bypass]:
    wrappers = training.wrappers(session)
    sources = training.behind(session, backward) if wrappers else {}
    used = [wrapper for wrapper in wrappers if making.identity(wrapper) in sources]
    for wrapper, wrapping in wrappers.items():
        is_earlier = making.position(session, wrapping) < making.position(session, backward)
        if not _is_needed(wrapper) or wrapper in used or not is_earlier:
            continue
        is_called = bool(training.forwards(session, wrapper))
        reached = session.once(training.reached_by, backward)
        is_passed_on = any(making.identity(other) in reached for other in used)
        if is_passed_on and (is_called or not _is_optimised(session, wrapper)):
            continue
        modules = {_module(session, each) for each in possible(wrapper.cells["module"])}
        passes = (each for module in modules for each in session.once(_passes).get(module, ()))
        for bare in sorted(passes, key=lambda each: each.context.time):
            if (is_called and not bare.is_forward) or (bare.is_method and wrapper.name != DDP):
                continue
            if any(making.identity(part) in reached for part in _parts(session, bare.result)):
                needs = (
                    bare.needs & _relative(bare.context, backward) & _wrapped(wrapping, backward)
                )
                needs &= ~_made_ready(session, wrapper, backward)
                if needs and not session.once(training.reduces_by_hand):
                    doubt = _doubt(session, wrapper, modules, backward)
                    yield Bypass(wrapping, bare.site, bare.context, needs, doubt)
                    break


def _is_needed(wrapper: Made) -> bool:
    """An heir of DDP may run its module in a way of its own, and FSDP hooks the module itself."""
    is_sharded = any(map(sharding.is_sharded, possible(wrapper.cells["module"])))
    return (
        wrapper.name in (DDP, FABRIC_MODULE) and ("heir",) not in wrapper.cells and not is_sharded
    )


def _relative(context: Context, backward: Called) -> Cond:
    """When a place was passed on the way to the backward pass."""
    return context.since(backward.context.fork(context).time)


def _wrapped(wrapping: Called, backward: Called) -> Cond:
    return _relative(wrapping.context, backward)


def _module(session: Session, value: Value) -> int:
    """What `net.to(device)` gives is `net`."""
    while (made := making.maker(session, value)) and made.call.name in _SAME_MODULE:
        value = made.call.receiver
    return making.identity(value)


def _parts(session: Session, result: Value) -> Iterator[Unknown]:
    for option in possible(result):
        held: list[Value] = [option]
        if isinstance(option, Seq):
            held = [*option.items.placed, *filter(None, [option.items.rest])]
        elif isinstance(option, (Map, Instance)):
            held = list(session.run.entries(option).values())
        yield from (each for v in held for each in possible(v) if isinstance(each, Unknown))


def _passes(session: Session) -> dict[int, list[_Pass]]:
    """By the module: its calls with gradients, and the unseen calls that it is given to."""
    found = defaultdict(list)
    skipped = {event.site.node: event for event in session.events(Skipped)}
    wrapped = {
        _module(session, m) for w in training.wrappers(session) for m in possible(w.cells["module"])
    }
    for node, evaluations in session.seen.items():
        if not isinstance(node, ast.Call) or not (node.args or node.keywords):
            continue
        callees = {seen.context: seen.value for seen in session.seen.get(node.func, ())}
        for seen in evaluations:
            callee = next((callees[c] for c in seen.context.links() if c in callees), None)
            given = skipped[node].call.values if node in skipped else ()
            options = [each for v in (callee, *given) if v for each in session.run.options(v)]
            if any(isinstance(option, Made) and option.name in AVERAGING for _, option in options):
                continue
            for needs, option in options:
                owner, is_forward = _owner(option)
                module = _module(session, owner)
                if module in wrapped and training.keeps_gradients(seen.context):
                    site = surroundings.site_of(seen)
                    if not _is_inside(session, seen.context, module):
                        found[module].append(
                            _Pass(
                                site,
                                seen.context,
                                needs,
                                seen.value,
                                is_forward,
                                owner is not option,
                            )
                        )
    return found


def _owner(callee: Value) -> tuple[Value, bool]:
    """The module that a callee belongs to, and whether the run knows that it does the work."""
    match callee:
        case Bound(receiver=receiver):
            return receiver, True
        case Unknown(name=name, sources=(owner,)) if name and name not in ("model", "module"):
            return (
                (owner, name == "forward") if f".{name}" not in _SAME_MODULE else (Value(), False)
            )
    return callee, True


def _is_inside(session: Session, context: Context, module: int) -> bool:
    """Whether the module's own code makes the call."""
    firsts = (frame.call.value(0) for frame in surroundings.stack(context) if frame.call)
    methods = (frame.function and frame.function.frame for frame in surroundings.stack(context))
    return any(
        isinstance(first, Instance) and cls in first.cls.mro and _module(session, first) == module
        for first, cls in zip(firsts, methods, strict=True)
    )


def _made_ready(session: Session, wrapper: Made, backward: Called) -> Cond:
    """When the wrapper has been called in the same step."""
    found = session.run.logic.false
    loop = [*backward.context.links(Way.LOOP)][-1:]
    ready = set(training.forwards(session, wrapper))
    for event in reversed(
        session.run.events[: making.position(session, backward)] if ready else ()
    ):
        if not isinstance(event, Called):
            continue
        if event in ready and all(link in event.context.links(Way.LOOP) for link in loop):
            found |= _relative(event.context, backward)
        elif training.is_backward(event) and not ~_relative(event.context, backward):
            break
    return found


def _is_optimised(session: Session, wrapper: Made) -> bool:
    """Whether an optimiser is given its parameters."""
    owners = {
        making.identity(wrapper),
        *(_module(session, m) for m in possible(wrapper.cells["module"])),
    }
    optimisers = (e for e in session.events(Called) if e.call.name.startswith("torch.optim."))
    given = (
        value for event in optimisers for value in training.sources(*event.call.values).values()
    )
    return any(_module(session, value) in owners for value in given)


def _doubt(session: Session, wrapper: Made, modules: set[int], backward: Called) -> str:
    for event in session.events(Skipped):
        if not processes.is_same_root(session, event, backward):
            continue
        given = [option for value in event.call.values for option in possible(value)]
        holders = (each for each in given if isinstance(each, Instance))
        held = [
            o for each in holders for v in session.run.entries(each).values() for o in possible(v)
        ]
        is_later = making.position(session, event) > making.position(session, backward)
        site = getattr(event.function, "site", event.site)
        if is_later and session.index.is_near(site.path, getattr(site.node, "lineno", 0)):
            if any(
                each is wrapper or _module(session, each) in modules for each in (*given, *held)
            ):
                return "a call that the run did not enter may reduce the gradients"
        elif wrapper in held and making.identity(event.function) in training.behind(
            session, backward
        ):
            return "a call that the run did not enter may run the wrapper"
    return ""
