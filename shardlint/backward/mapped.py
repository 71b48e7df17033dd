"""The calls of what `pmap`, `shard_map` or `jit` made, and how each argument is mapped."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any, Literal, NamedTuple

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import calls, containers, follow, guards, narrowing, parameters
from shardlint.backward.models import naming
from shardlint.backward.refs import Call, Fact, Guard, Ref, remembered
from shardlint.backward.values import (
    Array,
    Const,
    Count,
    Made,
    Map,
    Partial,
    Scalar,
    Seq,
    Value,
    is_none,
    is_number,
)

_TAKE_SIZES = ("arange", "empty", "eye", "ones", "range", "reshape", "top_k", "zeros")
_TAKE_SHAPES = ("broadcast_to", "full", "normal", "uniform")
_TEST_PARTS = (cst.BooleanOperation, cst.UnaryOperation, cst.Comparison, cst.ComparisonTarget)


class Use(NamedTuple):
    """One call of the mapped function. `fact` holds what is assumed for it to be the callee."""

    fact: Fact
    made: Made
    call: Call


class Uses(NamedTuple):
    calls: tuple[Use, ...] = ()
    complete: bool = False


class MappedScalar(NamedTuple):
    """`where` is the argument's position or keyword, and `keys` lead from it to the scalar."""

    where: int | str
    arg: Ref
    fact: Fact
    keys: tuple[Any, ...]


def function_of(made: Made) -> Ref | None:
    return made.call.arg(0, "fun", "f")


def made_at(origin: Ref) -> list[Made]:
    return [value for value in origin.values if isinstance(value, Made) and function_of(value)]


@remembered(Uses())
def uses(origin: Ref) -> Uses:
    if not made_at(origin):  # only the options so far
        applied = calls.called_at(origin)
        return uses(applied) if applied else Uses()
    is_it = follow.made_by(origin)

    def holds(value: Value, depth: int = 2) -> bool:
        inner = value.function if isinstance(value, Partial) else None
        if isinstance(value, Made) and value.name in naming.COMPILERS:
            inner = function_of(value)
        wrapped = inner.values if inner and depth and not is_it(value) else ()
        return is_it(value) or any(holds(part, depth - 1) for part in wrapped)

    found: list[Use] = []
    complete = True
    for use in follow.uses(origin, holds):
        if site := calls.called_at(use):
            for callee, call, _ in calls.targets(site):
                if isinstance(callee.value, Made) and is_it(callee.value):
                    found.append(Use(callee, callee.value, call))
        elif site := calls.passed_to(use):
            complete &= bool(calls.entered(site))
        elif not isinstance(
            use.parent.node, (cst.Assign, cst.AnnAssign, cst.FunctionDef, cst.Return)
        ):
            complete = False
    return Uses(tuple(found), complete)


def specification(made: Made) -> Ref | None:
    if made.name == naming.PMAP:
        return made.call.arg(None, "in_axes")
    return made.call.arg(2 if made.name == naming.SHARD_MAP else 1, "in_specs", "in_shardings")


def static_positions(made: Made) -> set[int] | None:
    """None if they are not known."""
    given = made.call.arg(None, "static_broadcasted_argnums", "static_argnums")
    if given is None:
        return None if made.call.more_keywords else set()
    listed = given.values[0] if len(given.values) == 1 else None
    if isinstance(listed, Seq) and listed.closed and all(item.constant for item in listed.items):
        return {item.constant.value for item in listed.items if item.constant}
    return {listed.value} if isinstance(listed, Const) else None


def part_of(spec: Ref, key: Any) -> Ref | None:
    """The part of a prefix tree that applies to one child; None if that is not known."""
    value = spec.values[0] if len(spec.values) == 1 else None
    if isinstance(value, Seq):
        return value.items[key] if isinstance(key, int) and key < value.placed else None
    if isinstance(value, Map):
        return dict(value.entries).get(key)
    return spec if isinstance(value, (Const, Made)) else None


def arguments(use: Use) -> Iterator[tuple[int | str, Ref, Ref]]:
    """Each argument's position or keyword, the argument, and its axes or sharding."""
    made, call = use.made, use.call
    static, spec = static_positions(made), specification(made)
    axis_zero = made.call.site.holding(Const(0))
    if made.name == naming.PMAP:
        yield from ((keyword, arg, axis_zero) for keyword, arg in call.keywords)
        spec = spec or axis_zero
    elif made.call.arg(None, "static_argnames"):
        return
    if not spec or static is None:
        return
    traced = [(position, arg) for position, arg in enumerate(call.args) if position not in static]
    for nth, (position, arg) in enumerate(traced):
        # The shardings of `jit` leave static arguments out, and the axes of `pmap` do not.
        if part := part_of(spec, position if made.name == naming.PMAP else nth):
            yield position, arg, part


def is_split(spec: Ref) -> bool:
    """Whether an axis number or a PartitionSpec divides an array."""
    value = spec.values[0] if len(spec.values) == 1 else None
    if isinstance(value, Made) and value.name == "jax.sharding.PartitionSpec":
        return any(arg.constant and not is_none(arg.constant) for arg in value.call.args)
    return isinstance(value, Const) and isinstance(value.value, int)


def leaves(
    arg: Ref, spec: Ref, keys: tuple[Any, ...] = ()
) -> Iterator[tuple[Fact, tuple[Any, ...], Ref]]:
    """Each leaf of an argument, with the keys that lead to it and its part of the prefix tree."""
    for fact in arg.facts:
        parts = containers.branches(fact, arg)
        if parts is None:
            yield fact, keys, spec
        for key, part in (parts or ())[: 24 if len(keys) < 4 else 0]:
            if inner := part_of(spec, key):
                for leaf, path, found in leaves(part, inner, (*keys, key)):
                    yield from ((joined, path, found) for joined in fact.then([leaf]))


def is_device_count(value: Value) -> bool:
    return isinstance(value, Count) and value.samples == value.source.session.counts


def is_device_sized(value: Value) -> bool:
    """Whether an array has one row for each device."""
    sizes = value.dims[0].values if isinstance(value, Array) and value.dims else []
    return bool(sizes) and all(map(is_device_count, sizes))


def is_scalar(value: Value) -> bool:
    if isinstance(value, Scalar):
        return value.certain and value.content in ("number", "key")
    return is_number(value)


def is_key(value: Value) -> bool:
    return isinstance(value, Scalar) and value.content == "key"


def scalars(use: Use) -> Iterator[MappedScalar]:
    """One for each argument that has a scalar where an axis is split."""
    for where, arg, spec in arguments(use):
        found = (
            MappedScalar(where, arg, fact, keys)
            for leaf, keys, axis in leaves(arg, spec)
            if is_scalar(leaf.value) and is_split(axis)
            for fact in use.fact.then([leaf], trail=False)
            if guards.feasible(fact, use.call.site)
            and not any(map(_skips_replication, fact.guards))
        )
        yield from islice(found, 1)


def _skips_replication(guard: Guard) -> bool:
    """Whether a value goes past a branch that replicates, by a test whose outcome is not known."""
    choice = guard.test.parent.node
    if guard.holds or not isinstance(choice, cst.If) or choice.orelse:
        return False
    replicates = any(
        "replicate" in name or "bcast" in name for name in syntax.names_in(choice.body)
    )
    return replicates and guards.truth(guard.test) is None


def along_first_axis(use: Use) -> Iterator[tuple[Ref, Fact, tuple[Any, ...]]]:
    """Each argument, leaf and keys of what is mapped along axis 0 and is no scalar."""
    for _, arg, spec in arguments(use):
        for fact, keys, axis in leaves(arg, spec):
            if axis.constant and axis.constant.value == 0 and not is_scalar(fact.value):
                yield arg, fact, keys


def role(use: Use, where: int | str) -> Literal["static", "seed", ""]:
    """Whether the function branches on an argument or makes a shape of it, or seeds a key."""
    given = use.call.arg(where, "") if isinstance(where, int) else use.call.arg(None, where)
    for frame in calls.entered(use.call.site) if given else ():
        passed = {name: parameters.argument(frame, name) for name in frame.scope.parameters}
        for name in (n for n, ref in passed.items() if ref and given and ref.node is given.node):
            for read in map(frame.anywhere, frame.tree.reads(name)):
                holder = read.parent
                site = calls.passed_to(
                    holder.parent if isinstance(holder.node, cst.Element) else read
                )
                if site and site.name in ("key", "PRNGKey", "fold_in"):
                    return "seed"
                is_size = site and (
                    site.name in _TAKE_SIZES
                    or (isinstance(holder.node, cst.Element) and site.name in _TAKE_SHAPES)
                )
                if is_size or _is_branched_on(read):
                    return "static"
    return ""


def _is_branched_on(read: Ref) -> bool:
    while isinstance(read.parent.node, _TEST_PARTS) and not narrowing.none_test(read.parent.node):
        read = read.parent
    return getattr(read.parent.node, "test", None) is read.node


def always_scalar(origin: Ref) -> set[int]:
    """The mapped positions that hold a number in every call, if all calls are known and alike."""
    found, complete = uses(origin)
    shapes = {(len(use.call.args), use.call.more_args) for use in found}
    if not complete or len(shapes) != 1 or found[0].call.more_args:
        return set()
    split = {
        where for where, _, spec in arguments(found[0]) if isinstance(where, int) and is_split(spec)
    }
    values = {i: [value for use in found for value in use.call.args[i].values] for i in split}
    numbers = {i for i in split if all(is_scalar(v) and not is_key(v) for v in values[i])}
    return numbers if numbers < split else set()
