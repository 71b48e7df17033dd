"""What happens to gradients inside a mapped function."""

from __future__ import annotations

import re

import libcst as cst

from shardlint.analysis import calls, mapped, slices, syntax
from shardlint.analysis.models import jax, naming
from shardlint.analysis.refs import Call, Frame, Ref
from shardlint.analysis.values import Array, Made, Member, Unknown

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
        inner = (
            node
            for node in syntax.walk(frame.scope.node)
            if isinstance(node, (cst.FunctionDef, cst.Lambda))
        )
        nested = [frame.anywhere(node.body).frame for node in inner if node is not frame.scope.node]
        called = [
            callee
            for site in frame.calls
            if _is_worth_entering(site)
            for callee in calls.entered(site)
        ]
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
    if isinstance(site.parent.node, cst.Expr):
        return None  # JAX updates nothing in place
    call = calls.arguments(site)
    is_descent = (
        "jax.tree.map" in calls.library_calls(site)
        and len(call.args) > 2
        and any(
            isinstance(node, cst.BinaryOperation) and isinstance(node.operator, cst.Subtract)
            for node in syntax.walk(call.args[0].node)
        )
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


def is_synchronised(update: Ref, sites: list[Ref]) -> bool:
    """Whether a collective comes before an update or after it, or may hide on its way."""
    call = calls.arguments(update)
    if call.arg(None, "axis_name") or any(
        _has_custom_steps(t.callee.value) for t in calls.targets(update)
    ):
        return True
    inputs = {source for arg in call.everything for source in slices.sources(arg, into_calls=True)}
    for site in sites:
        given = calls.arguments(site).everything
        if _is_collective(site):
            is_before = any(source.node is site.node for source in inputs) and any(
                map(_gradient_in, given)
            )
            is_after = any(
                s.node is update.node for arg in given for s in slices.sources(arg, into_calls=True)
            )
            is_alone = not any(map(_gradient_in, call.everything)) and any(map(_gradient_in, given))
            if is_before or is_after or is_alone or _is_differentiated(site.frame):
                return True
        elif site is not update and site in inputs and any(map(_gradient_of, given)):
            if all(
                isinstance(t.callee.value, Unknown) for t in calls.targets(site)
            ) and not _UPDATES.fullmatch(site.name):
                return True
    return False


def _is_collective(site: Ref) -> bool:
    passed = (
        syntax.names_in(arg.node)
        for arg in calls.arguments(site).args[:1]
        if site.name in ("map", "tree_map")
    )
    names = {site.name}.union(*passed)
    return bool(jax.COLLECTIVES & set(calls.library_calls(site))) or any(
        map(_SYNCHRONISES.search, names)
    )


def _has_custom_steps(update: object) -> bool:
    """Whether an optimiser includes a transformation of the project's own."""
    if not isinstance(update, Member):
        return False
    parts = update.owner.call.everything
    is_own = update.owner.name == "optax.GradientTransformation"
    return is_own or (
        update.owner.name == "optax.chain"
        and any(calls.entered(p) for p in parts if isinstance(p.node, cst.Call))
    )


def _is_differentiated(frame: Frame) -> bool:
    call = frame.call
    if call and any(name[:-2] in naming.DIFFERENTIATORS for name in calls.library_calls(call.site)):
        return True
    return call is not None and _is_differentiated(call.site.frame)


def differs_by_device(use: mapped.Use) -> bool:
    """Whether the first arguments are made separately for each device, as an ensemble's are."""
    if any(
        isinstance(v, Array) and v.kind == "replicated" for arg in use.call.args for v in arg.values
    ):
        return False
    for arg in use.call.args[:1]:
        for source in slices.sources(
            arg, into_calls=True, stop=lambda ref: ref.node is use.call.site.node
        ):
            if isinstance(source.node, cst.Call) and source.node is not use.call.site.node:
                called = calls.library_calls(source)
                if any(name.startswith(("jax.random.", "numpy.random.")) for name in called) and (
                    any(map(mapped.is_device_sized, source.values))
                ):
                    return True
                if any(name.endswith("stack") for name in called) and any(
                    isinstance(n, (cst.ListComp, cst.Lambda))
                    for n in syntax.walk(source.parent.node)
                ):
                    return True
                if "jax.vmap()" in called:
                    return True
    return False
