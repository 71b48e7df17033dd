"""Classes: their bases, members, fields and constructors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import calls, flow, names
from shardlint.backward.refs import Call, Fact, Frame, Ref, Session, remembered
from shardlint.backward.values import Class, Function, Instance, Lib, Unknown, Value
from shardlint.project.index import UnitId
from shardlint.project.outline import MODULE, OWN

CONSTRUCTORS = ("__init__", "__post_init__")


def owner(method: Frame) -> Class | None:
    """The class in whose body a function is defined."""
    outer = method.closure
    if outer and outer.scope.kind == "class":
        return Class(outer)
    tree = method.tree
    if method.scope is tree.top and tree.unit.parent not in (MODULE, ""):
        return Class(method.session.top_frame(UnitId(tree.path, tree.unit.parent)))
    return None


def usual_receiver(method: Frame) -> Value | None:
    cls, decorators = owner(method), method.scope.decorators
    if cls is None or not method.scope.name or "staticmethod" in decorators:
        return None
    return cls if "classmethod" in decorators else Instance(cls)


def self_name(method: Frame) -> str:
    """What a method calls its instance; nothing for a plain function."""
    first = method.scope.positional[:1]
    return first[0].name.value if first and usual_receiver(method) else ""


@remembered(())
def mro(cls: Class) -> tuple[Value, ...]:
    """Project classes, library classes and unknown bases, in lookup order."""
    frame = cls.frame
    chain: list[Value] = []
    for base in cst.ensure_type(frame.scope.node, cst.ClassDef).bases:
        node = base.value.value if isinstance(base.value, cst.Subscript) else base.value
        for value in (frame.closure or frame).ref(node).values[:1]:
            is_known = isinstance(value, Lib)
            chain += mro(value) if isinstance(value, Class) else [value if is_known else Unknown()]
    return (Class(frame), *reversed(dict.fromkeys(reversed(chain))))


def lineage(cls: Class) -> list[Class]:
    return [entry for entry in mro(cls) if isinstance(entry, Class)]


def library_bases(cls: Class) -> list[str]:
    return [entry.name for entry in mro(cls) if isinstance(entry, Lib)]


def name_of(cls: Class) -> str:
    return cls.frame.scope.name


@remembered(())
def member(cls: Class, name: str, after: Class | None = None) -> Sequence[Fact]:
    """What the class bodies bind a name to, with functions not yet bound to an instance."""
    chain = lineage(cls)
    for entry in chain[chain.index(after) + 1 :] if after in chain else chain:
        frame = entry.frame
        if bindings := frame.scope.bindings.get(name):
            if len(bindings) > 1 and bindings[0].kind == "define":  # a property and its setter
                defined = [
                    names.definition(frame.ref(b.target)) for b in bindings if b.kind == "define"
                ]
                getter = [
                    ref for ref in defined if is_property(ref.frame.tree.inner(ref.node).decorators)
                ]
                if getter:
                    return getter[0].facts
            return names.seen(frame, flow.at_exit(frame.scope, name), name, tuple)
    return ()


def is_property(decorators: set[str]) -> bool:
    return any(name.endswith("property") for name in decorators)


def method(instance: Instance, name: str, call: Call | None = None) -> Frame | None:
    for fact in member(instance.cls, name):
        if isinstance(fact.value, Function):
            return bound_frame(fact.value.frame, call, instance)
    return None


def bound_frame(function: Frame, call: Call | None, receiver: Value | None) -> Frame:
    return function.session.frame_of(function.scope, call, function.closure, receiver)


def methods(cls: Class, word: str = "") -> Iterator[Frame]:
    """The methods of the class and its bases; with `word`, those whose outline has it."""
    for entry in lineage(cls):
        frame = entry.frame
        having = frame.session.index.mentions(frame.tree.path, word) if word else ()
        is_idle = word and not having
        for bindings in () if is_idle else frame.scope.bindings.values():
            for binding in bindings:
                if isinstance(node := binding.target, cst.FunctionDef):
                    unit = frame.tree.stands_for(node)
                    if not word or unit is None or unit in having:
                        values = names.definition(frame.ref(node)).values
                        yield from (v.frame for v in values if isinstance(v, Function))


@remembered([])
def storing(cls: Class, name: str) -> list[Frame]:
    """The methods that assign `self.<name>`."""
    return [m for m in methods(cls, OWN + name) if f"{self_name(m)}.{name}" in m.scope.bindings]


@remembered({})
def fields(cls: Class) -> dict[str, Ref]:
    """The annotated names of a dataclass or the like, in constructor order."""
    found = {}
    for entry in reversed(lineage(cls)):
        body = cst.ensure_type(entry.frame.scope.node, cst.ClassDef).body.body
        for line in body:
            for node in line.body if isinstance(line, cst.SimpleStatementLine) else [line]:
                if isinstance(node, cst.AnnAssign) and (name := syntax.dotted(node.target)):
                    if "ClassVar" not in syntax.names_in(node.annotation):
                        found[name] = entry.frame.ref(node)
    return found


def construction(instance: Instance) -> tuple[Frame, ...]:
    """The methods that run when the object is made; a caller comes before those it calls."""
    return _construction(instance.cls.frame.session, instance)


@remembered(())
def _construction(session: Session, instance: Instance) -> tuple[Frame, ...]:
    starts = (method(instance, "__post_init__"), method(instance, "__init__", instance.call))
    return tuple(frame for start in starts if start for frame in with_helpers(start))


def with_helpers(frame: Frame, depth: int = 3) -> list[Frame]:
    """A method, and those that it calls on its own object."""
    found = [frame]
    own = {self_name(frame), "super"}
    for site in frame.calls if depth else ():
        func = cst.ensure_type(site.node, cst.Call).func
        if isinstance(func, cst.Attribute) and (
            func.attr.value == "__init__"
            or (type(func.value) is not cst.Attribute and syntax.last_name(func.value) in own)
        ):
            for callee in calls.entered(site)[:1]:
                if all(callee.scope is not other.scope for other in found):
                    found += with_helpers(callee, depth - 1)
    return found
