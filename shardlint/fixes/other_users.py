"""Who else uses the code that a fix edits: callers, importers and handlers of the old error.

An edit holds for every program, and a run sees only one. So callers are looked for by name, which
may find too many but misses none that the source spells out.
"""

from __future__ import annotations

import ast
import os
from collections.abc import Collection, Iterator

from shardlint.analysis.contexts import Site
from shardlint.analysis.refs import Ref
from shardlint.project.index import Index, UnitId

_CATCH_ALL = ("Exception", "BaseException")
_CALLS_DEEP = 5
_MANY_CALLERS = 24  # of one function; the search gives up here


def _last_name(node: ast.AST) -> str:
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def _catches(node: ast.AST, inner: ast.AST, errors: Collection[str]) -> bool:
    """Whether a statement may carry on after such an error in a part of it."""
    if isinstance(node, ast.Try) and inner in node.body:
        kinds = [h.type for h in node.handlers if not isinstance(h.body[-1], ast.Raise)]
    elif isinstance(node, ast.With):
        made = (item.context_expr for item in node.items)
        kinds = [m for m in made if isinstance(m, ast.Call) and _last_name(m.func) == "suppress"]
    else:
        return False
    return any(not kind or any(_last_name(n) in errors for n in ast.walk(kind)) for kind in kinds)


def _nodes(
    node: ast.AST, errors: Collection[str], is_caught: bool = False
) -> Iterator[tuple[ast.AST, bool]]:
    """Each node under one, and whether a handler is around it."""
    stack = [(node, is_caught)]
    while stack:
        node, is_caught = stack.pop()
        yield node, is_caught
        for inner in ast.iter_child_nodes(node):
            stack.append((inner, is_caught or _catches(node, inner, errors)))


def called_as(index: Index, unit: UnitId) -> str:
    """The name by which a function is called; none for the top of a module."""
    found = index.unit(unit)
    if found.name in ("__init__", "__post_init__"):
        return index.unit(UnitId(unit.path, found.parent)).name
    return found.name if found.kind == "function" else ""


def _reads(index: Index, unit: UnitId, errors: Collection[str]) -> list[tuple[Site, bool]]:
    name = called_as(index, unit)
    spelt = {name, *(alias for _, alias in index.exports(unit.path, name))} if name else ()
    return [
        (Site(path, node), is_caught)
        for word in sorted(spelt)
        for path in dict.fromkeys(user.path for user in index.mentions_near(unit.path, word))
        for node, is_caught in _nodes(index.syntax(path), errors)
        if isinstance(getattr(node, "ctx", None), ast.Load) and _last_name(node) == word
    ]


def unit_of(index: Index, site: Site) -> UnitId:
    return index.unit_at(site.path, getattr(site.node, "lineno", 1))


def callers(index: Index, unit: UnitId) -> list[Site]:
    """Where a function's name is read."""
    return [site for site, _ in _reads(index, unit, ())]


def is_handled(place: Ref, *errors: str) -> bool:
    """Whether a handler, here or in a caller, may carry on after an error: that run worked."""
    index, site, caught = place.session.index, place.site, {*errors, *_CATCH_ALL}
    if site is None or (place.context and place.context.handles(*caught)):
        return True
    if (site.node, True) in _nodes(index.syntax(site.path), caught):
        return True
    units = seen = {unit_of(index, site)}
    for _ in range(_CALLS_DEEP):
        found = [_reads(index, unit, caught) for unit in sorted(units)]
        if any(len(reads) > _MANY_CALLERS or any(c for _, c in reads) for reads in found):
            return True
        units = {unit_of(index, read) for reads in found for read, _ in reads} - seen
        seen = seen | units
    return False


def is_importable(index: Index, unit: UnitId) -> bool:
    """Whether a function or class is a library's, as opposed to a script's own."""
    path, outermost = unit.path, index.unit(unit)
    if (parent := index.unit(UnitId(path, outermost.parent or unit.key))).kind == "class":
        outermost = parent
    is_packaged = index.is_offered(path) or index.module_file(os.path.dirname(path)) is not None
    return is_packaged or len(index.exports(path, outermost.name)) > 1
