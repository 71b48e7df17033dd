"""When leaving the shard out of a pickle is safe: no run worked, and every copy is then right."""

from __future__ import annotations

import builtins
from collections.abc import Iterator

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import callers, calls, classes, parameters, pickling, slices
from shardlint.backward.fixes import other_users
from shardlint.backward.pickling import Harm, RoundTrip
from shardlint.backward.refs import Frame, Ref
from shardlint.backward.values import Class, Function, Instance, Lib, Module
from shardlint.project.outline import FOREIGN

# A spawned worker inherits the environment, but no process group and no state of a module.
_OF_THE_ENVIRONMENT = frozenset({"os.getenv", "os.environ.get", "int", "max", "min", "str"})
_COPYING = ("copy", "deepcopy", "load", "loads")
_COPIERS = frozenset({"cloudpickle", "copy", "dill", "joblib", "pickle", "torch"})


def is_safe(trip: RoundTrip, harm: Harm) -> bool:
    return harm.certain and other_users.proved(
        trip.hook,
        lambda: (
            _is_shard_of_the_environment(trip)
            and not _has_heirs(trip.cls)
            and not _is_hook_called(trip)
            and not _is_failure_handled(trip, harm)
        ),
    )


def _has_heirs(cls: Class) -> bool:
    """An heir's constructor may well take what this one refuses."""
    if cls.frame.scope is not cls.frame.tree.top:  # made in a function
        return any(map(callers.subclass_at, _reads_in_its_unit(cls)))
    return len(callers.subclasses(cls, 2)) > 1


def _reads_in_its_unit(cls: Class) -> Iterator[Ref]:
    return map(cls.frame.anywhere, cls.frame.tree.reads(classes.name_of(cls)))


def _is_shard_of_the_environment(trip: RoundTrip) -> bool:
    """Whether the original, and so a copy in any process of its rank, has it only from there."""
    making = [*classes.construction(Instance(trip.cls)), *pickling.restoring(trip.cls)]
    scopes, index = {frame.scope for frame in making}, trip.hook.session.index
    for entry in trip.shard:
        setters = classes.storing(trip.cls, entry.attribute)
        if any(setter.scope not in scopes or _takes_a_shard(setter) for setter in setters):
            return False
        if index.mentions_near(trip.cls.frame.tree.path, FOREIGN + entry.attribute):
            return False
        for setter in setters:
            stores = setter.scope.bindings[f"{classes.self_name(setter)}.{entry.attribute}"]
            if any(store.kind != "assign" for store in stores):
                return False
        values = [value for *_, value in pickling.assignments(making, entry.attribute)]
        if not values or not all(map(_is_of_the_environment, values)):
            return False
    return True


def _takes_a_shard(setter: Frame) -> bool:
    """A method such as `shard(index, count)` can be called again, with other numbers."""
    is_hook = setter.scope.name in (*classes.CONSTRUCTORS, "__setstate__")
    return not is_hook and len(setter.scope.parameters) > 1


def _is_of_the_environment(value: Ref, depth: int = 4) -> bool:
    inputs = (source for start in (value, *_tests_around(value)) for source in _inputs(start))
    return depth > 0 and all(_is_inherited(source, depth) for source in inputs)


def _inputs(start: Ref) -> Iterator[Ref]:
    return slices.sources(start.frame.ref(start.node))


def _tests_around(value: Ref) -> Iterator[Ref]:
    """The tests that choose this value. One whose other branch raises chooses nothing."""
    for test, holds in value.guards:
        choice = test.parent.node
        other = getattr(choice, "orelse" if holds else "body", None)
        raises = other is not None and any(isinstance(n, cst.Raise) for n in syntax.walk(other))
        if not raises and not isinstance(choice, cst.Assert):
            yield test
    if call := value.frame.call:
        yield from _tests_around(call.site)


def _is_inherited(source: Ref, depth: int) -> bool:
    """Whether one step of a computation gives the same in a spawned worker."""
    frame, name = source.frame, syntax.dotted(source.node)
    if isinstance(source.node, cst.Call):
        if not (entered := calls.entered(source)):
            names = calls.library_calls(source)
            return bool(names) and _OF_THE_ENVIRONMENT.issuperset(names)
        leaves = ((f, leave) for f in entered for leave in f.scope.exits)
        results = (f.ref(n.value) for f, n in leaves if isinstance(n, cst.Return) and n.value)
        return all(_is_of_the_environment(result, depth - 1) for result in results)
    if name in frame.scope.parameters:
        return parameters.argument(frame, name) is not None
    if not name or name in ("True", "False", "None"):
        return True
    is_local = frame.scope.sees_local(name.partition(".")[0])
    return is_local or all(isinstance(value, (Lib, Function, Module)) for value in source.values)


def _is_hook_called(trip: RoundTrip) -> bool:
    """Code that calls the hook itself, as for a checkpoint, saw the shard in its result."""
    hook = trip.frames[0].scope.name
    reads = (ref for ref in _mentions(trip, hook) if isinstance(ref.node, cst.Attribute))
    return any(syntax.last_name(getattr(ref.node, "value", None)) != "super" for ref in reads)


def _is_failure_handled(trip: RoundTrip, harm: Harm) -> bool:
    """Whether any copy or load near the class is made under a handler of what the copy raises."""
    raised = (n for n in syntax.walk(harm.at.parent.node) if isinstance(n, cst.Raise))
    errors = {"TypeError", "AssertionError", *(syntax.last_name(node.exc) for node in raised)}
    if not errors <= vars(builtins).keys():
        return True  # a handler may name any of its bases
    bases = {base.__name__ for error in errors for base in vars(builtins)[error].__mro__}
    sites = (calls.called_at(ref) for word in _COPYING for ref in _mentions(trip, word))
    return any(
        other_users.is_handled(site, *bases)
        for site in filter(None, sites)
        if any(name.partition(".")[0] in _COPIERS for name in calls.library_calls(site))
    )


def _mentions(trip: RoundTrip, word: str) -> Iterator[Ref]:
    session = trip.hook.session
    for unit in session.index.mentions_near(trip.cls.frame.tree.path, word):
        yield from (*session.mentions(unit, word), *session.mentions(unit, "." + word))
