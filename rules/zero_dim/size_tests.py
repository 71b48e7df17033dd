"""The program's own tests of a number of rows, which may keep a single row away."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from shardlint.analysis.conditions import Cond
from shardlint.analysis.contexts import Site
from shardlint.analysis.refs import Session
from shardlint.analysis.values import (
    Const,
    Holder,
    Number,
    Seq,
    Value,
    ancestry,
    is_number,
)

_SYMBOLS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_MANY = Const(64)  # stands for a batch size that is not known


def when_single(session: Session, rows: list[Holder]) -> Cond:
    """When the program's comparisons of the number of some rows come out as they do for one."""
    run, wanted = session.run, {id(each.cells) for each in rows}
    found = run.logic.true
    for symbol, sides, outcome, site in session.once(_compared_sizes):
        (measured,) = (side for side, is_size in sides if is_size)
        if any(
            id(getattr(source, "cells", None)) in wanted for source in ancestry(measured, is_number)
        ):
            left, right = (
                Const(1) if is_size else side if isinstance(side, Const) else _MANY
                for side, is_size in sides
            )
            is_true = run.truth(run.operate(symbol, left, right, site))
            found &= outcome if is_true else ~outcome
    return found


def _compared_sizes(session: Session) -> list[tuple[str, list[tuple[Value, bool]], Cond, Site]]:
    """Each side is a value, or what is measured. Two sizes that must agree are left out."""
    found = []
    for node, outcomes in session.seen.items():
        if isinstance(node, ast.Compare) and (symbol := _SYMBOLS.get(type(node.ops[0]))):
            columns = (_sides(session, side) for side in (node.left, node.comparators[0]))
            for seen, *sides in zip(outcomes, *columns, strict=False):
                others = [value for value, is_size in sides if not is_size]
                if len(node.ops) == len(others) == 1 and _may_be_a_size(others[0]):
                    site = Site(seen.frame.path, node)
                    found.append((symbol, sides, session.run.truth(seen.value), site))
    return found


def _may_be_a_size(value: Value) -> bool:
    return is_number(value) or not isinstance(value, (Const, Seq))


def _sides(session: Session, node: ast.expr) -> Iterator[tuple[Value, bool]]:
    match node:
        case (
            ast.Call(func=ast.Name(id="len"), args=[measured])
            | ast.Subscript(ast.Attribute(value=measured, attr="shape"), ast.Constant(value=0))
            | ast.Call(ast.Attribute(value=measured, attr="size"), args=[ast.Constant(value=0)])
            | ast.Call(ast.Attribute(value=measured, attr="numel" | "nelement"))
            | ast.Attribute(value=measured, attr="size")
        ):
            yield from ((seen.value, True) for seen in session.seen.get(measured, ()))
        case _:
            for seen in session.seen.get(node, ()):
                value = seen.value
                if isinstance(value, Number) and value.cause == "a length" and value.sources:
                    yield value.sources[0], True
                else:
                    yield value, False
