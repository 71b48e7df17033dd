from __future__ import annotations

from collections.abc import Iterator, Sequence

import libcst as cst

from shardlint.backward import calls, classes, follow, wrappers
from shardlint.backward.fixes import unwrapping
from shardlint.backward.models import naming, torch
from shardlint.backward.refs import Ref, Step
from shardlint.backward.rule import Report, Rule
from shardlint.backward.values import Made, Value

_IN_FORWARD = "to train, call it from `forward`, since only the wrapper synchronises gradients"


class WrapperAttribute(Rule):
    """A model's own attribute is read on its DDP or DataParallel wrapper.

    ## What it finds
    An attribute that the wrapper does not have, read on a value that may be one, such as a model
    from Accelerate's `prepare`. It is silent on `.module`, on unwrapped models, on the members of
    `nn.Module`, and on attributes that the code sets on the wrapper.

    It is off by default, because the source does not show whether Accelerate is launched with
    DeepSpeed, which hands attributes on, or with one process. If you train with DDP, add it to
    `extend-select`.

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
    Read it before wrapping, or from `model.module`. Compute the training loss in `forward`, and
    call the wrapper.

    ## Fix safety
    There is no fix for a call that may compute the training loss: through `.module` the gradients
    are not synchronised, and the replicas would silently drift apart. That is a call with gradients
    on, whose result gets to `backward` or leaves the function, or which calls `backward` itself.

    `.module` is safe where the value is always the wrapper, the attribute is shown to be plain
    data, and no caller catches the error. Other reads and calls are unsafe, and so is unwrapping
    with `getattr`, since the bare model may have a `module` of its own.
    """

    code = "SHL604"
    name = "wrapper-attribute"
    default = False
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
            if name.startswith(("_", "register_")):
                continue
            given = {
                wrappers.maker_of(v)
                for s in stores
                if s.parent.name == name
                for v in s.values
                if is_it(v)
            }
            wrapped = (f for f in use.facts if is_it(f.value) and not _is_own(f.value, name))
            lacking = (f for f in wrapped if wrappers.lacks(f.value, given))
            if fact := next((f for f in lacking if wrappers.read_fails(use, f)), None):
                trains = unwrapping.may_train(use.for_any_caller, fact.value)
                remedy = _IN_FORWARD if trains else "use `.module`"
                message = f"`{use.text}` may be a wrapper, which has no `{name}`; {remedy}"
                trail = [Step(origin, "wrapped here"), *fact.trail, Step(use.parent, "read here")]
                fix = None if trains else unwrapping.fix(use.for_any_caller)
                yield Report(use.parent, message, trail, fix)


def _is_own(wrapper: Value, name: str) -> bool:
    """What only the other kind of wrapper has is reported if the model is shown to have it."""
    if not isinstance(wrapper, Made) or name in torch.WRAPPER_MEMBERS.get(wrapper.name, ()):
        return True
    is_of_another = any(name in members for members in torch.WRAPPER_MEMBERS.values())
    models = unwrapping.model_classes(wrapper) if is_of_another else ()
    return is_of_another and not any(
        classes.member(c, name) or classes.storing(c, name) for c in models
    )
