"""What a call calls, with which arguments, and what it returns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import classes, flow, models
from shardlint.backward.models import callbacks, naming
from shardlint.backward.refs import Call, Fact, Frame, Ref, remembered
from shardlint.backward.values import (
    Class,
    Const,
    Function,
    Instance,
    Lib,
    Made,
    Map,
    Member,
    Module,
    Partial,
    Seq,
    Unknown,
    Value,
)
from shardlint.project.outline import FOREIGN, OWN

_DEEPEST = 7


class Target(NamedTuple):
    """What runs. Unless `direct`, a library runs it, and its result is not the call's."""

    callee: Fact
    call: Call
    direct: bool = True


def arguments(site: Ref) -> Call:
    return _arguments(site) or Call(site, more_args=True, more_keywords=True)


@remembered(None)
def _arguments(site: Ref) -> Call | None:
    args: list[Ref] = []
    keywords: list[tuple[str, Ref]] = []
    more_args = more_keywords = False
    for arg in cst.ensure_type(site.node, cst.Call).args:
        ref = site.at(arg.value)
        only = ref.values[0] if arg.star and len(ref.values) == 1 else None
        if arg.keyword:
            keywords.append((arg.keyword.value, ref))
        elif arg.star == "**":
            maps = [value for value in ref.values if isinstance(value, Map)]
            entries = {key: value for found in maps for key, value in found.entries}
            for key, value in entries.items():
                if isinstance(key, str):
                    keywords.append((key, value if only else ref.part("item", key)))
            is_whole = len(maps) == len(ref.values) and all(found.closed for found in maps)
            more_keywords |= ... in entries or not is_whole
        elif arg.star and not more_args:
            args += only.items[: only.placed] if isinstance(only, Seq) else ()
            more_args = not (isinstance(only, Seq) and only.closed)
        elif not more_args:
            args.append(ref)
    return Call(site, tuple(args), tuple(keywords), more_args, more_keywords)


def operand(decorator: Ref) -> Ref:
    """The function that a decorator is applied to."""
    function = cst.ensure_type(decorator.parent.node, cst.FunctionDef)
    later = function.decorators[function.decorators.index(decorator.node) + 1 :]
    return decorator.at(later[0] if later else function)


@remembered(())
def targets(site: Ref) -> tuple[Target, ...]:
    """For a call, or the decorator of a function."""
    if isinstance(node := site.node, cst.Decorator):
        return tuple(resolve(site.at(node.decorator), Call(site, (operand(site),))))
    return tuple(resolve(site.at(cst.ensure_type(node, cst.Call).func), arguments(site)))


def resolve(callee: Ref, call: Call, depth: int = 4) -> Iterator[Target]:
    for fact in callee.facts if depth else ():
        value = fact.value
        inner: list[Target] = []
        if isinstance(value, Partial):
            inner += resolve(value.function, _after(value.call, call), depth - 1)
        elif isinstance(value, Instance) and (frame := _call_method(value)):
            yield Target(fact.of(Function(frame, value)), call)
        elif isinstance(value, Class) and _only_prefetches(value):
            yield Target(fact.of(Lib(naming.DATA_LOADER)), call)
        else:
            yield Target(fact, call)
            for function, passed, direct in callbacks.run_by(value, callee, call):
                found = resolve(function, passed, depth - 1)
                inner += [target._replace(direct=target.direct and direct) for target in found]
        for target in inner:
            for joined in fact.then([target.callee], trail=False):
                yield target._replace(callee=joined)


def _only_prefetches(cls: Class) -> bool:
    """Whether a class is a `DataLoader` whose one change is to wrap the iterator that it makes."""
    if set(cls.frame.scope.bindings) != {"__iter__"}:
        return False
    start = classes.method(Instance(cls), "__iter__")
    if not start or classes.mro(cls)[1:] != (Lib(naming.DATA_LOADER),):
        return False
    return not start.scope.yields and not start.tree.reads(classes.self_name(start))


def _after(first: Call, second: Call) -> Call:
    args = first.args if first.more_args else first.args + second.args
    keywords = tuple({**dict(first.keywords), **dict(second.keywords)}.items())
    more_keywords = first.more_keywords or second.more_keywords
    return Call(second.site, args, keywords, first.more_args or second.more_args, more_keywords)


def _call_method(instance: Instance) -> Frame | None:
    frame = classes.method(instance, "__call__") or classes.method(instance, "forward")
    return frame and classes.bound_frame(frame, None, None)


def as_method(wrapper: Made, receiver: Instance) -> Value:
    """A decorated method as read from an instance, which becomes its first argument."""
    site = wrapper.call.site
    if isinstance(site.node, cst.Decorator):
        return Partial(site, Call(site, (site.holding(receiver),)))
    return wrapper


def frame_for(target: Target) -> Frame | None:
    value, call = target.callee.value, target.call
    if call.site.frame.depth >= _DEEPEST:
        return None
    if isinstance(value, Class):
        return classes.method(Instance(value, call), "__init__", call)
    if isinstance(value, Function) and value.frame.scope is not call.site.frame.scope:
        if not target.callee.loose or _fits(call, value):
            return classes.bound_frame(value.frame, call, value.receiver)
    return None


def _fits(call: Call, guess: Function) -> bool:
    """Whether a function could take these arguments. If not, a library's namesake is meant."""
    scope = guess.frame.scope
    stars = {parameter.star for parameter in scope.parameters.values()}
    has_room = len(call.args) <= len(scope.positional) - (guess.receiver is not None)
    knows_keywords = all(name in scope.parameters for name, _ in call.keywords)
    return (has_room or "*" in stars) and (knows_keywords or "**" in stars)


def entered(site: Ref) -> list[Frame]:
    """The project functions that a call runs, each bound to its arguments."""
    return list(dict.fromkeys(filter(None, map(frame_for, targets(site)))))


def library_name(value: Value) -> str:
    """`a.b` for a library function, `a.B()` for a call of an object, `a.B.c` for its method."""
    if isinstance(value, Member):
        return f"{value.owner.name}.{value.name}"
    return (
        value.name
        if isinstance(value, Lib)
        else value.name + "()"
        if isinstance(value, Made)
        else ""
    )


def library_calls(site: Ref) -> dict[str, Call]:
    if not isinstance(site.node, (cst.Call, cst.Decorator)) or site.via:
        return {}
    named = ((library_name(t.callee.value), t.call) for t in targets(site) if t.direct)
    return {name: call for name, call in named if name}


def receiver(site: Ref) -> Ref | None:
    """The `x` of `x.f()`, unless that is a module."""
    if isinstance(site.node, cst.Call) and isinstance(site.node.func, cst.Attribute):
        base = site.at(site.node.func.value)
        if not all(isinstance(value, (Lib, Module)) for value in base.values):
            return base
    return None


def called_at(ref: Ref) -> Ref | None:
    """The call or decorator of which `ref` is the callee."""
    parent = ref.parent
    is_callee = isinstance(parent.node, cst.Call) and parent.node.func is ref.node
    is_decorator = isinstance(parent.node, cst.Decorator) and isinstance(
        parent.parent.node, cst.FunctionDef
    )
    return parent if is_callee or is_decorator else None


def passed_to(ref: Ref) -> Ref | None:
    """The call of which `ref` is an argument."""
    parent = ref.parent
    site = parent.parent if isinstance(parent.node, cst.Arg) else None
    return site if site and isinstance(site.node, cst.Call) else None


def outcome(target: Target) -> Iterator[Fact]:
    callee, call, _ = target
    facts: Iterable[Fact] = [call.site.unknown]
    if isinstance(callee.value, Class):
        facts = [Fact(Instance(callee.value, call))]
    elif isinstance(callee.value, (Lib, Made, Member)):
        facts = models.result(callee.value, call)
    elif (frame := frame_for(target)) and not _is_transformed(frame):
        facts = returned(frame)
    return callee.then(facts, trail=False)


def _is_transformed(function: Frame) -> bool:
    """Whether a decorator makes a call give something else than the body returns."""
    decorators = getattr(function.scope.node, "decorators", ())
    words = (word for decorator in decorators for word in syntax.names_in(decorator))
    return any(naming.TRANSFORMS.fullmatch(function.tree.aliases.get(w, w)) for w in words)


def _is_foreign_method(site: Ref) -> bool:
    """Whether a call is of a method that nothing here defines, so its receiver does not matter."""
    func = getattr(site.node, "func", None)
    if type(func) is not cst.Attribute or models.has_method(name := func.attr.value):
        return False
    root = syntax.dotted(func).partition(".")[0]
    scope, index = site.frame.scope, site.session.index
    if root and (
        not scope.sees_local(root) or any(b.imported for b in scope.bindings.get(root, ()))
    ):
        return False
    if "def " + name in site.frame.tree.words or index.definitions_near(site.path, name):
        return False
    return not any(index.mentions_near(site.path, mark + name) for mark in (OWN, FOREIGN))


def result(site: Ref) -> list[Fact]:
    if _is_foreign_method(site):
        return [site.unknown]
    found: list[Fact] = []
    base = receiver(site)
    is_method = False
    for target in targets(site):
        is_known = isinstance(target.callee.value, (Class, Function, Lib, Made, Member))
        if target.direct and base and not is_known and target.call is arguments(site):
            is_method = True
        elif target.direct:
            found += outcome(target)
    if base and is_method:
        for fact in base.facts:
            found += models.method_result(fact, site.name, arguments(site))
    return found


def decorated(decorator: Ref) -> Sequence[Fact]:
    """Most decorators leave a function as it is, for our purposes; those that map it do not."""
    function = operand(decorator)
    aliases = decorator.frame.tree.aliases
    words = {aliases.get(word, word) for word in syntax.names_in(decorator.node)}
    if words & naming.PLAIN_DECORATORS:
        return function.facts
    return [fact for fact in result(decorator) if _changes_calls(fact.value)] or function.facts


def _changes_calls(wrapper: Value) -> bool:
    if isinstance(wrapper, Function):  # as opposed to one that hands on `*args`
        return not any(p.star in ("*", "**") for p in wrapper.frame.scope.parameters.values())
    return isinstance(wrapper, Made) and wrapper.name in naming.WRAPPERS


@remembered((Fact(Unknown()),))
def returned(frame: Frame) -> Sequence[Fact]:
    scope = frame.scope
    whole = frame.call.site if frame.call else frame.definition
    if isinstance(scope.node, cst.Lambda):
        return frame.ref(scope.node.body).facts
    if scope.yields:
        items = [
            frame.ref(node.value.item).part("element")
            if isinstance(node.value, cst.From)
            else frame.ref(node.value)
            for node in scope.yields
            if node.value
        ]
        return [Fact(Seq("iterator", tuple(items)))]
    leaving = [node for node in scope.exits if isinstance(node, cst.Return)]
    if not any(node.value for node in leaving):
        return [whole.unknown]  # a hook that a subclass fills in
    facts = []
    for node in leaving:
        at = frame.ref(node.value or node)
        given = at.facts if node.value else [Fact(Const(None, (at,)))]
        facts += [fact.noting(at, f"returned by `{scope.name}`").under(at.guards) for fact in given]
    if flow.passes(scope, body := cst.ensure_type(scope.node, cst.FunctionDef).body):
        nothing = Const(None, (frame.ref(body),))
        facts += [Fact(nothing, guards=frame.guards(p)) for _, p in flow.at_exit(scope, "")[:1]]
    return facts


def without_first(call: Call) -> Call:
    return replace(call, args=call.args[1:])
