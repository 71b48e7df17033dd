"""The questions that prove a divisibility check safe. The split's own code answers them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import libcst as cst

from shardlint.analysis import calls
from shardlint.analysis.concrete import syntax
from shardlint.analysis.refs import Ref
from shardlint.analysis.values import Array
from shardlint.libraries.jax import devices, replicas

from .splits import Split

_RESHAPE_ERRORS = {"numpy": "ValueError", "jax": "TypeError", "torch": "RuntimeError"}
# Their result is of their own library, whatever they are given.
_CREATORS = frozenset({"arange", "empty", "full", "ones", "rand", "randn", "zeros"})
_WRAPPERS = frozenset({"jax.jit", "jax.pmap", "jax.vmap"})
_QUERIES = frozenset(
    {
        *(
            *devices.COUNTERS,
            *devices.DEVICE_LISTS,
            "jax.process_count",
            "numpy.array",
            "numpy.asarray",
        ),
        *("jax.sharding.Mesh", "jax.sharding.NamedSharding", "jax.sharding.PartitionSpec"),
        "torch.distributed.get_world_size",
    }
)
_EFFECTS = (cst.NamedExpr, cst.Await, cst.Yield, *syntax.COMPREHENSIONS)
_MAY_SKIP = (cst.Assert, cst.ComparisonTarget, cst.Try)


class Failure(NamedTuple):
    """A split raises `error` if the rows do not divide, provided that they have `row_shape`."""

    error: str
    row_shape: Sequence[cst.BaseExpression] = ()


def is_repeatable(ref: Ref) -> bool:
    """Whether evaluating it once more changes nothing."""
    return all(_is_harmless(ref, node, _QUERIES) for node in syntax.walk(ref.node))


def _is_harmless(near: Ref, node: cst.CSTNode, functions: frozenset[str]) -> bool:
    if not isinstance(node, cst.Call):
        return not isinstance(node, _EFFECTS)
    called = calls.library_calls(near.frame.anywhere(node))
    return syntax.dotted(node.func) == "len" or (bool(called) and functions.issuperset(called))


def comes_first(site: Ref, statement: Ref) -> bool:
    """Whether a statement surely gets to a split, with no effect or backend set-up on the way."""
    tree = site.frame.tree
    if any(isinstance(node, _MAY_SKIP) for node in tree.ancestors(site.node)):
        return False
    beside = (
        node
        for node in syntax.walk(statement.node)
        if tree.scope(node) is site.frame.scope and not tree.within(site.node, node)
    )
    return all(
        not isinstance(node, cst.Subscript) and _is_harmless(site, node, _QUERIES | _WRAPPERS)
        for node in beside
    )


def certain_failure(split: Split) -> Failure | None:
    """Known only for a reshape of an array that was just made: each library has its own error."""
    array = _made_here(split.subject)
    if not array or not (error := _RESHAPE_ERRORS.get(array.library)):
        return None
    if set(calls.library_calls(split.site)) == {replicas.SHARD}:
        return Failure(error)
    row_shape = _row_shape(split)
    if row_shape is None or not array.closed or array.origin is None:
        return None
    # A reshape to rows of another shape may succeed although the rows do not divide.
    made = _written_shape(split.site.session.at(array.origin.site), len(array.dims))
    if made is None or len(made) != len(row_shape) + 1:
        return None
    if not all(one.deep_equals(other) for one, other in zip(made[1:], row_shape, strict=True)):
        return None
    is_literal = all(isinstance(size, cst.Integer) for size in row_shape)
    return Failure(error, () if is_literal else row_shape)


def _made_here(data: Ref) -> Array | None:
    """The array in a variable of this scope that, for any caller, `np.zeros` just gave."""
    scope, tree = data.frame.scope, data.frame.tree
    if not isinstance(data.node, cst.Name) or data.node.value in scope.declared:
        return None
    match data.for_any_caller.values:
        case [Array(origin=origin) as array] if origin and array.dims and array.at == origin.site:
            is_created = origin.name.rpartition(".")[2] in _CREATORS
            made = data.session.at(origin.site)
            if is_created and made.frame.tree is tree and made.frame.scope is scope:
                return array if syntax.dotted(made.assigned_to) == data.node.value else None
    return None


def _written_shape(creation: Ref, rank: int) -> list[cst.BaseExpression] | None:
    """The `a, b` of `zeros((a, b))` and of `randn(a, b)`."""
    args = [arg for arg in cst.ensure_type(creation.node, cst.Call).args if not arg.keyword]
    if not args or any(arg.star for arg in args):
        return None
    if isinstance(args[0].value, (cst.Tuple, cst.List)):
        elements = args[0].value.elements
        is_plain = all(isinstance(each, cst.Element) for each in elements)
        return [each.value for each in elements] if is_plain else None
    is_spread = rank > 1 and len(args) == rank
    return [arg.value for arg in args[:rank]] if is_spread or rank == 1 else None


def _row_shape(split: Split) -> list[cst.BaseExpression] | None:
    """The `a, b` of `data.reshape(count, -1, a, b)`."""
    match split.site.node:
        case cst.Call(cst.Attribute(data, cst.Name("reshape")), args) if data is split.subject.node:
            given: Sequence[cst.Arg | cst.BaseElement] = args
            if len(args) == 1 and isinstance(args[0].value, cst.Tuple):
                given = args[0].value.elements
            sizes = [each.value for each in given]
            is_plain = not any(
                isinstance(each, cst.StarredElement)
                or (isinstance(each, cst.Arg) and (each.star or each.keyword))
                for each in given
            )
            if is_plain and len(sizes) > 1 and split.by and sizes[0] is split.by.node:
                return sizes[2:] if syntax.code(sizes[1]) == "-1" else None
    return None


def may_be_wrapped(statement: Ref) -> bool:
    """Whether a statement does the same inside a `try` that raises again."""
    node, scope = statement.node, statement.frame.scope
    if not isinstance(node, cst.SimpleStatementLine) or scope.kind not in ("function", "module"):
        return False
    is_displayed = scope.kind == "module" and isinstance(node.body[0], cst.Expr)
    return not (is_displayed and statement.path.endswith(".ipynb"))


def may_be_compiled(site: Ref) -> bool:
    """Whether the program uses TorchScript or numba, which accept only a part of Python."""
    index = site.session.index
    scripting = (
        index.unit(unit).names.split() for unit in index.mentions_near(site.path, "script")
    )
    return index.imports_package(site.path, "numba") or any(
        "jit" in names and "script" in names for names in scripting
    )
