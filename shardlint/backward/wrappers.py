"""Whether a read of an attribute meets a DDP or DataParallel wrapper that lacks it."""

from __future__ import annotations

import re

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import calls, classes, guards, slices
from shardlint.backward.refs import Call, Fact, Ref
from shardlint.backward.values import Instance, Made, Unknown, Value

# A test with one of these words may choose between wrapped and bare models, or kinds of engine.
_OF_THE_SETUP = re.compile(
    r"(?i)deepspeed|zero|fsdp|ddp|dist|parallel|engine|strategy|backend|accel|wrap|gpu"
    r"|device|world|process|scaler|amp|fp16|type|isinstance|hasattr|model|is (?:not )?None"
)
_INSPECTORS = ("hasattr", "isinstance")


def maker_of(wrapper: Value) -> cst.CSTNode | None:
    """The call of the helper that wrapped a model, which tells one script's from another's."""
    frame = wrapper.call.site.frame if isinstance(wrapper, Made) else None
    return frame.call.site.node if frame and frame.call and not frame.receiver else None


def lacks(wrapper: Value, given: set[cst.CSTNode | None]) -> bool:
    """`given` holds the makers of the wrappers on which the code sets the attribute."""
    maker = maker_of(wrapper)
    return not given or (maker is not None and given.isdisjoint({maker, None}))


def read_fails(use: Ref, fact: Fact) -> bool:
    wrapper = fact.value
    if not isinstance(wrapper, Made) or fact.loose or _has_other_branch(use, fact):
        return False
    return _is_meant_for_model(use, wrapper) and guards.feasible(fact, use, wrapper.call.site)


def _is_meant_for_model(use: Ref, wrapper: Made) -> bool:
    """A shared helper may have a branch for another kind of engine, such as DeepSpeed's."""
    given = wrapper.call.arg(0, "module")
    models, name = given.values if given else [], use.parent.name
    for cls in (model.cls for model in models if isinstance(model, Instance)):
        if classes.member(cls, name) or classes.storing(cls, name):
            return True
    if use.frame.scope is not wrapper.call.site.frame.scope:
        tests = (g for g in guards.context(use) if g.test.frame is not wrapper.call.site.frame)
        choices = (g for g in tests if _OF_THE_SETUP.search(syntax.code(g.test.node)))
        return guards.all_hold(g for g in choices if isinstance(g.test.parent.node, cst.If)) is True
    places = {value.at.node for value in models if isinstance(value, Unknown) and value.at}
    places.add(wrapper.call.site.node)
    others = (v.at.node for v in use.values if isinstance(v, Unknown) and v.at)
    return not use.guards or not any(isinstance(n, cst.Call) and n not in places for n in others)


def _has_other_branch(use: Ref, fact: Fact) -> bool:
    """Whether a test or a handler on the way shows that the code knows of the wrapper."""
    for test, holds in (*guards.context(use), *fact.guards):
        other = getattr(test.parent.node, "orelse" if holds else "body", None)
        if (other and _unwraps(other)) or _asks_its_type(test, use):
            return True
    sites = (call.site for _, call in fact.picks if isinstance(call, Call))
    return any(map(_has_fallback, (use, *sites)))


def _asks_its_type(test: Ref, use: Ref) -> bool:
    """Whether a flag holds the answer of `isinstance` or `hasattr` for this value."""
    sources = slices.sources(test) if isinstance(test.node, cst.Name) else ()
    asking = (s for s in sources if isinstance(s.node, cst.Call) and s.name in _INSPECTORS)
    return any(arg.text == use.text for s in asking for arg in calls.arguments(s).args[:1])


def _has_fallback(place: Ref) -> bool:
    tree, call = place.frame.tree, place.frame.call
    attempts = (node for node in tree.ancestors(place.node) if isinstance(node, cst.Try))
    parts = (part for attempt in attempts for part in (attempt.body, *attempt.handlers))
    if any(_unwraps(part) and not tree.within(place.node, part) for part in parts):
        return True
    return guards.is_caught(place, "AttributeError") or bool(call and _has_fallback(call.site))


def _unwraps(block: cst.CSTNode) -> bool:
    nodes = syntax.walk(block)
    return any(isinstance(node, cst.Attribute) and node.attr.value == "module" for node in nodes)
