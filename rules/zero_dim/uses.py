"""What a program does with an array: where it goes, and what goes through it."""

from __future__ import annotations

import libcst as cst

from shardlint.analysis import calls, follow
from shardlint.analysis.contexts import Site
from shardlint.analysis.refs import Ref, Session
from shardlint.analysis.values import Array, Call, Seq, Unknown, Value, possible
from shardlint.libraries.arrays.zero_dim import array_behind

EXTEND, ACCUMULATE = "`extend`", "`accumulate`"
_IN_PLACE = ("resize", "resize_", "unsqueeze_")
_PRODUCTS = ("linear", "mm")


def consumer(use: Ref) -> str:
    """What a message calls the code that goes through an expression."""
    match use.parent.node:
        case cst.For() | cst.CompFor():
            return "a loop"
        case cst.StarredElement() | cst.From() | cst.Arg(star="*") | cst.Assign():
            return "unpacking"
        case cst.BinaryOperation():
            return "`+`"
        case cst.AugAssign():
            return EXTEND
    return f"`{called}`" if (called := taker(use)) else ""


def taker(use: Ref) -> str:
    """The library's function or method that an expression is an argument of."""
    site = calls.passed_to(use)
    return next((name.rpartition(".")[2] for name in calls.library_calls(site)), "") if site else ""


def attribute(use: Ref) -> str:
    """The attribute or the method that is asked of an expression."""
    node = use.parent.node
    return node.attr.value if isinstance(node, cst.Attribute) else ""


def call_at(session: Session, site: Site | None) -> Call | None:
    """The call of a library that the run saw at a place."""
    found = calls.library_calls(session.at(site)).values() if site else ()
    return next((call.given for call in found), None)


def of_result(session: Session, made: Site) -> list[Ref]:
    """Each expression that holds what a call gave, also after arithmetic and casts."""
    return session.once(_of_result, made)


def _of_result(session: Session, made: Site) -> list[Ref]:
    def holds(value: Value) -> bool:
        value = array_behind(value) or value
        if isinstance(value, Array) and value.origin:
            return value.origin.site == made
        return isinstance(value, Unknown) and value.at == made and not value.name

    return list(follow.uses(session.at(made), holds))


def of_value(start: Ref, value: Unknown) -> list[Ref]:
    """Each expression that holds this very value."""
    return list(follow.uses(start, lambda other: getattr(other, "cells", None) is value.cells))


def is_reshaped_in_place(session: Session, made: Site) -> bool:
    return any(
        attribute(use) in _IN_PLACE or isinstance(use.parent.parent.node, cst.AssignTarget)
        for use in of_result(session, made)
        if attribute(use) in (*_IN_PLACE, "shape")
    )


def needs_columns(session: Session, made: Site) -> bool:
    """Whether some use of what a call gave works only with two axes."""
    for use in of_result(session, made):
        if isinstance(node := use.parent.node, cst.Subscript) and len(node.slice) > 1:
            if not any(map(_takes_no_axis, node.slice)):
                return True
        if attribute(use) == "T" or taker(use) in _PRODUCTS:
            return True
    return False


def _takes_no_axis(index: cst.SubscriptElement) -> bool:
    value = getattr(index.slice, "value", None)
    return isinstance(value, cst.Ellipsis) or (
        isinstance(value, cst.Name) and value.value == "None"
    )


def is_taken_for_a_table(session: Session, made: Site) -> bool:
    """Whether the code speaks of its axes, or takes it or one of its rows apart."""
    for use in of_result(session, made):
        site = calls.passed_to(use)
        if attribute(use) == "shape" or (site and calls.arguments(site).arg(None, "axis")):
            return True
        if _is_unpacked(use):
            return True

    def is_a_row(value: Value) -> bool:
        whole = value.sources[0] if type(value) is Unknown and value.sources else None
        is_read = isinstance(whole, Array) and whole.origin and whole.origin.site == made
        return bool(is_read) and _is_one_index(value)

    rows = list(follow.uses(session.at(made), is_a_row))[1:]
    loops = (use.parent.node for use in of_result(session, made))
    return any(isinstance(getattr(loop, "target", None), cst.Tuple) for loop in loops) or any(
        isinstance(row.parent.node, cst.Subscript) or _is_unpacked(row) for row in rows
    )


def _is_one_index(row: Value) -> bool:
    """Whether a value is an item of its first source, and no slice or attribute of it."""
    assert isinstance(row, Unknown)
    keys = (option for key in row.sources[1:] for option in possible(key))
    return not row.name and not any(isinstance(key, Seq) for key in keys)


def _is_unpacked(use: Ref) -> bool:
    return isinstance(use.assigned_to, (cst.Tuple, cst.List))
