from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import libcst as cst

from shardlint.analysis import calls, classes, follow, guards, slices, syntax
from shardlint.analysis.models import naming, torch
from shardlint.analysis.refs import Call, Fact, Ref, Step
from shardlint.analysis.values import Instance, Made, Unknown, Value
from shardlint.findings import Fix
from shardlint.fixes import edits
from shardlint.rule import Report, Rule

# A test with one of these words may choose between wrapped and bare models, or kinds of engine.
_OF_THE_SETUP = re.compile(
    r"(?i)deepspeed|zero|fsdp|ddp|dist|parallel|megatron|engine|strategy|backend|accel|wrap|gpu"
    r"|device|world|process|scaler|amp|fp16|type|isinstance|hasattr|model|is (?:not )?None"
)
_INSPECTORS = ("hasattr", "isinstance")


class WrapperAttribute(Rule):
    """A model's own attribute is read on its DDP or DataParallel wrapper.

    ## What it finds
    An attribute that the wrapper does not have, read on a value that may be one, such as a model
    from Accelerate's `prepare`. It is silent on `.module`, on unwrapped models, on the members of
    `nn.Module`, and on attributes that the code sets on the wrapper.

    ## Why it matters
    The model is wrapped only when there are several devices. Then the run stops with
    "'DistributedDataParallel' object has no attribute".

    ## Example
    ```python
    if world_size > 1:
        model = DistributedDataParallel(model)
    context = model.block_size
    ```

    ## Remedy
    Read it before wrapping, or from `model.module`.

    ## Fix safety
    `.module` is safe where the value is always the wrapper. Otherwise the fix unwraps with
    `getattr`, which is unsafe if the bare model has a `module` of its own. A method called on
    `.module` does not synchronise gradients, so that is unsafe too.
    """

    code = "SHL604"
    name = "wrapper-attribute"
    origins = (*sorted(naming.MODEL_WRAPPERS), ".prepare", ".prepare_model")
    fixable = True

    def worth_parsing(self, code: str, words: Sequence[str]) -> bool:
        return "ccelerator" in code or not all(word.startswith("prepare") for word in words)

    def check(self, origin: Ref) -> Iterator[Report]:
        if isinstance(origin.node, cst.Attribute):
            origin = origin.parent
        made = follow.made_by(origin)

        def is_it(value: Value) -> bool:
            return isinstance(value, Made) and made(value)

        uses = list(follow.uses(origin, is_it))
        if any(site.name == "setattr" for site in filter(None, map(calls.passed_to, uses))):
            return  # the model's members may be copied to the wrapper
        reads = [use for use in uses if isinstance(use.parent.node, cst.Attribute)]
        stores = [use for use in reads if id(use.parent.node) in use.frame.tree.targets]
        for use in reads:
            name = use.parent.name
            if name in torch.WRAPPER_MEMBERS or name.startswith(("_", "register_")):
                continue
            given = {
                _maker(v) for s in stores if s.parent.name == name for v in s.values if is_it(v)
            }
            lacking = (f for f in use.facts if is_it(f.value) and _lacks(f.value, given))
            if fact := next((f for f in lacking if _fails(use, f)), None):
                message = f"`{use.text}` may be a wrapper, which has no `{name}`; use `.module`"
                trail = [Step(origin, "wrapped here"), *fact.trail, Step(use.parent, "read here")]
                yield Report(use.parent, message, trail, _unwrap(use.for_any_caller))


def _maker(wrapper: Value) -> cst.CSTNode | None:
    """The call of the helper that wrapped a model, which tells one script's from another's."""
    frame = wrapper.call.site.frame if isinstance(wrapper, Made) else None
    return frame.call.site.node if frame and frame.call and not frame.receiver else None


def _lacks(wrapper: Value, given: set[cst.CSTNode | None]) -> bool:
    """`given` holds the makers of the wrappers on which the code sets the attribute."""
    maker = _maker(wrapper)
    return not given or (maker is not None and given.isdisjoint({maker, None}))


def _fails(use: Ref, fact: Fact) -> bool:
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


def _unwrap(use: Ref) -> Fix | None:
    is_call = calls.called_at(use.parent) is not None
    if all(isinstance(value, Made) and value.name in naming.MODEL_WRAPPERS for value in use.values):
        return edits.fix("Read it from `.module`", edits.wrap(use, "", ".module"), safe=not is_call)
    if not syntax.dotted(use.node):
        return None
    text = edits.source(use)
    unwrapped = f"getattr({text}, {edits.quoted(use, 'module')}, {text})"
    is_in_string = any(
        isinstance(node, cst.FormattedString) for node in use.frame.tree.ancestors(use.node)
    )
    return (
        None
        if is_in_string
        else edits.fix("Unwrap the model", edits.replace(use, unwrapped), safe=False)
    )
