"""Whether a value is a module that has parameters to train. Only such a one is wrapped in DDP."""

from __future__ import annotations

import ast

from shardlint.analysis.conditions import Chance, Cond
from shardlint.analysis.contexts import Way
from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    FALSE,
    TRUE,
    Call,
    Class,
    Instance,
    Unknown,
    Value,
    ancestry,
    constant,
)
from shardlint.libraries import conventions
from shardlint.libraries.registry import table

_ONLY_OF_MODULES = (
    *("named_parameters", "parameters", "train", "get_input_embeddings"),
    *("enable_gradient_checkpointing", "gradient_checkpointing_enable", "resize_token_embeddings"),
)
_OF_OPTIMISERS = ("param_groups", "step")  # some of which have a `train` too
_IS_FROZEN = ("is frozen",)


def is_a_module(value: Value) -> bool:
    """By its class, or by what has been asked of it."""
    if isinstance(value, Instance):
        own = (base for base in value.cls.mro if isinstance(base, Class))
        is_an_heir = any(base.startswith("torch.nn.") for base in value.cls.library_bases)
        return is_an_heir or any("forward" in base.cells for base in own)
    if not isinstance(value, Unknown) or _was_asked(value, _OF_OPTIMISERS):
        return False
    return _was_asked(value, _ONLY_OF_MODULES) or conventions.is_called_a_model(value)


def _was_asked(value: Unknown, names: tuple[str, ...]) -> bool:
    return any(("member", name) in value.cells for name in names)


def is_trained(run: Run, module: Value) -> Cond:
    """When nothing that the run has seen, or may have missed a test for, has frozen it."""
    if not isinstance(module, (Instance, Unknown)):
        return run.logic.false
    return ~run.truth(run.load(module, _IS_FROZEN)).for_some(Chance.OPAQUE)


def _set(run: Run, module: Value, is_frozen: bool) -> None:
    """To thaw a part of a module is to thaw the module."""
    for each in (module,) if is_frozen else ancestry(module):
        if isinstance(each, (Instance, Unknown)) and (is_frozen or _IS_FROZEN in each.cells):
            run.store(each, _IS_FROZEN, TRUE if is_frozen else FALSE)


def _owner(run: Run, value: Value) -> Value:
    """The module, for the parameter of a loop that takes all of them; else the value itself."""
    innermost = next(run.context.links(Way.LOOP, Way.TEST, Way.LEFT, Way.CALL), run.context)
    match innermost.site.node, value:
        case ast.For(iter=ast.Call(func=ast.Attribute(attr="parameters"))), Unknown(
            sources=(Unknown(sources=(module, *_)),)
        ):
            return module
    return value


@table.observer(".requires_grad_")
def _requires_grad(run: Run, call: Call) -> None:
    is_frozen = constant(call.value(0, "requires_grad")) is False
    _set(run, _owner(run, call.receiver), is_frozen)


@table.observer("array.__setattr__")
def _flag_is_set(run: Run, call: Call) -> None:
    if constant(call.value(0)) == "requires_grad":
        _set(run, _owner(run, call.receiver), constant(call.value(1)) is False)


@table.observer(".add_adapter", ".set_attn_processor")
def _adapted(run: Run, call: Call) -> None:
    """The new layers of a frozen model are trained."""
    _set(run, call.receiver, False)
