"""A place in the project's code that a watcher asks to have probed."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass

from shardlint.runtime.probes.syntax import Syntax, head_rows
from shardlint.runtime.records.plan import Place, Target


@dataclass(frozen=True, eq=False)
class Site:
    """With no `result`, it tells that its statement is reached, and passes the operands then.

    A site that is a `mark` tells the rank's way instead of its watcher, which costs less.
    """

    key: str
    target: Target | None
    place: Place
    rows: range
    statement: ast.stmt
    result: ast.expr | None = None
    operands: Sequence[ast.expr] = ()
    mark: bool = False

    @classmethod
    def of(
        cls,
        target: Target,
        role: str,
        syntax: Syntax,
        node: ast.expr | ast.stmt,
        result: ast.expr | None = None,
        operands: Sequence[ast.expr] = (),
    ) -> Site:
        statement = syntax.enclosing(node, ast.stmt)
        assert statement is not None
        place, rows = Place(syntax.name, node.lineno), head_rows(statement)
        return cls(f"{target.key} {role}", target, place, rows, statement, result, operands)

    def holds(self, place: Place) -> bool:
        return place.filename == self.place.filename and place.row in self.rows
