"""When leaving the shard out of a pickle is safe: no run worked, and every copy is then right."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator

from shardlint.analysis.contexts import Site
from shardlint.analysis.events import Called
from shardlint.analysis.interpreter import bodies
from shardlint.analysis.refs import Session
from shardlint.analysis.values import Class, Frame, Function, Lib, Module
from shardlint.fixes import other_users
from shardlint.project.outline import FOREIGN

from . import heirs, originals
from .experiments import Trace, assignments
from .harms import Verdict
from .trips import Trip

# A spawned worker inherits the environment, but no process group and no state of a module.
_OF_THE_ENVIRONMENT = frozenset({"os.getenv", "os.environ.get", "int", "max", "min", "str"})
_COPYING = ("copy", "deepcopy", "load", "loads")
_COPIERS = frozenset({"cloudpickle", "copy", "dill", "joblib", "pickle", "torch"})
_HOOKS = ("__init__", "__post_init__", "__setstate__")
_DEEPEST = 6


def is_safe(session: Session, verdict: Verdict, control: Trip) -> bool:
    """`control` is the round trip as it will be after the fix."""
    return (
        bool(verdict.trips)
        and all(map(_always_fails, verdict.trips))
        and _is_shard_of_the_environment(session, verdict.trips[0].original.making, control)
        and not _has_heirs(session, control.cls)
        and not _is_hook_called(session, control)
        and not _is_failure_handled(session, verdict)
    )


def is_importable(session: Session, cls: Class) -> bool:
    unit = session.index.unit_at(cls.path, cls.node.lineno)
    return other_users.is_importable(session.index, unit)


def _always_fails(trip: Trip) -> bool:
    works = trip.trace.start.when
    for failure in trip.failures:
        works &= ~failure.when
    return trip.trace.finished and not trip.is_cut_short and not works


def _nodes_near(session: Session, cls: Class, word: str) -> Iterator[Site]:
    index = session.index
    for path in dict.fromkeys(unit.path for unit in index.mentions_near(cls.path, word)):
        yield from (Site(path, node) for node in ast.walk(index.syntax(path)))


def _has_heirs(session: Session, cls: Class) -> bool:
    """An heir's constructor may well take what this one refuses."""
    index = session.index
    files = {(unit.path, name) for unit, name in heirs.namers(index, cls.path, cls.node.name)}
    return any(
        name in (getattr(part, "id", None), getattr(part, "attr", None))
        for path, name in sorted(files)
        for node in ast.walk(index.syntax(path))
        if isinstance(node, ast.ClassDef)
        for base in node.bases
        for part in ast.walk(base)
    )


def _is_shard_of_the_environment(session: Session, making: Trace, control: Trip) -> bool:
    """Whether the original, and so a copy in any process of its rank, has it only from there."""
    cls, traces = control.cls, (making, control.trace)
    entered = {frame.function for trace in traces for frame in trace.frames}
    for shard in control.original.shards:
        if session.index.mentions_near(cls.path, FOREIGN + shard.attribute):
            return False
        for method in originals.methods(session.run, cls):
            # A method such as `shard(index, count)` can be called again, with other numbers.
            takes_more = method.name not in _HOOKS and len(method.node.args.args) > 1
            is_setter = shard.attribute in bodies.of(method.node).stored
            if is_setter and (takes_more or method not in entered):
                return False
        for trace in traces:
            stores = [
                (frame, statement)
                for frame in trace.frames
                if frame.function
                for statement, target in assignments(frame.function.node)
                if target.attr == shard.attribute
            ]
            inherited = _Inherited(trace)
            if not stores or not all(inherited.is_stored(*store) for store in stores):
                return False
    return True


class _Inherited:
    """Whether code gives the same in a spawned worker. What was not run is not shown to."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._called = {e.site.node: e.call.name for e in trace.events if isinstance(e, Called)}

    def is_stored(self, frame: Frame, statement: ast.stmt) -> bool:
        is_plain = isinstance(statement, (ast.Assign, ast.AnnAssign))
        return is_plain and self._is_given(frame, statement, 0) and self._is_reached(frame)

    def _is_reached(self, frame: Frame) -> bool:
        """Whether only the environment decides that a function is called."""
        call = self._trace.latest.get(frame.call.site.node) if frame.call else None
        if call is None:
            return True
        tests = _choosing(call.frame, call.node)
        return all(self._holds(call.frame, t, 0) for t in tests) and self._is_reached(call.frame)

    def _is_given(self, frame: Frame, statement: ast.AST, depth: int) -> bool:
        parts = (getattr(statement, "value", None), *_choosing(frame, statement))
        return all(self._holds(frame, part, depth) for part in parts if part)

    def _holds(self, frame: Frame, whole: ast.AST, depth: int) -> bool:
        return depth < _DEEPEST and all(self._step(frame, n, depth + 1) for n in ast.walk(whole))

    def _step(self, frame: Frame, node: ast.AST, depth: int) -> bool:
        seen = self._trace.latest.get(node)
        if isinstance(node, ast.Call):
            entered = [f for f in self._trace.frames if f.call and f.call.site.node is node]
            if not entered:
                return self._called.get(node) in _OF_THE_ENVIRONMENT
            returns = ((f, n) for f in entered for n in _statements(f) if isinstance(n, ast.Return))
            return all(self._is_given(callee, leave, depth) for callee, leave in returns)
        if isinstance(node, ast.Name) and node.id in frame.cells:
            return self._is_local(frame, node.id, depth)
        if isinstance(node, (ast.Name, ast.Attribute)):
            return seen is not None and isinstance(seen.value, (Lib, Function, Module))
        return True

    def _is_local(self, frame: Frame, name: str, depth: int) -> bool:
        assert frame.function and frame.call
        for statement in _statements(frame):
            heads = (n for n in ast.iter_child_nodes(statement) if not isinstance(n, ast.stmt))
            stored = (n for head in heads for n in ast.walk(head) if isinstance(n, ast.Name))
            if any(n.id == name and isinstance(n.ctx, ast.Store) for n in stored):
                if not (
                    isinstance(statement, ast.Assign) and self._is_given(frame, statement, depth)
                ):
                    return False
        declared = frame.function.node.args
        positional = [p.arg for p in (*declared.posonlyargs, *declared.args)]
        if all(getattr(p, "arg", None) != name for p in ast.iter_child_nodes(declared)):
            return True
        given = frame.call.arg(positional.index(name) if name in positional else None, name)
        passed = self._trace.latest.get(given.site.node) if given else None
        return passed is not None and self._holds(passed.frame, passed.node, depth)


def _statements(frame: Frame) -> list[ast.AST]:
    body = frame.function.node.body if frame.function else []
    return list(bodies.statements(body)) if isinstance(body, list) else [ast.Return(body)]


def _choosing(frame: Frame, node: ast.AST) -> Iterator[ast.AST]:
    """The tests that decide whether a place is reached, but none whose other arm raises."""
    row = getattr(node, "lineno", 0)
    for statement in _statements(frame):
        if isinstance(statement, ast.If) and statement.lineno <= row:
            is_in_body = any(node in ast.walk(inner) for inner in statement.body)
            is_in_else = any(node in ast.walk(inner) for inner in statement.orelse)
            other = statement.orelse if is_in_body else statement.body
            returns = any(isinstance(inner, ast.Return) for inner in ast.walk(statement))
            raises = bool(other) and isinstance(other[-1], ast.Raise)
            if (is_in_body or is_in_else or returns) and not raises:
                yield statement.test


def _is_hook_called(session: Session, trip: Trip) -> bool:
    """Code that calls the hook itself, as for a checkpoint, saw the shard in its result."""
    for _, node in _nodes_near(session, trip.cls, trip.hook.name):
        match node:
            case ast.Attribute(value=ast.Call(func=ast.Name(id="super"))):
                continue
            case ast.Attribute(attr=trip.hook.name):
                return True
    return False


def _is_failure_handled(session: Session, verdict: Verdict) -> bool:
    """Whether any copy or load near the class is made under a handler of what the copy raises."""
    errors = {failure.error for trip in verdict.trips for failure in trip.failures}
    if not errors <= vars(builtins).keys():
        return True  # a handler may name any of its bases
    bases = {base.__name__ for error in errors for base in vars(builtins)[error].__mro__}
    sites = (s for word in _COPYING for s in _nodes_near(session, verdict.trips[0].cls, word))
    return any(
        other_users.is_handled(session.at(site), *bases)
        for site in dict.fromkeys(sites)
        if isinstance(site.node, ast.Call) and _is_copier(session, site.path, site.node.func)
    )


def _is_copier(session: Session, path: str, callee: ast.expr) -> bool:
    aliases = session.index.aliases(path)
    match callee:
        case ast.Attribute(value=ast.Name(id=module), attr=name):
            return name in _COPYING and aliases.get(module, module) in _COPIERS
        case ast.Name(id=name):
            return aliases.get(name, name) in _COPYING
    return False
