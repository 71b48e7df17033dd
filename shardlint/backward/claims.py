"""What tests assert, in a form that is equal wherever the same thing is tested."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import flow, narrowing, parameters
from shardlint.backward.refs import Fact, Guard, Ref
from shardlint.backward.values import Unknown

Claim = tuple[Hashable, bool]

# Each comparison as one of three, or the opposite of it.
_SIGNS: dict[type, tuple[str, bool]] = {
    cst.Equal: ("==", True),
    cst.NotEqual: ("==", False),
    cst.GreaterThan: (">", True),
    cst.LessThanEqual: (">", False),
    cst.LessThan: ("<", True),
    cst.GreaterThanEqual: ("<", False),
}


def contradict(guards: Sequence[Guard], fact: Fact) -> bool:
    """Whether some of the guards on a fact's way exclude each other, whatever is tested."""
    claimed: dict[Hashable, bool] = {}
    for guard in guards:
        for claim, holds in (guard, *of(guard), *_of_origin(guard, fact)):
            if claimed.setdefault(claim, holds) != holds:
                return True
    choices = [choice for guard in guards for choice in _choices(guard)]
    for subject, left, is_among in choices:
        for other, names, is_in in choices if is_among else ():
            if other == subject:
                left = left & names if is_in else left - names
        if not left:
            return True
    return False


def of(guard: Guard) -> list[Claim]:
    found: list[Claim] = []
    for node, holds in narrowing.consequences(*guard.condition):
        subject, form = node, ""
        if tested := narrowing.none_test(node):
            subject, holds, form = tested[0], holds == tested[1], "is None"
        elif flag := _flag_test(node, holds):
            subject, holds = flag
        elif isinstance(node, cst.Comparison):
            symbol, other = node.comparisons[0].operator, node.comparisons[0].comparator
            sign, is_same = _SIGNS.get(type(symbol), ("", True))
            if len(node.comparisons) == 1 and sign and (sign == "==" or type(other) is cst.Integer):
                subject, holds, form = (
                    node.left,
                    holds == is_same,
                    f"{sign} {syntax.spelling(other)}",
                )
        found.append(((_subject(guard.test.at(subject)), form), holds))
    return found


def _flag_test(node: cst.CSTNode, holds: bool) -> flow.Condition | None:
    """What `flag is True`, `flag == False` and the like say of the flag, where they hold."""
    match node:
        case cst.Comparison(
            flag, [cst.ComparisonTarget(symbol, cst.Name("True" | "False" as word))]
        ):
            if holds == isinstance(symbol, (cst.Is, cst.Equal)):
                return flag, word == "True"
    return None


def _choices(guard: Guard) -> Iterator[tuple[Hashable, frozenset[str | None], bool]]:
    """Each subject that is compared with strings, the strings, and whether it is one of them."""
    for node, holds in narrowing.atoms(*guard.condition):
        match node:
            case cst.Comparison(left, [cst.ComparisonTarget(symbol, other)]):
                is_group = isinstance(symbol, (cst.In, cst.NotIn))
                members = [e.value for e in getattr(other, "elements", ())] if is_group else [other]
                names = frozenset(map(syntax.string, members))
                is_equality = is_group or isinstance(symbol, (cst.Equal, cst.NotEqual))
                if is_equality and names and None not in names:
                    is_among = holds == isinstance(symbol, (cst.In, cst.Equal))
                    yield _subject(guard.test.at(left)), names, is_among


def _of_origin(guard: Guard, fact: Fact) -> Iterator[Claim]:
    """A flag that was handed on is the same flag under each of its names."""
    for node, holds in narrowing.atoms(*guard.condition):
        if syntax.dotted(node):
            with guard.test.session.aside():
                values = [f.value for f in guard.test.at(node).facts if fact.agrees(f)]
            ends = (value.at for value in values if isinstance(value, Unknown))
            yield from ((end, holds) for end in ends if end and isinstance(end.node, cst.Param))


def _subject(ref: Ref) -> Hashable:
    frame, scope, name = ref.frame, ref.frame.scope, syntax.dotted(ref.node)
    if isinstance(ref.node, cst.Attribute) and not scope.bindings.get(name, [])[1:]:
        return ref.name  # a setting, which reads the same in every function
    if name in scope.parameters and name not in scope.bindings:
        given = parameters.argument(frame, name)
        if given and isinstance(given.node, cst.Attribute) and not given.via:
            return _subject(given)
    if isinstance(ref.node, cst.Name) and scope.sees_local(name):
        while scope.parent and not scope.owns(name):
            scope = scope.parent
        if len(scope.bindings.get(name, ())) + (name in scope.parameters) < 2:
            return scope, name  # the same in the functions that capture it
        scope = frame.scope
    parts = (node for node in syntax.walk(ref.node) if syntax.dotted(node) in scope.bindings)
    bindings = frozenset(b for n in parts for b, _ in flow.reaching(scope, n, syntax.dotted(n)))
    return scope, syntax.spelling(ref.node), bindings
