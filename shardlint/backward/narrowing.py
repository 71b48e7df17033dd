"""What a test on a variable rules out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import flow, operators
from shardlint.backward.models import naming
from shardlint.backward.refs import Fact
from shardlint.backward.values import (
    Const,
    Instance,
    Made,
    Map,
    Scalar,
    Seq,
    Unknown,
    Value,
    is_none,
)

_PYTHON_TYPES = frozenset(["bool", "bytes", "dict", "float", "int", "list", "set", "str", "tuple"])
_RANK_TESTS = frozenset({"hasattr", "is_tensor", "isscalar", "iterable", "ndim", "type"})
_SHAPE = frozenset({"dim", "ndim", "ndimension", "nelement", "numel", "shape", "size"})


def atoms(test: cst.BaseExpression, holds: bool) -> Iterator[flow.Condition]:
    """The simplest conditions that follow from one."""
    return (found for found in consequences(test, holds) if not _is_divisible(*found))


def consequences(test: cst.BaseExpression, holds: bool) -> Iterator[flow.Condition]:
    """A condition without its `not`, and each of its parts that follows from it."""
    if type(test) is cst.UnaryOperation and type(test.operator) is cst.Not:
        yield from consequences(test.expression, not holds)
        return
    yield test, holds
    if type(test) is cst.BooleanOperation and _is_divisible(test, holds):
        yield from consequences(test.left, holds)
        yield from consequences(test.right, holds)


def _is_divisible(test: cst.BaseExpression, holds: bool) -> bool:
    return type(test) is cst.BooleanOperation and (type(test.operator) is cst.And) == holds


def none_test(test: cst.CSTNode) -> tuple[cst.BaseExpression, bool] | None:
    """For `x is None` or its negation: `x`, and whether it is None when the test holds."""
    if type(test) is cst.Comparison and syntax.dotted(test.comparisons[0].comparator) == "None":
        return test.left, type(test.comparisons[0].operator) in (cst.Is, cst.Equal)
    return None


def narrowed(facts: Iterable[Fact], key: str, path: flow.Path) -> Iterator[Fact]:
    for fact in facts:
        value: Value | None = fact.value
        if path and type(value) in (Const, Scalar, Seq, Map, Made, Instance):
            for test, holds in (atom for condition in path for atom in atoms(*condition)):
                value = value and _narrow(value, key, test, holds)
        if value:
            yield fact if value is fact.value else fact.of(value)


def _narrow(value: Value, key: str, test: cst.BaseExpression, holds: bool) -> Value | None:
    if syntax.dotted(test) == key:
        truthy = bool(value.value) if isinstance(value, Const) else holds or type(value) is Made
        return value if truthy == holds else None
    if (tested := none_test(test)) and syntax.dotted(tested[0]) == key:
        return value if type(value) is Unknown or is_none(value) == (tested[1] == holds) else None
    if (matches := _is_instance(value, key, test)) is not None:
        return value if matches == holds else None
    if isinstance(value, Const) and (outcome := _compared(value, key, test)) is not None:
        return value if outcome == holds else None
    if (
        isinstance(value, Const)
        and _RANK_TESTS & syntax.names_in(test)
        and _inspects(test, key, at_all=False)
    ):
        return Unknown()
    is_wrapper = isinstance(value, Made) and value.name in (*naming.MODEL_WRAPPERS, naming.FSDP)
    if is_none(value) or is_wrapper or isinstance(value, Scalar):
        if _inspects(test, key, at_all=is_none(value)):
            return Unknown()
    return value


def _compared(value: Const, key: str, test: cst.BaseExpression) -> bool | None:
    """The outcome of a comparison with a literal number."""
    if not (type(test) is cst.Comparison and len(test.comparisons) == 1):
        return None
    symbol, other = test.comparisons[0].operator, syntax.code(test.comparisons[0].comparator)
    is_numeric = isinstance(value.value, (int, float)) and other.removeprefix("-").isdecimal()
    if not is_numeric or syntax.dotted(test.left) != key or isinstance(symbol, (cst.In, cst.NotIn)):
        return None
    return bool(operators.COMPARISONS[type(symbol)](value.value, int(other)))


def _is_instance(value: Value, key: str, test: cst.BaseExpression) -> bool | None:
    if not (
        type(test) is cst.Call and syntax.dotted(test.func) == "isinstance" and len(test.args) == 2
    ):
        return None
    if syntax.dotted(test.args[0].value) != key or not isinstance(value, (Const, Seq, Map)):
        return None
    wanted = syntax.names_in(test.args[1].value)
    if isinstance(value, Const):
        own = {kind.__name__ for kind in type(value.value).__mro__}
        if isinstance(value.value, (int, float)):
            own |= {"Number", "Real", "Integral" if isinstance(value.value, int) else "Real"}
        return bool(own & wanted)
    own = {value.kind if isinstance(value, Seq) else "dict"}
    return bool(own & wanted) if wanted <= _PYTHON_TYPES else None


def _inspects(test: cst.BaseExpression, key: str, *, at_all: bool) -> bool:
    """Whether a test looks at what kind of thing the variable is."""
    for node in syntax.walk(test):
        if type(node) is cst.Arg or (type(node) is cst.Attribute and node.attr.value in _SHAPE):
            found = syntax.dotted(node.value) in (key, f"{key}.dtype")
        else:
            found = at_all and syntax.dotted(node) == key
        if found:
            return True
    return False
