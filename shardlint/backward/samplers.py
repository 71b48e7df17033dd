"""Distributed samplers, the loaders that hold them, and the loops that go through those."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import callers, calls, classes, evidence, follow, guards, iteration, origins
from shardlint.backward.models import naming
from shardlint.backward.refs import Call, Fact, Frame, Ref
from shardlint.backward.values import Const, Instance, Lib, Made, Seq, Unknown, Value
from shardlint.project.outline import FOREIGN

ORIGINS = (naming.SAMPLER, "~DistributedSampler")
_EVALUATION = re.compile(
    r"(?i)(?<![a-z])(?:val|valid\w*|eval\w*|test\w*|dev|infer\w*|predict\w*)(?![a-z])"
)
_CAPITALISED = re.compile(r"[A-Z][a-z]+")
_NO_GRADIENTS = {"no_grad", "inference_mode"}
_TRAINING = {"backward", "step", "train", "zero_grad"}
_WORKERS = ("Process", "Thread")  # a loop that starts them is no loop over epochs
_MOST_CALLERS = 3


class Pass(NamedTuple):
    """`walk` goes through `loader` in each round of `epochs`; `frames` lie between the two."""

    loader: Ref
    fact: Fact
    walk: Ref
    epochs: Ref
    frames: tuple[Frame, ...]


def made_from(origin: Ref) -> list[Ref]:
    """The calls that make a sampler: of torch's class, or of an heir that shuffles by epoch."""
    if isinstance(origin.node, cst.Call):
        return [origin]
    if Lib(naming.SAMPLER) not in origin.values:
        return []
    if not (heir := callers.subclass_at(origin)):
        return list(origins.calls_of(origin, Lib(naming.SAMPLER)))
    own_order = classes.method(Instance(heir), "__iter__")
    is_by_epoch = not own_order or "epoch" in syntax.names_in(own_order.scope.node)
    counts_itself = any(m.scope.name != "set_epoch" for m in classes.storing(heir, "epoch"))
    constructions = callers.constructions(heir.frame) if is_by_epoch and not counts_itself else ()
    return [call.site for call in constructions]


def sampler_in(value: Value, made: Ref, depth: int = 2) -> Call | None:
    """How the sampler of `made` was called, if a value is it, or a loader around it."""
    call = value.call if isinstance(value, (Made, Instance)) else None
    if call is None or call.site.node is made.node:
        return call
    if not isinstance(value, Made) or not value.name.startswith("torch.utils.data.") or not depth:
        return None
    parts = (call.arg(0 if "Batch" in value.name else 3, "sampler"), call.arg(4, "batch_sampler"))
    inner = (sampler_in(v, made, depth - 1) for part in parts if part for v in part.values)
    return next(filter(None, inner), None)


def shuffles(call: Call) -> bool:
    flag = call.arg(3 if calls.library_calls(call.site) else None, "shuffle")
    if flag is None:
        return not call.is_open
    is_option = "shuffle" in flag.name.lower() and all(type(v) is Unknown for v in flag.values)
    return is_option or any(isinstance(value, Const) and value.value for value in flag.values)


def holders(made: Ref) -> follow.Holds:
    return lambda value: sampler_in(value, made) is not None


def _is_reseeded(made: Ref, uses: list[Ref], program: str) -> bool:
    """Whether a file that the sampler gets to, and that runs with `program`, may set its epoch."""
    session, index = made.session, made.session.index
    paths = {use.path for use in uses}
    stores = (u for u in index.mentions_near(program, FOREIGN + "epoch") if u.path in paths)
    if any("sampler.epoch" in index.code(unit) for unit in stores):
        return True
    if any(use.parent.name == "epoch" and use.path == program for use in uses):
        return True
    for unit in (u for u in index.mentions_near(program, "set_epoch") if u.path in paths):
        setters = session.mentions(unit, ".set_epoch")
        if session.mentions(unit, "'set_epoch") or any(_may_set(s, made) for s in setters):
            return True
    return False


def _may_set(method: Ref, made: Ref) -> bool:
    site = calls.called_at(method)
    if site and all(
        syntax.code(a.node).lstrip("-").isdecimal() for a in calls.arguments(site).everything
    ):
        return False  # always the same epoch
    receiver = method.at(cst.ensure_type(method.node, cst.Attribute).value)
    values = receiver.values
    if receiver.name.endswith("dataset") and not any(map(holders(made), values)):
        return False
    others = [v for v in values if isinstance(v, (Made, Const)) and not sampler_in(v, made)]
    return not values or len(others) < len(values)


def repeated_passes(made: Ref, uses: list[Ref]) -> Iterator[Pass]:
    """The training passes over a shuffling sampler that some loop repeats with the same seed."""
    for use in uses if not evidence.is_in_test(made) else ():
        restart = _restart(use)
        walk = restart or iteration.loop_over(use)
        if not walk or _is_reseeded(made, uses, use.path) or _is_evaluation(use, walk):
            continue
        for fact in use.facts:
            call = sampler_in(fact.value, made)
            if call and shuffles(call) and guards.feasible(fact, use, call.site):
                found = (walk, (walk.frame,)) if restart else _repeating(walk, call.site)
                if found and not _is_left_on_purpose(fact, use, walk, found[0]):
                    yield Pass(use, fact, walk, *found)


def _is_left_on_purpose(loader: Fact, use: Ref, walk: Ref, epochs: Ref) -> bool:
    """Where another sampler is reseeded, this one has to be shown to be for training."""
    setters = (site for site in epochs.frame.calls if site.name == "set_epoch" and site.loops)
    if all(not base or base.name.endswith("dataset") for base in map(calls.receiver, setters)):
        return False
    is_paired = (site := calls.passed_to(use)) is not None and site.name == "zip"
    inside = (site for site in walk.frame.calls if walk.frame.tree.within(site.node, walk.node))
    is_trained_on = any(site.name == "backward" and site.guards == walk.guards for site in inside)
    is_named = any("train" in step.at.name.lower() for step in loader.trail)
    return not (is_paired or is_trained_on or is_named)


def _restart(loader: Ref) -> Ref | None:
    """The `iter(loader)` in a handler, which starts again when the data has run out."""
    site = calls.passed_to(loader)
    if not site or site.name != "iter":
        return None
    handlers = (n for n in site.frame.tree.ancestors(site.node) if isinstance(n, cst.ExceptHandler))
    attempts = (site.frame.tree.parent(handler) for handler in handlers)
    return site if any("next" in syntax.names_in(attempt) for attempt in attempts) else None


def _is_evaluation(loader: Ref, walk: Ref) -> bool:
    """The order of an evaluation does not matter."""
    scope = loader.frame.scope
    names = [loader.name, *(step.at.name for fact in loader.facts for step in fact.trail)]
    if "backward" in syntax.names_in(walk.node):
        return any(map(_EVALUATION.search, names))
    contexts = (n for n in loader.frame.tree.ancestors(loader.node) if isinstance(n, cst.With))
    modes = scope.decorators.union(*(syntax.names_in(node.items[0]) for node in contexts))
    switches = {site.name for site in loader.frame.calls}
    if "eval" in switches and switches.isdisjoint(_TRAINING):
        return True
    owner = classes.owner(loader.frame)
    names += [scope.name, *_CAPITALISED.findall(classes.name_of(owner) if owner else "")[-1:]]
    return bool(modes & _NO_GRADIENTS) or any(map(_EVALUATION.search, names))


def _counts(rounds: Ref) -> bool:
    is_range = any(isinstance(value, Seq) and value.kind == "range" for value in rounds.values)
    return is_range or "count" in syntax.names_in(rounds.node)


def _repeating(
    place: Ref, made: Ref, below: tuple[Frame, ...] = ()
) -> tuple[Ref, tuple[Frame, ...]] | None:
    """The nearest loop around a pass, here or in a caller, that does not make the sampler anew."""
    frame, frames = place.frame, (*below, place.frame)
    makers = [made]
    while call := makers[-1].frame.call:
        makers.append(call.site)
    local = [maker.node for maker in makers if maker.frame.scope is frame.scope]
    for loop in place.loops:
        if any(frame.tree.within(node, loop) for node in local):
            return None
        if isinstance(loop, cst.While):
            return frame.ref(loop.test), frames
        if _counts(frame.ref(loop.iter)):
            return frame.ref(loop.iter), frames
    if local or len(frames) > _MOST_CALLERS or frame.scope.kind != "function":
        return None
    for caller in [frame] if frame.call else callers.of(frame).frames:
        site = caller.call.site if caller.call else None
        if (
            site
            and site.name not in _WORKERS
            and (found := _repeating(site, made, (*below, caller)))
        ):
            return found
    return None
