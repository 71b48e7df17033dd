"""What happens to gradients inside a mapped function."""

from __future__ import annotations

import re

import libcst as cst

from shardlint.analysis import calls, mapped, slices, syntax
from shardlint.analysis.models import jax, naming
from shardlint.analysis.refs import Call, Frame, Ref
from shardlint.analysis.values import Array, Lib, Made, Member

_UPDATES = re.compile(r"apply_gradients?|apply_updates|(?:\w*_)?update(?:_fn)?")
_SYNCHRONISES = re.compile(r"(?i)p(?:mean|sum|max|min)|all_?(?:gather|reduce)|sync|cross_replica")
_MOST_FRAMES = 16


def frames_under(made: Made) -> list[Frame]:
    """The mapped function, its inner functions, and the functions that they call."""
    function = mapped.function_of(made)
    targets = calls.resolve(function, Call(made.call.site, more_args=True)) if function else ()
    frames = list(filter(None, map(calls.frame_for, targets)))
    index = made.call.site.session.index
    for frame in frames:
        inner = (node for node in syntax.walk(frame.scope.node) if isinstance(node, (cst.FunctionDef, cst.Lambda)))
        nested = [frame.anywhere(node.body).frame for node in inner if node is not frame.scope.node]
        called = [callee for site in frame.calls if _is_worth_entering(site) for callee in calls.entered(site)]
        for other in (*called, *nested):
            is_new = all(other.scope is not known.scope for known in frames)
            is_relevant = re.search(r"grad|update|pmean|psum|all_gather", index.code(other.tree.id))
            if is_new and is_relevant and len(frames) < _MOST_FRAMES:
                frames.append(other)
    return frames


def _is_worth_entering(site: Ref) -> bool:
    return not isinstance(cst.ensure_type(site.node, cst.Call).func, cst.Attribute) or bool(
        site.session.index.definitions_near(site.path, site.name)
    )


def _gradient_in(value: Ref) -> Ref | None:
    """The differentiating call whose gradients a value is computed from."""
    for source in slices.sources(value, stop=lambda ref: _gradient_of(ref) is not None):
        if found := _gradient_of(source):
            return found
    return None


def _gradient_of(ref: Ref) -> Ref | None:
    if isinstance(ref.node, (cst.Name, cst.Call, cst.Subscript)):
        if not isinstance(ref.node, cst.Name) or ref.frame.scope.owns(ref.node.value):
            for value in ref.values:
                if isinstance(value, Made) and value.name == naming.GRADIENT:
                    return value.call.site
    return None


def applied_at(site: Ref) -> Ref | None:
    """The source of the gradients, if this call applies them to parameters."""
    call = calls.arguments(site)
    is_descent = "jax.tree.map" in calls.library_calls(site) and len(call.args) > 2 and any(
        isinstance(node, cst.BinaryOperation) and isinstance(node.operator, cst.Subtract)
        for node in syntax.walk(call.args[0].node)
    )
    if not is_descent and (not _UPDATES.fullmatch(site.name) or calls.entered(site)):
        return _plain_descent(site)
    return next(filter(None, map(_gradient_in, call.everything[is_descent:])), None)


def _plain_descent(site: Ref) -> Ref | None:
    """For a differentiating call: itself, if `weights - rate * gradients` is computed from it."""
    if not any(name[:-2] in naming.DIFFERENTIATORS for name in calls.library_calls(site)):
        return None
    differentiated = calls.arguments(site).arg(0)
    for node in syntax.walk(site.frame.scope.node):
        if isinstance(node, cst.BinaryOperation) and isinstance(node.operator, cst.Subtract):
            if differentiated and syntax.dotted(node.left) == differentiated.text:
                returned = isinstance(site.frame.tree.parent(node), (cst.Return, cst.Element))
                if returned and _gradient_in(site.frame.anywhere(node.right)) is site:
                    return site
    return None


def may_synchronise(site: Ref) -> bool:
    """Whether a call is a collective that the update may depend on, or may hide one."""
    call = calls.arguments(site)
    names = {syntax.last_name(node) for arg in call.args[:1] for node in syntax.walk(arg.node)}
    is_collective = bool(jax.COLLECTIVES & set(calls.library_calls(site)))
    is_collective |= bool(_SYNCHRONISES.search(site.name)) or any(map(_SYNCHRONISES.search, names))
    takes_gradients = any(map(_gradient_in, call.everything))
    if is_collective:
        return takes_gradients or _is_differentiated(site.frame)
    if not takes_gradients or calls.entered(site):
        return False
    if _UPDATES.fullmatch(site.name):
        return bool(call.arg(None, "axis_name")) or any(_has_custom_steps(t.callee.value) for t in calls.targets(site))
    is_library = any(isinstance(target.callee.value, (Lib, Member)) for target in calls.targets(site))
    is_direct = any(map(_gradient_of, call.everything))
    return is_direct and not is_library


def _has_custom_steps(update: object) -> bool:
    """Whether an optimiser includes a transformation of the project's own."""
    if not isinstance(update, Member):
        return False
    parts = update.owner.call.everything
    is_own = update.owner.name == "optax.GradientTransformation"
    return is_own or (update.owner.name == "optax.chain" and any(calls.entered(p) for p in parts if isinstance(p.node, cst.Call)))


def _is_differentiated(frame: Frame) -> bool:
    call = frame.call
    if call and any(name[:-2] in naming.DIFFERENTIATORS for name in calls.library_calls(call.site)):
        return True
    return bool(call) and bool(call and call.site.frame.call) and _is_differentiated(call.site.frame) if call else False


def differs_by_device(use: mapped.Use) -> bool:
    """Whether the first arguments are made separately for each device, as an ensemble's are."""
    if any(isinstance(v, Array) and v.kind == "replicated" for arg in use.call.args for v in arg.values):
        return False
    for arg in use.call.args[:1]:
        for source in slices.sources(arg, into_calls=True, stop=lambda ref: ref.node is use.call.site.node):
            if isinstance(source.node, cst.Call) and source.node is not use.call.site.node:
                called = calls.library_calls(source)
                if any(name.startswith(("jax.random.", "numpy.random.")) for name in called) and (
                    any(map(mapped.is_device_sized, source.values))
                ):
                    return True
                if any(name.endswith("stack") for name in called) and any(isinstance(n, (cst.ListComp, cst.Lambda)) for n in syntax.walk(source.parent.node)):
                    return True
                if "jax.vmap()" in called:
                    return True
    return False
