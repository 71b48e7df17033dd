"""What a variable holds: a local, a captured name, a global or an import."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Iterator, Sequence
from posixpath import join

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.analysis.concrete.scopes import Binding, unpacked
from shardlint.backward import flow, mutations, narrowing, operators, parameters
from shardlint.backward.models import naming
from shardlint.backward.refs import Fact, Frame, Ref, Session, remembered
from shardlint.backward.values import (
    Array,
    Class,
    Const,
    Function,
    Lib,
    Module,
    Scalar,
    Unknown,
    library_of,
)
from shardlint.project.index import UnitId
from shardlint.project.outline import FOREIGN, MODULE, Import

UNKNOWN = (Fact(Unknown()),)
_STATIC = (Lib, Module, Function, Class)


def is_static(facts: Sequence[Fact]) -> bool:
    return all(type(fact.value) in _STATIC for fact in facts)


def lookup(frame: Frame, node: cst.CSTNode, name: str) -> Sequence[Fact]:
    """The facts of a variable where `node` is."""
    scope = frame.scope
    if name in scope.looped and (source := loop_source(frame, node, name)):
        return seen(frame, [(None, flow.conditions(scope, node))], name, lambda: source.facts)
    if name not in scope.bindings and name not in scope.parameters:
        facts = _on_entry(frame, name)
        if is_static(facts):
            return facts
    elif scope.kind == "function" and (setters := _setters_within(frame, node, name)):
        stored = (f for s in setters for b in s.scope.bindings[name] for f in bound(s, b))
        return [*(fact._replace(loose=True) for fact in stored), *UNKNOWN]
    return seen(frame, flow.reaching(scope, node, name), name, lambda: _on_entry(frame, name))


def _setters_within(frame: Frame, node: cst.CSTNode, name: str) -> list[Frame]:
    """The functions, defined ahead of `node`, that rebind a variable with `nonlocal`."""
    tree = frame.tree
    inner = (s for s in tree.sharing if s.parent is frame.scope and name in s.declared)
    earlier = (s for s in inner if name in s.bindings and tree.order(s.node) < tree.order(node))
    return [frame.session.frame_of(scope, None, frame) for scope in earlier]


def seen(
    frame: Frame, reaches: Iterable[flow.Reach], key: str, on_entry: Callable[[], Iterable[Fact]]
) -> list[Fact]:
    found: list[Fact] = []
    for binding, path in reaches:
        facts = bound(frame, binding) if binding else on_entry()
        guards = frame.guards(path)
        # A test that leads to a binding is about the value before it.
        before = flow.conditions(frame.scope, binding.target) if binding and path else ()
        since = tuple(condition for condition in path if condition not in before)
        found += [fact.under(guards) for fact in narrowing.narrowed(facts, key, since)]
    return found


def loop_source(frame: Frame, node: cst.CSTNode, name: str) -> Ref | None:
    """What a comprehension around `node` binds the name to."""
    for outer in frame.tree.ancestors(node):
        clause = outer.for_in if isinstance(outer, syntax.COMPREHENSIONS) else None
        while clause and not frame.tree.within(node, clause.iter):
            for target, via in unpacked(clause.target):
                if syntax.dotted(target) == name:
                    return frame.ref(clause.iter, (("element",), *via))
            clause = clause.inner_for_in
    return None


def bound(frame: Frame, binding: Binding) -> Iterable[Fact]:
    target, source = frame.ref(binding.target), binding.source
    if binding.kind == "assign":
        note = f"assigned to `{syntax.dotted(binding.target) or target.text}`"
        return [fact.noting(target, note) for fact in frame.ref(source, binding.via).facts]
    if binding.kind == "define":
        return outermost(definition(target)).facts
    if binding.imported:
        return imported(frame.session, frame.tree.path, binding.imported)
    if binding.kind == "mutate":
        return mutations.changed(frame, binding)
    if isinstance(source, cst.AugAssign):
        facts = operators.binary(target, source.operator, target, frame.ref(source.value))
        if target.loops:  # a counter does not keep its first value
            facts = [f.of(Scalar()) if type(f.value) is Const else f for f in facts]
        return facts
    if binding.kind == "delete":
        return []
    # A collective fills its argument with other numbers, and leaves its shape.
    arrays = [
        f for f in target.facts if isinstance(f.value, (Array, Scalar)) and library_of(f.value)
    ]
    return [*arrays, frame.ref(source).unknown]


def definition(ref: Ref) -> Ref:
    """A `def` or `class` statement in its own unit, where `ref` may be its stub."""
    if unit := ref.frame.tree.stands_for(ref.node):
        return definition_of(ref.session, unit)
    return ref


def definition_of(session: Session, unit: UnitId) -> Ref:
    tree = session.tree(unit)
    return session.frame_of(tree.outside).ref(tree.top.node)


def outermost(function: Ref) -> Ref:
    """A definition with all its decorators applied."""
    node = function.node
    decorated = isinstance(node, cst.FunctionDef) and node.decorators
    return function.at(decorated[0]) if decorated else function


def _on_entry(frame: Frame, name: str) -> Sequence[Fact]:
    scope = frame.scope
    if name in scope.parameters:
        return parameters.value(frame, name)
    if scope.kind == "module":
        return _declared(frame.session, scope.tree.path, name, not scope.owns(name))
    if scope.kind == "function" and scope.owns(name):
        return ()
    inner, outer = frame, frame.closure
    while outer and outer.scope.kind != "outside":
        looped = name in outer.scope.looped and loop_source(outer, inner.scope.node, name)
        if looped:
            return looped.facts
        if outer.scope.kind == "function" and outer.scope.owns(name):
            return _captured(outer, inner.scope.node, name)
        inner, outer = outer, outer.closure
    return global_value(frame.session, scope.tree.path, name)


def _captured(frame: Frame, closure: cst.CSTNode, name: str) -> Sequence[Fact]:
    """A closure is taken to see what its definition does, though it may see later bindings."""
    tree, scope = frame.tree, frame.scope
    bindings = scope.bindings.get(name, ())
    later = [b for b in bindings if tree.order(b.target) >= tree.order(closure)]
    facts = list(lookup(frame, closure, name))
    if not facts:
        return [fact for binding in later for fact in bound(frame, binding)] or UNKNOWN
    shared = any(name in tree.scope(node).declared for node in tree.words.get(name, ()))
    return [*facts, *UNKNOWN] if later or shared else facts


@remembered(UNKNOWN)
def global_value(session: Session, path: str, name: str) -> Sequence[Fact]:
    """A module's variable, once the module has run."""
    index = session.index
    if not index.global_name(path, name).assigned:
        return _declared(session, path, name, True)
    frame = session.top_frame(UnitId(path, MODULE))
    reaches = flow.at_exit(frame.scope, name)
    facts = seen(frame, reaches, name, lambda: _declared(session, path, name, False))
    declaring = set(index.mentions(path, "global"))
    for unit in index.mentions(path, name) if declaring else ():
        if unit in declaring and name in (setter := session.top_frame(unit)).scope.declared:
            for binding in setter.scope.bindings.get(name, ()):
                guards = setter.ref(binding.target).guards
                facts += [f.under(guards)._replace(loose=True) for f in bound(setter, binding)]
    if any(type(fact.value) is Const for fact in facts):
        if index.mentions_near(path, FOREIGN + name):
            facts += UNKNOWN
    return facts or UNKNOWN


def _declared(session: Session, path: str, name: str, or_else: bool) -> Sequence[Fact]:
    """What imports and definitions bind; with `or_else`, also star imports and builtins."""
    found = session.index.global_name(path, name)
    facts = [fact for entry in found.imports for fact in imported(session, path, entry)]
    for key in found.definitions[-2:]:
        facts += outermost(definition_of(session, UnitId(path, key))).facts
    if facts or not or_else:
        return facts
    if hasattr(builtins, name) and not name.startswith("_"):
        return [Fact(Lib(name))]
    for entry in session.index.star_imports(path, name):
        for fact in imported(session, path, entry._replace(local=name, member=name)):
            assumed = naming.canonical(f"{entry.module}.{name}")
            is_guess = fact.value == Lib(assumed) and not naming.is_modelled(assumed)
            if type(fact.value) is not Unknown and not is_guess:
                return [fact]
    return UNKNOWN


def imported(session: Session, path: str, entry: Import) -> Sequence[Fact]:
    local, module, level, member = entry
    if not (local or member):
        module = module.partition(".")[0]
    is_library = not level and module.partition(".")[0] in naming.LIBRARIES
    stem = None if is_library else session.index.find_module(path, module, level)
    if stem is None:
        name = f"{module}.{member}" if member else module
        return UNKNOWN if level else [Fact(Lib(naming.canonical(name)))]
    return list(module_member(session, stem, member)) if member else [Fact(Module(stem))]


def module_member(session: Session, stem: str, name: str) -> Iterator[Fact]:
    file = session.index.module_file(stem)
    facts = global_value(session, file, name) if file else UNKNOWN
    is_missing = all(type(fact.value) in (Unknown, Lib) for fact in facts)
    if is_missing and session.index.module_exists(join(stem, name)):
        yield Fact(Module(join(stem, name)))
    else:
        yield from facts
