"""What `x.name` holds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import (
    callers,
    calls,
    classes,
    configs,
    containers,
    evidence,
    flow,
    names,
    stores,
)
from shardlint.backward.models import naming, objects, records
from shardlint.backward.refs import Fact, Frame, Ref
from shardlint.backward.values import (
    Class,
    Const,
    Count,
    Function,
    Instance,
    Lib,
    Made,
    Map,
    Module,
    Seq,
    Super,
    Unknown,
    Value,
    is_none,
)

_MOST_HEIRS = 6


def read(ref: Ref, node: cst.Attribute) -> Sequence[Fact]:
    base, name, key = ref.at(node.value), node.attr.value, syntax.dotted(node)
    scope = ref.frame.scope
    if not key or (key not in scope.bindings and names.is_static(base.facts)):
        return of(base, name, ref)

    def on_entry() -> list[Fact]:
        """An inner function sees what the one around it has assigned."""
        outer, is_own = ref.frame.closure, scope.owns(key.partition(".")[0])
        if is_own or not (outer and outer.scope.kind == "function" and key in outer.scope.bindings):
            return of(base, name, ref)
        reaches = flow.reaching(outer.scope, scope.node, key)
        return names.seen(outer, reaches, key, lambda: of(base, name, ref))

    facts = names.seen(ref.frame, flow.reaching(scope, node, key), key, on_entry)
    # Any call in between may have filled a placeholder.
    return [*facts, ref.unknown] if all(is_none(fact.value) for fact in facts) else facts


def of(base: Ref, name: str, asker: Ref) -> list[Fact]:
    found: list[Fact] = []
    if name == "value" and _is_enum_member(base):
        return list(base.facts)
    for fact in base.facts:
        modelled = objects.attribute(fact, name, asker)
        if modelled is None:
            members = stores.latest(fact, list(_member(fact.value, name, asker)))
            found += fact.then(members, trail=False)
        else:
            found += modelled
    return found


def _is_enum_member(ref: Ref) -> bool:
    owners = ref.at(ref.node.value).values if type(ref.node) is cst.Attribute else ()
    bases = (base for v in owners if isinstance(v, Class) for base in classes.library_bases(v))
    return any(base.startswith("enum.") for base in bases)


def _member(value: Value, name: str, asker: Ref) -> Iterable[Fact]:
    match value:
        case Lib("absl.flags.FLAGS"):
            return _option(list(configs.flags(asker, name)), value, name, asker)
        case Lib():
            return [Fact(Lib(naming.canonical(f"{value.name}.{name}")))]
        case Module():
            return names.module_member(asker.session, value.stem, name)
        case Const(None):
            return []
        case Instance() if name == "__class__":
            return [Fact(value.cls)]
        case Instance():
            facts = _of_instance(value, name, asker)
            if not facts and value.call and records.takes_any_name(value):
                facts = stores.overlaid(records.given(value.call, name), value, name, asker)
            if value.call is None and _is_placeholder(facts):
                facts = [*facts, *_overrides(value, name, asker)]
            may_be_inherited = not facts and value.call is None
            return facts or [*(_guessed(name, asker) if may_be_inherited else ()), asker.unknown]
        case Super(instance, after):
            return _bound(classes.member(instance.cls, name, after), instance) or [asker.unknown]
        case Class():
            facts = _bound(classes.member(value, name), value)
            if name in classes.fields(value):  # a class used as settings is changed in place
                facts.append(asker.unknown)
            bases = classes.library_bases(value)[:1]
            return facts or [Fact(Lib(f"{base}.{name}")) for base in bases] or [asker.unknown]
        case Map() | Seq() if records.has_field(value, name):
            key = value.fields.index(name) if isinstance(value, Seq) else name
            facts = list(containers.item(Fact(value), asker, key))
            return stores.overlaid(facts, value, name, asker) if isinstance(value, Map) else facts
        case Made() if value.name in naming.NAMESPACES:
            is_parsed = value.call.site.name.startswith("parse_")
            if not is_parsed and (facts := records.given(value.call, name)):
                return stores.overlaid(facts, value, name, asker)
            return _option(configs.options_near(value.call.site, name), value, name, asker)
        case Unknown(library=""):
            return [*_guessed(name, asker), asker.unknown]
    return [asker.unknown]


def _is_placeholder(facts: list[Fact]) -> bool:
    """Whether a class leaves a member to its heirs: it is None, or a method that does nothing."""

    def is_empty(value: Value) -> bool:
        if not isinstance(value, Function):
            return is_none(value)
        scope = value.frame.scope
        is_refusing = all("NotImplemented" in syntax.last_name(call) for call in scope.calls)
        return (
            is_refusing and bool(scope.name) and not (scope.exits or scope.bindings or scope.yields)
        )

    return bool(facts) and all(is_empty(fact.value) for fact in facts)


def _overrides(instance: Instance, name: str, asker: Ref) -> Iterator[Fact]:
    """What the heirs of a class have for a member. Facts of two heirs are never combined."""
    for heir in callers.subclasses(instance.cls, _MOST_HEIRS)[1:]:
        if name in heir.frame.scope.bindings:
            pick = (instance.cls.frame.scope.node, heir)
            for fact in _of_instance(Instance(heir), name, asker):
                yield fact._replace(picks=(*fact.picks, pick))


def _option(declared: list[Fact], holder: Value, name: str, asker: Ref) -> list[Fact]:
    read = [fact.noting(asker, f"{configs.READ} `{asker.text}`") for fact in declared]
    facts = stores.overlaid(read, holder, name, asker)
    return facts if declared and facts else [*facts, asker.unknown]


def _bound(facts: Iterable[Fact], receiver: Instance | Class) -> list[Fact]:
    found: list[Fact] = []
    for fact in facts:
        value = fact.value
        if isinstance(value, Function) and classes.owner(value.frame):
            decorators = value.frame.scope.decorators
            if "classmethod" in decorators:
                cls = receiver.cls if isinstance(receiver, Instance) else receiver
                fact = fact.of(Function(value.frame, cls))
            elif isinstance(receiver, Instance) and classes.is_property(decorators):
                found += calls.returned(classes.bound_frame(value.frame, None, receiver))
                continue
            elif isinstance(receiver, Instance) and "staticmethod" not in decorators:
                fact = fact.of(Function(value.frame, receiver))
        elif isinstance(value, Made) and isinstance(receiver, Instance):
            fact = fact.of(calls.as_method(value, receiver))
        found.append(fact)
    return found


def _of_instance(instance: Instance, name: str, asker: Ref) -> list[Fact]:
    setters = classes.storing(instance.cls, name)
    in_class = classes.member(instance.cls, name)
    if not setters and in_class and all(type(f.value) in (Function, Made) for f in in_class):
        return _bound(in_class, instance)
    running = asker.frame.scope
    made = classes.construction(instance) if setters else ()
    earlier = _field(instance, name, asker) or _bound(in_class, instance)
    storing = {setter.scope for setter in setters} - {running}
    ordered = sorted(made, key=lambda helper: not _overwrites(helper, name))
    facts = _after([frame for frame in ordered if frame.scope in storing], name, earlier)
    if running.name not in classes.CONSTRUCTORS:
        for setter in setters:
            is_later = setter.scope.name not in classes.CONSTRUCTORS and setter.scope is not running
            if is_later and all(setter.scope is not frame.scope for frame in made):
                stored = _after([classes.bound_frame(setter, None, instance)], name, [])
                kept = () if _is_rewrite(setter, name, stored) else facts
                facts = [*kept, *(fact._replace(loose=True) for fact in stored)]
    return (
        stores.overlaid(facts, instance, name, asker) if facts else [asker.unknown] * bool(setters)
    )


def _overwrites(helper: Frame, name: str) -> bool:
    """Whether a method is called after its caller's last assignment to the attribute."""
    site = helper.call.site if helper.call else None
    if not site or site.frame.receiver != helper.receiver:
        return False
    earlier = site.frame.scope.bindings.get(f"{classes.self_name(site.frame)}.{name}", ())
    order = site.frame.tree.order
    return bool(earlier) and all(order(binding.target) < order(site.node) for binding in earlier)


def _is_rewrite(setter: Frame, name: str, stored: list[Fact]) -> bool:
    """Whether a method prepares the first value for use, by replicating or rounding it."""
    bindings = setter.scope.bindings[f"{classes.self_name(setter)}.{name}"]
    reads_it = any(b.kind == "assign" and name in syntax.names_in(b.source) for b in bindings)
    values = (fact.value for fact in stored)
    is_prepared = any(
        isinstance(v, Count) or getattr(v, "kind", "") == "replicated" for v in values
    )
    return reads_it and is_prepared


def _after(methods: list[Frame], name: str, at_first: list[Fact]) -> list[Fact]:
    """What is in `self.<name>` once some methods have run; the last to run comes first."""
    if not methods:
        return at_first
    last, key = methods[0], f"{classes.self_name(methods[0])}.{name}"
    reaches = flow.at_exit(last.scope, key)
    return names.seen(last, reaches, key, lambda: _after(methods[1:], name, at_first))


def _field(instance: Instance, name: str, asker: Ref) -> list[Fact]:
    fields = classes.fields(instance.cls)
    if name not in fields or classes.member(instance.cls, "__init__"):
        return []
    if instance.call is None and containers.is_pytree(instance):
        return [asker.unknown]  # JAX makes most instances, with other leaves
    if records.is_validated(fields[name], name):
        return [asker.unknown]
    declared = cst.ensure_type(fields[name].node, cst.AnnAssign)
    default = []
    if declared.value:
        at = fields[name].at(declared.value)
        default = [fact.noting(at, f"the default of `{name}`") for fact in at.facts]
    sites = [instance.call] if instance.call else callers.constructions(instance.cls.frame)
    facts = []
    for call in sites:
        if given := call.arg(list(fields).index(name), name):
            passed = [fact.noting(given, f"passed as `{name}`") for fact in given.facts]
        else:
            passed = [asker.unknown] if call.is_open else default
        pick = ((instance.cls.frame.scope, call),)
        facts += [fact._replace(picks=fact.picks + pick) for fact in passed]
    if instance.call:
        return facts
    return [*facts, *(default if all(call.is_open for call in sites) else ()), asker.unknown]


def _guessed(name: str, asker: Ref) -> Iterator[Fact]:
    """With an unknown receiver, a name that few places define stands in for its type."""
    if name in naming.COMMON_ATTRIBUTES or name.startswith("__"):
        return
    is_called = isinstance(call := asker.parent.node, cst.Call) and call.func is asker.node
    facts = [] if is_called else configs.options_near(asker, name)
    if not facts:
        for cls in stores.owners(asker, name, most=1 if is_called else 3):
            facts += _of_instance(Instance(cls), name, asker)
    if not is_called:
        facts = stores.overlaid(facts, Unknown(), name, asker)
    for fact in facts:
        # What a test makes is no guide to what the program itself has.
        if evidence.is_in_test(asker) or not any(evidence.is_in_test(s.at) for s in fact.trail):
            yield fact._replace(loose=True)
