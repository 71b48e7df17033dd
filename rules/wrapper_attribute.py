from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from shardlint.analysis import calls, classes, follow, guards, syntax
from shardlint.analysis.models import naming, torch
from shardlint.analysis.refs import Fact, Ref, Step
from shardlint.analysis.values import Instance, Made, Unknown
from shardlint.findings import Fix
from shardlint.fixes import edits
from shardlint.rule import Report, Rule


class WrapperAttribute(Rule):
    """A model's own attribute is read on its DDP or DataParallel wrapper.

    ## What it finds
    An attribute that the wrapper does not have, read on a value that may be one. It is silent on
    `.module`, on unwrapped models, on the members of `nn.Module`, and on attributes that the code
    sets on the wrapper.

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
    origins = tuple(sorted(naming.MODEL_WRAPPERS))
    fixable = True

    def check(self, origin: Ref) -> Iterator[Report]:
        is_it = follow.made_by(origin)
        reads = [
            use for use in follow.uses(origin, is_it) if isinstance(use.parent.node, cst.Attribute)
        ]
        assigned = {
            use.parent.name for use in reads if id(use.parent.node) in use.frame.tree.targets
        }
        for use in reads:
            name = use.parent.name
            if (
                name in torch.WRAPPER_MEMBERS
                or name in assigned
                or name.startswith(("_", "register_"))
            ):
                continue
            for fact in use.facts:
                wrapper = fact.value
                if not (isinstance(wrapper, Made) and is_it(wrapper)) or fact.loose:
                    continue
                if (
                    _is_meant_for_model(use, wrapper)
                    and not _has_other_branch(use, fact)
                    and guards.feasible(fact, use, origin)
                ):
                    kind = wrapper.name.rpartition(".")[2]
                    message = (
                        f"`{use.text}` may be a {kind}, which has no `{name}`; read it from"
                        " `.module`"
                    )
                    trail = [
                        Step(origin, "wrapped here"),
                        *fact.trail,
                        Step(use.parent, "read here"),
                    ]
                    yield Report(use.parent, message, trail, _unwrap(use))
                    break


def _is_meant_for_model(use: Ref, wrapper: Made) -> bool:
    """The same variable may hold another kind of engine, such as DeepSpeed's, on other paths."""
    given = wrapper.call.arg(0, "module")
    models, name = given.values if given else [], use.parent.name
    for model in models:
        if isinstance(model, Instance) and (
            classes.member(model.cls, name) or classes.storing(model.cls, name)
        ):
            return True
    places = {value.at.node for value in models if isinstance(value, Unknown) and value.at}
    engines = (
        v.at for v in use.values if isinstance(v, Unknown) and v.at and v.at.node not in places
    )
    return not guards.context(use) or not any(isinstance(at.node, cst.Call) for at in engines)


def _has_other_branch(use: Ref, fact: Fact) -> bool:
    """Whether a test or a handler around the read shows that the code knows of the wrapper."""
    tree = use.frame.tree
    choices = [node for node in tree.ancestors(use.node) if isinstance(node, cst.Try)]
    if any("AttributeError" in syntax.names_in(choice) for choice in choices):
        return True
    names = {use.name, *(step.at.name for step in fact.trail)}
    for test, holds in (*guards.context(use), *fact.guards):
        choice = test.parent.node
        other = getattr(choice, "orelse" if holds else "body", None)
        for node in syntax.walk(other) if other else ():
            if isinstance(node, cst.Attribute) and node.attr.value == "module":
                if syntax.last_name(node.value) in names:
                    return True
    return False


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
