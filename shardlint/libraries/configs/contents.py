"""From the tree of a config to the values of a run, and back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from shardlint.analysis import limits
from shardlint.analysis.contexts import Site
from shardlint.analysis.run import Run
from shardlint.analysis.state import Lazy
from shardlint.analysis.values import (
    FROM_FILE,
    MISSING,
    NONE,
    REST,
    Call,
    Const,
    Holder,
    Instance,
    Made,
    Map,
    Move,
    Text,
    Unknown,
    Value,
    constant,
    noted,
    possible,
)
from shardlint.jobs.configs.trees import REQUIRED, Scalar, Tree
from shardlint.libraries.python import containers, records
from shardlint.libraries.registry import table

_LEAVES = ("leaves",)  # the cell that has the leaf behind each cell that is yet to be worked out
DEEPEST = 8  # of the run's own values, which may hold themselves

Reader = Callable[[Value, tuple[Holder, ...]], Value]


def is_fixed(run: Run) -> bool:
    """Whether a job's configs are all that it runs with. If not, the user may change anything."""
    return bool(run.launch.at or run.config_file)


@dataclass(frozen=True)
class Contents:
    """Makes values of a tree: of each table a `dict`, or the library's object of some `kind`.

    `reader` gets each string before the program does, with the tables around it.
    """

    run: Run
    call: Call
    kind: str = ""
    reader: Reader | None = None
    is_from_file: bool = False
    born: int | None = None

    def value(self, tree: Tree, name: str = "", around: tuple[Holder, ...] = ()) -> Value:
        """Without a `name` it is an item of a list, and no option."""
        run = self.run
        if isinstance(tree, dict):
            return self._table(tree, around)
        if isinstance(tree, list):
            made = run.seq("list", [self.value(item, "", around) for item in tree], self.call.site)
            made.born = run.clock if self.born is None else self.born
            return made
        found = self._scalar(tree, name) if isinstance(tree, Scalar) else tree
        found = found.force() if isinstance(found, Lazy) else found
        if self.reader and isinstance(constant(found), str):
            found = self.reader(found, around)
        if isinstance(tree, Scalar) and name and not is_fixed(run) and _is_a_choice(found):
            return run.option(found, self.call.site)
        return found if isinstance(found, Value) else Unknown(0, self.call.site, free=True)

    def _scalar(self, scalar: Scalar, name: str) -> Value:
        value, site = scalar.value, Site.of(scalar.at)
        if isinstance(value, str) and len(value) > limits.STRING_LENGTH:
            return Text(0, self.call.site, free=True)
        is_huge = isinstance(value, int) and value.bit_length() > limits.INTEGER_BITS
        if value is ... or value == REQUIRED or is_huge:
            return Unknown(0, self.call.site, free=True)
        if name and (meant := self.run.by_convention(name, self.call.site)) and value in _UNSET:
            return meant  # the program or its launcher fills it in
        found = Const(value, (site,))
        return noted(found, site, name, Move.CONFIGURED) if name else found

    def _table(self, tree: dict[object, Tree], around: tuple[Holder, ...]) -> Holder:
        born = self.run.clock if self.born is None else self.born
        made: Map | Made = Map(born, self.call.site)
        if self.kind:
            made = Made(born, self.kind, self.call)
            containers.as_record(made)
        inner, leaves = replace(self, born=born), {}
        for key, leaf in tree.items():
            work = partial(inner.value, leaf, str(key), (*around, made))
            cell = made.cells[key] = work() if isinstance(leaf, dict) else Lazy(work)
            if not isinstance(leaf, dict):
                leaves[key] = (cell, leaf)
        made.cells[_LEAVES] = leaves
        if self.is_from_file:
            made.cells[FROM_FILE] = MISSING
        return made


_UNSET = (None, -1)


def _is_a_choice(value: Value) -> bool:
    """A path or a dotted name says where to go on, and the run would be lost without it."""
    if not isinstance(value, Const):
        return False
    text = value.value
    return not isinstance(text, str) or not text or text.replace("-", "_").isidentifier()


def tree_of(run: Run, value: Value, *, fields: bool = False, depth: int = DEEPEST) -> Tree:
    """What is not a table stays a value. With `fields`, a dataclass counts as a table."""
    if fields and depth and isinstance(value, Instance) and records.fields(value.cls):
        site = Site(value.cls.path, value.cls.node)
        held = {name: run.attribute(value, name, site) for name in records.fields(value.cls)}
        return {name: tree_of(run, v, fields=True, depth=depth - 1) for name, v in held.items()}
    if not depth or not (isinstance(value, Map) or containers.is_record(value)):
        return value
    assert isinstance(value, Holder)
    tree, leaves = {}, value.cells.get(_LEAVES, {})
    for key, cell in list(value.cells.items()):
        if key in leaves and leaves[key][0] is cell:
            tree[key] = leaves[key][1]
        elif type(key) is not tuple and (now := run.load(value, key)) is not MISSING:
            tree[key] = tree_of(run, run.present(now), fields=fields, depth=depth - 1)
    return tree


def table_of(run: Run, value: Value | None, *, fields: bool = False) -> dict[object, Tree] | None:
    """The one table that a value may be, apart from None and what is unknown."""
    options = (tree_of(run, each, fields=fields) for each in possible(value or NONE))
    tables = [tree for tree in options if isinstance(tree, dict)]
    return tables[0] if len(tables) == 1 else None


def is_from_file(*values: Value) -> bool:
    """Whether each of these holds just what a file does, or nothing."""
    cells = [getattr(value, "cells", {REST: value}) for value in values]
    is_whole = all(isinstance(v, (Map, Made)) for v in values) and not any(REST in c for c in cells)
    return is_whole and any(FROM_FILE in each for each in cells)


def pour(run: Run, tree: Tree, into: Value, contents: Contents) -> None:
    """Merges a tree into an object, which stays the same one."""
    site = contents.call.site
    for key, inner in tree.items() if isinstance(tree, dict) else ():
        old = run.load(into, key) if isinstance(into, Holder) and isinstance(inner, dict) else NONE
        if isinstance(old, (Made, Map, Instance)):
            pour(run, inner, old, contents)
        elif isinstance(into, (Made, Map)):
            run.store(into, key, Lazy(partial(replace(contents, born=0).value, inner, str(key))))
        elif isinstance(key, str):
            run.set_attribute(into, key, contents.value(inner, key), site)


@table.function("dict.get")
def _left_out(run: Run, call: Call) -> Value | None:
    """The user may add a key to a file."""
    held, key = call.receiver, call.value(0)
    if not isinstance(held, Map) or FROM_FILE not in held.cells or is_fixed(run):
        return None
    if not isinstance(key, Const) or key.value in held.cells:
        return None
    other = held.cells.setdefault(("left out", key.value), Unknown(0, call.site, free=True))
    is_added = run.facet(other, ("added",))
    other.cells[None] = run.logic.false
    return run.choice(is_added, other, call.value(1, "default") or Const(None, (call.site,)))
