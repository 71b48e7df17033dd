"""The places where data, or a size, is divided over however many devices or ranks there are."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import callers, calls, evidence, follow, mapped, quotients, shardings
from shardlint.backward.models import arrays, jax, naming
from shardlint.backward.refs import Call, Fact, Ref
from shardlint.backward.values import Array, Count, Made, Seq, Unknown, Value

_CONSTRAINT = "jax.lax.with_sharding_constraint"
# For each: the positions and names of the data and of the sharding.
_PLACEMENTS = {
    "jax.device_put": ((0, "x"), (1, "device")),
    _CONSTRAINT: ((0, "x"), (1, "shardings")),
    "jax.reshard": ((0, "xs"), (1, "out_shardings")),
    "jax.sharding.reshard": ((0, "xs"), (1, "out_shardings")),
    "jax.make_array_from_process_local_data": ((1, "local_data"), (0, "sharding")),
}
_CREATORS = tuple(
    f"jax.numpy.{name}" for name in ("array", "asarray", "empty", "full", "ones", "zeros")
)
_HOSTS = "jax.process_count"
_FROM_CALLBACK = "jax.make_array_from_callback"
_TO_GLOBAL = "jax.experimental.multihost_utils.host_local_array_to_global_array"
_SIZE_NAMES = re.compile(evidence.SIZE_NAMES)
ORIGINS = (
    *(
        *_PLACEMENTS,
        *_CREATORS,
        _HOSTS,
        _FROM_CALLBACK,
        _TO_GLOBAL,
        jax.SHARD,
        naming.SHARD_MAP,
        "jax.jit",
    ),
    *(
        *jax.COUNTERS,
        *jax.DEVICE_LISTS,
        "torch.distributed.get_world_size",
        "~" + evidence.SIZE_NAMES,
    ),
    *(f"'{variable}'" for variable in sorted(naming.SIZE_VARIABLES)),
)

_SHAPING = re.compile(
    r"(?:reshape|view|split)\(|(?:= \(|return )[\w.]*$"
    rf"|^\s*(?![\w.]*\b{evidence.SIZE_NAMES} )[\w.]+ = [\w.]*$"
    rf"|^\s*(?![^=]*\b{evidence.SIZE_NAMES}\b)[\w.]+(?:, [\w.]+)+ = .*, [\w.]*$"
)
_DIVIDING = re.compile(r"/=? *[\w.]*$")


class Split(NamedTuple):
    """`subject` is the data, or with `of_size` its size. A `strict` split raises on a remainder.

    `fact` holds what is assumed; `always` says that the subject is divided so in every run.
    """

    site: Ref
    subject: Ref
    parts: Count
    strict: bool = True
    of_size: bool = False
    fact: Fact = Fact(Unknown())
    always: bool = True
    by: Ref | None = None  # the count or the sharding, where the split is given it


def worth_parsing(code: str, words: Sequence[str], *, divisions: bool = False) -> bool:
    for word in words:
        if word in ("jit", "pjit"):
            is_worth = "in_shardings" in code
        elif word == "with_sharding_constraint":
            is_worth = "NamedSharding" in code and not code[:1].isspace()  # a layer is traced
        elif word in ("process_count", "host_count"):
            is_worth = divisions and "/" in code
        elif f"jax.numpy.{word}" in _CREATORS:
            is_worth = "harding" in code and ("device=" in code or "out_sharding=" in code)
        elif _SIZE_NAMES.fullmatch(word) and word not in naming.SIZE_VARIABLES:
            is_worth = any(
                _SHAPING.search(before) or (divisions and _DIVIDING.search(before))
                for before, _ in syntax.contexts(code, word)
            )
        else:
            is_worth = word != "shard" or any(
                a[:1] in "(,)" for _, a in syntax.contexts(code, word)
            )
        if is_worth:
            return True
    return False


def from_origin(origin: Ref, *, divisions: bool = False) -> Iterator[Split]:
    """With `divisions`, a `//` by the count is a split too."""
    if _SIZE_NAMES.fullmatch(origin.name) and not _may_divide(variable_read(origin), divisions):
        return
    found = calls.library_calls(origin)
    for name, call in found.items():
        if name in _PLACEMENTS:
            yield from _placed(name, call)
        elif name in _CREATORS:
            for fact, parts in shardings.leading_parts(call.arg(None, "device", "out_sharding")):
                yield Split(origin, origin, parts, fact=fact)
        elif name == _HOSTS and divisions:
            hosts = Count(origin.session.counts, origin)
            for use in follow.uses(origin, follow.made_by(origin)):
                yield from (split for split in _divided_by(use, hosts) if split.of_size)
        elif name == jax.SHARD and call.args:
            yield Split(origin, call.args[0], Count(origin.session.counts, origin, True))
        elif name in (naming.SHARD_MAP, "jax.jit"):
            yield from _mapped_over(origin)
        elif name == _FROM_CALLBACK and (shape := call.arg(0, "shape")):
            for fact, parts in shardings.leading_parts(call.arg(1, "sharding")):
                rows, by = shape.part("item", 0), call.arg(1, "sharding")
                yield Split(origin, rows, parts, of_size=True, fact=fact, by=by)
        elif name == _TO_GLOBAL and call.args:
            for fact, parts in shardings.parts_under(
                call.arg(1, "global_mesh"), call.arg(2, "pspecs")
            ):
                yield Split(origin, call.args[0], replace(parts, per_host=True), fact=fact)
        if name in (*_PLACEMENTS, *_CREATORS, "jax.jit", jax.SHARD):
            return
    start = variable_read(origin)
    if _SIZE_NAMES.fullmatch(origin.name):
        origin.session.ration(600)
    if any(map(_counts_devices, start.values)):
        for use in follow.uses(start, _counts_devices, skip=_SIZE_NAMES):
            for value in filter(mapped.is_device_count, use.values):
                assert isinstance(value, Count)
                for split in _divided_by(use, value):
                    if divisions or not split.of_size:
                        origin.session.refill()
                        yield split


def _may_divide(count: Ref, divisions: bool) -> bool:
    """Whether a `world_size` stands where it could divide a batch, or is given another name."""
    match holder := count.parent.node:
        case cst.BinaryOperation() | cst.AugAssign():
            is_division = "Divide" in type(holder.operator).__name__
            shared = syntax.names_in(
                holder.left if isinstance(holder, cst.BinaryOperation) else holder.target
            )
            return divisions and is_division and quotients.is_batch_like(shared)
        case cst.Arg():
            return count.parent.parent.name in ("reshape", "view", "split") or isinstance(
                count.node, cst.Call
            )
        case cst.Element():
            whole = count.parent.parent
            is_unpacked = isinstance(whole.assigned_to, cst.Tuple)
            return is_unpacked or getattr(whole.node, "elements", [None])[0] is holder
        case cst.Assign():
            return not _SIZE_NAMES.fullmatch(syntax.last_name(holder.targets[0].target))
    return isinstance(holder, (cst.Return, cst.IfExp)) and not _SIZE_NAMES.fullmatch(
        count.frame.scope.name
    )


def variable_read(origin: Ref) -> Ref:
    """The expression that reads a named environment variable, or that calls a callee."""
    if isinstance(origin.node, cst.SimpleString):
        read = origin.parent.parent
        return read.parent if isinstance(read.node, cst.SubscriptElement) else read
    is_call = isinstance(origin.node, cst.Call)
    return origin if is_call else calls.called_at(origin) or origin


def _counts_devices(value: Value) -> bool:
    return mapped.is_device_count(value) or (isinstance(value, Array) and value.kind == "devices")


def _placed(name: str, call: Call) -> Iterator[Split]:
    data, sharding = (call.arg(*where) for where in _PLACEMENTS[name])
    if data and sharding and (name != _CONSTRAINT or callers.runs_eagerly(call.site.frame)):
        for fact, parts in shardings.leading_parts(sharding):
            parts = replace(parts, per_host="process_local" in name)
            yield Split(
                call.site,
                data,
                parts,
                fact=fact,
                always=len(set(sharding.for_any_caller.values)) == 1,
                by=sharding,
            )


def _mapped_over(origin: Ref) -> Iterator[Split]:
    if not any(mapped.specification(v) for v in origin.values if isinstance(v, Made)):
        return
    for use in mapped.uses(origin).calls:
        mesh = use.made.call.arg(1, "mesh") if use.made.name == naming.SHARD_MAP else None
        for _, arg, spec in mapped.arguments(use):
            for fact, parts in (
                shardings.parts_under(mesh, spec) if mesh else shardings.leading_parts(spec)
            ):
                yield Split(use.call.site, arg, parts, fact=fact)


def _divided_by(use: Ref, count: Count) -> Iterator[Split]:
    parent = use.parent
    match node := parent.node:
        case cst.BinaryOperation(right=right) if right is use.node and quotients.drops_remainder(
            parent
        ):
            yield Split(parent, use.at(node.left), count, strict=False, of_size=True, by=use)
        case cst.AugAssign(operator=cst.FloorDivideAssign()) if node.value is use.node:
            yield Split(parent, use.at(node.target), count, strict=False, of_size=True, by=use)
        case cst.Arg(keyword=cst.Name(axis)) if parent.parent.name == "rearrange":
            data, pattern = (calls.arguments(parent.parent).arg(i) for i in (0, 1))
            if data and pattern and (syntax.string(pattern.node) or "").startswith(f"({axis} "):
                yield Split(parent.parent, data, count, by=use)
        case cst.Arg() | cst.Element():
            yield from _shaped_by(use, count)


def _shaped_by(use: Ref, count: Count) -> Iterator[Split]:
    def leads(value: Value) -> bool:
        return isinstance(value, Seq) and value.placed > 1 and value.items[0].node is use.node

    is_element = isinstance(use.parent.node, cst.Element)
    start = use.parent.parent if is_element else use
    if is_element and not any(map(leads, start.values)):
        return
    for shape in follow.uses(start, leads) if is_element else [use]:
        site = calls.passed_to(shape)
        if not site or site.name not in ("reshape", "view", "split"):
            continue
        data, call = arrays.operand(site), calls.arguments(site)
        if site.name == "split":
            is_even = {"numpy.split", "jax.numpy.split"} & set(calls.library_calls(site))
            if data and is_even and call.arg(1) is use and not call.arg(2, "axis"):
                yield Split(site, data, count, by=use)
        elif data and (given := arrays.shape_of(call, 0 if calls.receiver(site) else 1)):
            for value in filter(leads, given.values):
                assert isinstance(value, Seq)
                last = value.items[-1].constant if value.closed else None
                is_flat = all(
                    isinstance(v, Array) and v.closed and len(v.dims) == 1 for v in data.values
                )
                strict = is_flat or not (last and last.value == -1)
                yield Split(site, data, count, strict=strict, by=use)
