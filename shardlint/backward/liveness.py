"""Whether a place is in a function that nothing can call."""

from __future__ import annotations

import re
from posixpath import basename, dirname

from shardlint.backward import callers, classes, evidence
from shardlint.backward.models import naming
from shardlint.backward.refs import Frame, Ref
from shardlint.backward.values import Class, Lib
from shardlint.project.index import Index, UnitId

_PLAIN_BASES = frozenset({Lib("object"), Lib("abc.ABC")})
_CALL_BY_COMPUTED_NAME = ("Fire", "globals", "locals")
_CALLED_BY_LIBRARIES = frozenset({"main", "get_config", "load_state_dict"})
_SHOWS_A_LIBRARY = re.compile(r"(?:^|/)(?:examples?|demos?|tests?|docs?|benchmarks?)/")
_COMPUTED_MEMBER = re.compile(r"""getattr\(([^,]+), *[^"' ]""")
_MOST_HEIRS = 6


def is_dead(place: Ref) -> bool:
    """Only in a program: a library's functions are called from outside."""
    frame: Frame | None = place.frame
    while frame and frame.scope.kind == "function":
        if _is_never_named(frame) and _is_in_program(place) and not _may_be_a_hook(frame):
            return True
        frame = frame.closure
    return False


def _is_never_named(function: Frame) -> bool:
    name, tree = function.scope.name, function.tree
    if not name or name.startswith("__") or function.scope.decorators - naming.PLAIN_DECORATORS:
        return False
    if any(tree.reads(mark + name) for mark in ("", ".", "'")):
        return False
    index = function.session.index

    def names_it(unit: UnitId) -> bool:
        is_namesake = index.unit(unit).name == name
        return not is_namesake or len(re.findall(rf"\b{name}\b", index.code(unit))) > 1

    if any(map(names_it, index.mentions_near(tree.path, name))):
        return False
    # A file with no such function of its own gets this one in a way that imports do not show.
    return all(index.definitions_near(path, name) for path in index.files_with(name))


def _is_in_program(place: Ref) -> bool:
    """Whether a script loads the file, and no package offers it."""
    index, path = place.session.index, place.path
    scripts = {unit.path for unit in index.mentions_above(path, "__main__")}
    if evidence.is_in_test(place) or not any(_is_a_program(index, s, path) for s in scripts):
        return False
    is_dispatched = any(index.mentions_above(path, word) for word in _CALL_BY_COMPUTED_NAME)
    return not (is_dispatched or index.is_offered(path))


def _is_a_program(index: Index, script: str, loaded: str) -> bool:
    """A library's examples, and its modules that can be run too, use only a part of it."""
    if script != loaded:
        return not _SHOWS_A_LIBRARY.search(script)
    return not (dirname(script) and index.module_file(dirname(script)))


def _may_be_a_hook(function: Frame) -> bool:
    """A framework calls the methods of its classes' heirs, and `getattr` may get anything."""
    index, path, name = function.session.index, function.tree.path, function.scope.name
    if name in _CALLED_BY_LIBRARIES:
        return True
    units = index.mentions_near(path, "getattr")
    searched = [(u.path, held) for u in units for held in _COMPUTED_MEMBER.findall(index.code(u))]
    if not (cls := classes.owner(function)):
        module = basename(path).removesuffix(".py")
        return any(held.endswith(module) or "modules" in held for _, held in searched)
    family = (base for heir in callers.subclasses(cls, _MOST_HEIRS) for base in classes.mro(heir))
    is_plain = _PLAIN_BASES.issuperset(base for base in family if not isinstance(base, Class))
    may_be_got = any(not index.global_name(at, held).imports for at, held in searched)
    return may_be_got or name in naming.COMMON_ATTRIBUTES or not is_plain
