"""Who calls a function, or makes instances of a class."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import libcst as cst

from shardlint.analysis.concrete.scopes import Scope
from shardlint.backward import calls, classes, follow, liveness, names
from shardlint.backward.models import naming
from shardlint.backward.refs import Call, Frame, Ref, remembered
from shardlint.backward.values import Class, Function, Instance, Lib, Made, Partial, Value

_MOST = 12
_TRACED_DUNDERS = ("__init__", "__call__")


class Callers(NamedTuple):
    """`frames` runs the function for each known call. `unresolved` calls may well exist."""

    frames: tuple[Frame, ...] = ()
    complete: bool = False
    unresolved: bool = True


def of(frame: Frame) -> Callers:
    return _callers(frame.definition)


@remembered(Callers())
def _callers(definition: Ref) -> Callers:
    session = definition.session
    function = session.frame_of(
        definition.frame.tree.inner(definition.node), None, definition.frame
    )
    cls, name = classes.owner(function), function.scope.name
    if cls and name not in _TRACED_DUNDERS and (name.startswith("__") or name == "forward"):
        return Callers()
    with session.searching() as is_allowed:
        if not is_allowed:
            return Callers()
        if cls and name == "__init__":
            sites, escapes = list(_construction_sites(cls)), False
        elif cls and name == "__call__":
            sites, escapes = list(filter(None, map(calls.called_at, instances(cls)))), True
        else:
            sites, escapes = _call_sites(definition, function.scope)
        frames = [f for site in sites for f in calls.entered(site) if f.scope is function.scope]
        if len(frames) > 1:  # a report takes its first witness, and is dropped if that never runs
            frames.sort(key=lambda frame: bool(frame.call and liveness.is_dead(frame.call.site)))
    word = classes.name_of(cls) if cls and name == "__init__" else name
    mentions = session.index.mentions_near(definition.path, word) if cls else ()
    is_nameless = isinstance(definition.node, cst.Lambda) or name == "__call__"
    unresolved = len(mentions) > 1 or (escapes and is_nameless)
    complete = not (cls or escapes or len(sites) >= _MOST or follow.is_crowded(definition))
    return Callers(
        tuple(dict.fromkeys(frames)), complete, unresolved or follow.is_crowded(definition)
    )


def runs_eagerly(frame: Frame, depth: int = 3) -> bool:
    """Whether plain calls lead to a function from a module or a test, so that none traces it."""
    scope = frame.scope
    if scope.kind == "module" or (scope.name.startswith("test") and not scope.decorators):
        return True
    if not (depth and scope.name) or scope.decorators:
        return False
    sites = [caller.call.site for caller in of(frame).frames if caller.call]
    callees = (site.at(site.node.func) for site in sites if isinstance(site.node, cst.Call))
    is_plain = all(runs(value, scope, depth=0) for callee in callees for value in callee.values)
    return bool(sites) and is_plain and all(runs_eagerly(s.frame, depth - 1) for s in sites)


def runs(value: Value, scope: Scope, depth: int = 3) -> bool:
    """Whether calling the value runs that function."""
    if isinstance(value, Function):
        return value.frame.scope is scope
    inner = None
    if isinstance(value, Partial):
        inner = value.function
    elif isinstance(value, Made) and value.name in naming.WRAPPERS:
        inner = value.call.arg(0, "fun", "f")
    return bool(inner and depth and any(runs(v, scope, depth - 1) for v in inner.values))


def _call_sites(definition: Ref, scope: Scope) -> tuple[list[Ref], bool]:
    sites: list[Ref] = []
    escapes = bool(scope.decorators - naming.PLAIN_DECORATORS)
    for use in follow.uses(definition, lambda value: runs(value, scope)):
        if site := calls.called_at(use):
            sites.append(site)
        elif site := calls.passed_to(use):
            sites.append(site)
            is_followed = calls.entered(site) or any(runs(value, scope) for value in site.values)
            escapes |= not is_followed
        elif isinstance(use.parent.node, (cst.Element, cst.DictElement)):
            escapes = True
        if len(sites) >= _MOST:
            break
    return sites, escapes


def _construction_sites(cls: Class, depth: int = 3) -> Iterator[Ref]:
    """Calls of the class or of a subclass, and calls of its `__init__` by a subclass's."""
    for method in classes.methods(cls, "classmethod"):
        if classes.owner(method) == cls and "classmethod" in method.scope.decorators:
            yield from (call for call in method.calls if call.name == classes.self_name(method))
    for use in islice(_class_uses(cls), _MOST):
        if site := calls.called_at(use):
            yield site
        elif depth and (heir := subclass_at(use)):
            if "__init__" not in heir.frame.scope.bindings:
                yield from _construction_sites(heir, depth - 1)
            for fact in classes.member(heir, "__init__"):
                if isinstance(fact.value, Function) and classes.owner(fact.value.frame) == heir:
                    yield from (c for c in fact.value.frame.calls if c.name == "__init__")


def instances(cls: Class) -> Iterator[Ref]:
    """The expressions that are an instance of the class, one of its bound methods, or hold one."""

    def holds(value: Value) -> bool:
        instance = value.receiver if isinstance(value, Function) else value
        return isinstance(instance, Instance) and instance.cls == cls

    for call in constructions(cls.frame):
        yield from follow.uses(call.site, holds, inside=True)


def _class_uses(cls: Class) -> Iterator[Ref]:
    def is_it(value: Value) -> bool:
        return value == cls or (isinstance(value, Partial) and cls in value.function.values)

    return follow.uses(cls.frame.definition, is_it)


def subclass_at(use: Ref) -> Class | None:
    """The class of which `use` is a base."""
    statement = use.parent.parent
    if isinstance(statement.node, cst.ClassDef) and isinstance(use.parent.node, cst.Arg):
        return next((v for v in names.definition(statement).values if isinstance(v, Class)), None)
    return None


def subclasses(cls: Class, most: int) -> list[Class]:
    """The class and its heirs, without following the class as a value."""
    found = [cls]
    index = cls.frame.session.index
    for parent in found:
        for path, name in index.exports(parent.frame.tree.path, classes.name_of(parent)):
            for unit in index.mentions(path, name):
                if index.unit(unit).kind == "class" and len(found) < most:
                    heir = Class(cls.frame.session.top_frame(unit))
                    if heir not in found and parent in classes.mro(heir):
                        found.append(heir)
    return found


@remembered(())
def constructions(body: Frame) -> tuple[Call, ...]:
    """The calls that make an instance of the class with this body."""
    with body.session.searching() as is_allowed:
        sites = list(_construction_sites(Class(body), depth=0)) if is_allowed else []
    found = (
        t for site in sites for t in calls.targets(site) if not isinstance(t.callee.value, Lib)
    )
    return tuple(target.call for target in found if target.callee.value == Class(body))
