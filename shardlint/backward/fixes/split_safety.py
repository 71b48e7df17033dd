"""The questions that prove a divisibility check safe. The split's own code answers them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import calls, flow
from shardlint.backward.models import jax
from shardlint.backward.refs import Ref
from shardlint.backward.splits import Split
from shardlint.backward.values import Array

_RESHAPE_ERRORS = {"numpy": "ValueError", "jax": "TypeError", "torch": "RuntimeError"}
# Their result is of their own library, whatever they are given.
_CREATORS = frozenset({"arange", "empty", "full", "ones", "rand", "randn", "zeros"})
_WRAPPERS = frozenset({"jax.jit", "jax.pmap", "jax.vmap"})
_QUERIES = frozenset(
    {
        *(*jax.COUNTERS, *jax.DEVICE_LISTS, "jax.process_count", "numpy.array", "numpy.asarray"),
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
    if set(calls.library_calls(split.site)) == {jax.SHARD}:
        return Failure(error)
    row_shape = _row_shape(split)
    if row_shape is None or not array.closed or any(size.via for size in array.dims):
        return None
    # A reshape to rows of another shape may succeed although the rows do not divide.
    made = [size.node for size in array.dims[1:]]
    if list(map(syntax.code, made)) != list(map(syntax.code, row_shape)):
        return None
    is_literal = all(isinstance(size, cst.Integer) for size in row_shape)
    return Failure(error, () if is_literal else row_shape)


def _made_here(data: Ref) -> Array | None:
    """The array in a variable whose one binding, in this scope, is a call such as `np.zeros`."""
    data, scope = data.for_any_caller, data.frame.scope
    if data.via or not isinstance(data.node, cst.Name) or data.node.value in scope.declared:
        return None
    match flow.reaching(scope, data.node, data.node.value):
        case [(binding, _)] if binding and binding.kind == "assign" and not binding.via:
            source = data.at(binding.source)
            called = {name.rpartition(".")[2] for name in calls.library_calls(source)}
            if called and called <= _CREATORS and len(source.values) == 1:
                array = source.values[0]
                return array if isinstance(array, Array) and array.dims else None
    return None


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
    scripting = (index.unit(unit).words for unit in index.mentions_near(site.path, "script"))
    return index.imports_package(site.path, "numba") or any(
        " jit " in words and " torch " in words for words in scripting
    )
