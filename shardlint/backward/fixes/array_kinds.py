"""What the source shows of an array: its library, and whether it holds numbers.

Both are read off the operations that make the array, never off the file's imports.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import callers, calls, classes, flow, parameters, slices
from shardlint.backward.fixes import other_users
from shardlint.backward.models import arrays, naming
from shardlint.backward.refs import Ref
from shardlint.backward.values import Array, Instance, Scalar, Seq, Unknown, Value, is_number

MODULES = {"numpy": "numpy", "jax": "jax.numpy", "torch": "torch"}
ANY_ARRAY = "array"  # of a library that is not shown
ANYTHING = ""

_TENSOR_METHODS = frozenset({"cpu", "cuda", "detach"})
SAME_LIBRARY = frozenset(
    {
        *arrays.REDUCTIONS,
        *("abs", "astype", "clamp", "clip", "clone", "contiguous", "copy", "double", "exp"),
        *("flatten", "float", "half", "int", "log", "long", "reshape", "round", "sigmoid"),
        *("softmax", "squeeze", "tanh", "to", "transpose", "unsqueeze", "view"),
    }
)
_ALWAYS_NUMPY = frozenset({*arrays.CONVERSIONS, *arrays.TEXT_READERS, "numpy.concatenate"})
_NUMPY_MAKERS = frozenset({"arange", "full", "linspace", "ones", "stack", "zeros"})
_INTEGERS = frozenset(
    {"int", "intp", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}
)


def kinds(value: Ref, depth: int = 10) -> set[str]:
    """Each library that a value may be of, with ANY_ARRAY or ANYTHING for what is not shown."""
    if not depth or value.via:
        return {ANYTHING}
    match value.node:
        case cst.Call():
            return _of_call(value, depth - 1)
        case cst.IfExp(body=first, orelse=second):
            return kinds(value.at(first), depth - 1) | kinds(value.at(second), depth - 1)
        case cst.Name() | cst.Attribute() if syntax.dotted(value.node):
            found = (kinds(ref, depth - 1) if ref else {ANYTHING} for ref in _assigned(value))
            return set().union(*found) or {ANYTHING}
    return {ANYTHING}


def _assigned(variable: Ref) -> Iterator[Ref | None]:
    """What a variable is set to. None stands for whatever another caller or an heir gives it."""
    frame, name = variable.frame, syntax.dotted(variable.node)
    yield from slices.assigned(frame, variable.node, name)
    if name in frame.scope.parameters:
        if any(binding is None for binding, _ in flow.reaching(frame.scope, variable.node, name)):
            known = [frame] if frame.call else [*callers.of(frame).frames, frame]
            yield from (parameters.argument(caller, name) for caller in known)
    elif isinstance(variable.node, cst.Attribute):
        yield None
        holder, _, attribute = name.partition(".")
        if holder == classes.self_name(frame) and (cls := classes.owner(frame)):
            for setter in classes.storing(cls, attribute):
                stores = setter.scope.bindings[f"{classes.self_name(setter)}.{attribute}"]
                yield from (setter.ref(store.source, store.via) for store in stores)
    elif not frame.scope.owns(name) and name not in frame.scope.looped:
        yield None


def _of_call(site: Ref, depth: int) -> set[str]:
    names = calls.library_calls(site)
    callee = site.at(cst.ensure_type(site.node, cst.Call).func)
    if len(names) == 1 and (library := naming.array_library(name := next(iter(names)))):
        # Most numpy functions hand a tensor or a table to its own method.
        operand = names[name].arg(0)
        if library != "numpy" or name in _ALWAYS_NUMPY or site.name in _NUMPY_MAKERS:
            return {library}
        if operand and kinds(operand, depth) == {"numpy"}:
            return {"numpy"}
        return {"numpy", ANY_ARRAY}
    if frames := calls.entered(site):
        results = (
            kinds(frame.ref(leave.value), depth) if leave.value else {ANYTHING}
            for frame in frames
            for leave in frame.scope.exits
            if isinstance(leave, cst.Return)
        )
        is_fixed = not other_users.rests_on_callers(callee) and not any(
            classes.owner(frame) or frame.scope.decorators for frame in frames
        )
        return set().union(*results, () if is_fixed else _of_layer(callee)) or {ANYTHING}
    receiver = calls.receiver(site)
    if receiver and site.name == "numpy":
        return {"numpy"}
    if receiver and site.name in _TENSOR_METHODS:  # Paddle has them too
        is_possible = site.session.index.imports_package(site.path, "torch")
        return {"torch"} if is_possible else {"torch", ANY_ARRAY}
    if receiver and site.name in SAME_LIBRARY:
        return {kind or ANY_ARRAY for kind in kinds(receiver, depth)}
    return _of_layer(callee)


def _of_layer(callee: Ref) -> set[str]:
    """What a call of one of torch's layers gives. Others may hand in another kind of model."""
    found = {"torch" if _is_layer(value) else ANYTHING for value in callee.values}
    is_own = isinstance(callee.node, cst.Name) and not other_users.rests_on_callers(callee)
    return found if found and is_own else {*found, ANYTHING}


def is_always_layer(callee: Ref) -> bool:
    return bool(callee.values) and all(map(_is_layer, callee.values))


def _is_layer(value: Value) -> bool:
    makers: Iterable[str] = (
        calls.library_calls(value.at) if isinstance(value, Unknown) and value.at else ()
    )
    if isinstance(value, Instance) and (forward := classes.method(value, "forward")):
        results = [node.value for node in forward.scope.exits if isinstance(node, cst.Return)]
        is_converted = any("numpy" in kinds(forward.ref(node), 3) for node in results if node)
        makers = () if is_converted else classes.library_bases(value.cls)
    return any(name.startswith("torch.nn.") for name in makers)


def converts_numbers(conversion: Ref) -> bool:
    """Whether an `array(x)` can be 0-d only by holding a number. numpy also wraps None or a set."""
    for name, call in calls.library_calls(conversion).items():
        dtype = call.arg(1, "dtype")
        if name not in arrays.CONVERSIONS or naming.array_library(name) != "numpy":
            continue
        if dtype and (syntax.string(dtype.node) or dtype.name) in _INTEGERS:
            continue
        given = call.arg(0, "object", "a")
        if not given or not all(map(_is_number_or_rows, given.values)):
            return False
        if other_users.rests_on_importers(given):
            return False
    return True


def _is_number_or_rows(value: Value) -> bool:
    match value:
        case Scalar(content=content):
            return content == "number"
        case Seq(kind=kind):
            return kind in ("list", "tuple", "range")
        case Unknown(at=Ref(node=cst.Call(func=cst.Call(args=[cst.Arg(star="*")]))) as picked):
            return "operator.itemgetter()" in calls.library_calls(picked)  # one item of several
        case Array(tree=is_tree):
            return not is_tree
    return is_number(value)


def may_give_nan(conversion: Ref) -> bool:
    """Whether None would become a number unnoticed, as it does under a float dtype."""
    return calls.arguments(conversion).arg(1, "dtype") is not None
