"""What happens to gradients inside a mapped function."""

from __future__ import annotations

import re
from collections.abc import Iterator

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import calls, mapped, slices
from shardlint.backward.models import jax, naming
from shardlint.backward.refs import Call, Frame, Ref
from shardlint.backward.values import Made, Member, Unknown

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
    sources = slices.sources(value, stop=lambda ref: _gradient_of(ref) is not None)
    return next(filter(None, map(_gradient_of, sources)), None)


def _gradient_of(ref: Ref) -> Ref | None:
    is_local = isinstance(ref.node, cst.Name) and ref.frame.scope.owns(ref.node.value)
    for value in ref.values if is_local or isinstance(ref.node, (cst.Call, cst.Subscript)) else ():
        if isinstance(value, Made) and value.name == naming.GRADIENT:
            return value.call.site
    return None


def _differentiates(site: Ref) -> bool:
    return any(name[:-2] in naming.DIFFERENTIATORS for name in calls.library_calls(site))


def _subtractions(node: cst.CSTNode) -> Iterator[cst.BinaryOperation]:
    for inner in syntax.walk(node):
        if isinstance(inner, cst.BinaryOperation) and isinstance(inner.operator, cst.Subtract):
            yield inner


def applied_at(site: Ref) -> Ref | None:
    """The source of the gradients, if this call applies them to parameters."""
    if isinstance(site.parent.node, cst.Expr):
        return None  # JAX updates nothing in place
    call = calls.arguments(site)
    if "jax.tree.map" in calls.library_calls(site):
        is_descent = len(call.args) > 2 and any(_subtractions(call.args[0].node))
        given = call.args[1:] if is_descent else ()
    elif _UPDATES.fullmatch(site.name) and not calls.entered(site):
        given = call.everything
    else:
        return site if _differentiates(site) and _is_descended(site) else None
    return next(filter(None, map(_gradient_in, given)), None)


def _is_descended(site: Ref) -> bool:
    """Whether `weights - rate * gradients` is returned, for the gradients of this call."""
    weights, frame = calls.arguments(site).arg(0), site.frame
    return any(
        weights
        and syntax.dotted(node.left) == weights.text
        and isinstance(frame.tree.parent(node), (cst.Return, cst.Element))
        and _gradient_in(frame.anywhere(node.right)) is site
        for node in _subtractions(frame.scope.node)
    )


def is_synchronised(update: Ref, sites: list[Ref]) -> bool:
    """Whether a collective comes before an update or after it, or may hide on its way."""
    call = calls.arguments(update)
    if call.arg(None, "axis_name") or any(map(_has_custom_steps, calls.targets(update))):
        return True
    inputs = _inputs(update)
    for site in sites:
        given = calls.arguments(site).everything
        if _is_collective(site):
            is_on_the_way = site.node in inputs or _differentiates(update)
            is_before = is_on_the_way and any(map(_gradient_in, given))
            if is_before or update.node in _inputs(site) or _is_the_loss(site):
                return True
        elif site.node in inputs and any(map(_gradient_of, given)):
            is_unseen = all(isinstance(t.callee.value, Unknown) for t in calls.targets(site))
            if is_unseen and not _UPDATES.fullmatch(site.name):
                return True
    return False


def _inputs(site: Ref) -> set[cst.CSTNode]:
    given = calls.arguments(site).everything
    return {source.node for arg in given for source in slices.sources(arg, into_calls=True)}


def _is_collective(site: Ref) -> bool:
    """Also a call that is named like one, or that maps such a function over a tree."""
    mapping = calls.arguments(site).args[:1] if "map" in site.name else ()
    names = {site.name}.union(*(syntax.names_in(function.node) for function in mapping))
    is_known = not jax.COLLECTIVES.isdisjoint(calls.library_calls(site))
    return is_known or any(map(_SYNCHRONISES.search, names))


def _has_custom_steps(update: calls.Target) -> bool:
    """Whether an optimiser includes a transformation of the project's own."""
    if not isinstance(method := update.callee.value, Member):
        return False
    steps = method.owner.call.args if method.owner.name == "optax.chain" else ()
    is_chained = any(calls.entered(step) for step in steps if isinstance(step.node, cst.Call))
    is_chained |= any(_SYNCHRONISES.search(syntax.code(step.node)) for step in steps)
    return is_chained or method.owner.name == "optax.GradientTransformation"


def _is_the_loss(collective: Ref) -> bool:
    """Whether a differentiated function returns what a collective gives, other than as divisor."""
    frame, call = collective.frame, collective.frame.call
    while call and not _differentiates(call.site):
        call = call.site.frame.call
    if call is None:
        return False
    leaving = [node.value for node in frame.scope.exits if isinstance(node, cst.Return)]
    results = filter(None, leaving or [getattr(frame.scope.node, "body", None)])
    losses = [node.elements[0] if isinstance(node, cst.Tuple) else node for node in results]

    def is_divisor(ref: Ref) -> bool:
        holder = ref.parent.node
        is_right = isinstance(holder, cst.BinaryOperation) and holder.right is ref.node
        return is_right and isinstance(getattr(holder, "operator", None), cst.Divide)

    sources = (s for loss in losses for s in slices.sources(frame.ref(loss), stop=is_divisor))
    return any(source is collective and not is_divisor(source) for source in sources)


def starts_afresh(sites: list[Ref]) -> bool:
    """Whether each device makes its own optimiser state, and so runs a whole fit of its own."""
    starts = (site for site in sites if site.name == "init" and not site.guards)
    updated = {base.text for s in sites if s.name == "update" and (base := calls.receiver(s))}
    return any((base := calls.receiver(site)) and base.text in updated for site in starts)


def differs_by_device(use: mapped.Use) -> bool:
    """Whether the first argument is made separately for each device, as an ensemble's is."""
    values = (value for arg in use.call.args for value in arg.values)
    if not use.call.args or any(getattr(value, "kind", "") == "replicated" for value in values):
        return False
    step = use.call.site.node
    sources = slices.sources(use.call.args[0], into_calls=True, stop=lambda ref: ref.node is step)
    return any(_makes_several(source) for source in sources if source.node is not step)


def _makes_several(site: Ref) -> bool:
    for name in calls.library_calls(site):
        if name.startswith(("jax.random.", "numpy.random.")):
            return any(map(mapped.is_device_sized, site.values))
        if name.endswith("stack"):
            given = calls.arguments(site).arg(0)
            if given and isinstance(given.node, cst.BinaryOperation):
                return False  # `[leaf] * n`
            kinds = (cst.ListComp, cst.Lambda)
            return any(isinstance(node, kinds) for node in syntax.walk(site.parent.node))
    return "jax.vmap()" in calls.library_calls(site)
