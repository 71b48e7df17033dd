"""Records and settings objects: named tuples, dictionaries read by attribute, and their fields."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from shardlint.analysis.concrete import syntax
from shardlint.backward import calls, classes, configs, containers
from shardlint.backward.models import function, method, naming
from shardlint.backward.refs import Call, Fact, Ref
from shardlint.backward.values import Instance, Made, Map, Seq, Unknown, Value

_SETS_ANY_NAME = {"setattr", "__dict__"}


def given(call: Call, name: str) -> list[Fact]:
    """What a constructor like `dict` is given for a key, by keyword or in a dictionary."""
    if keyword := call.arg(None, name):
        return list(keyword.facts)
    found = (fact for arg in call.args[:1] for fact in arg.facts)
    sources = (f for f in found if has_field(f.value, name) or isinstance(f.value, Made))
    return [part for fact in sources for part in containers.item(fact, call.site, name)]


def has_field(value: Value, name: str) -> bool:
    """Code that reads a dictionary's key as an attribute shows that it may."""
    if isinstance(value, Map):
        return not hasattr(dict, name) and any(key == name for key, _ in value.entries)
    return isinstance(value, Seq) and name in value.fields


def may_have_field(value: Value, name: str) -> bool:
    return has_field(value, name) or (isinstance(value, Made) and value.name in naming.NAMESPACES)


def takes_any_name(instance: Instance) -> bool:
    """Whether an object keeps whatever its constructor is given, as a dictionary does."""
    if start := classes.method(instance, "__init__"):
        return bool(_SETS_ANY_NAME & syntax.names_in(start.scope.node))
    return not {"dict", *naming.NAMESPACES}.isdisjoint(classes.library_bases(instance.cls))


def plain(instance: Instance, at: Ref) -> Value:
    """The tuple that a `NamedTuple` is, or the dictionary that a `TypedDict` is."""
    bases = {base.rpartition(".")[2] for base in classes.library_bases(instance.cls)}
    if "NamedTuple" in bases:
        fields = dict(_fields(instance, at))
        return Seq("tuple", tuple(fields.values()), len(fields), closed=True, fields=tuple(fields))
    if "TypedDict" in bases and instance.call:
        return Map(instance.call.keywords, not (instance.call.is_open or instance.call.args))
    return instance


def _fields(instance: Instance, at: Ref) -> tuple[tuple[str, Ref], ...]:
    holder = at.holding(instance)
    return tuple((name, holder.part("attribute", name)) for name in classes.fields(instance.cls))


@method(naming.NAMED_TUPLE + "()")
def _named_tuple(receiver: Fact, call: Call, name: str) -> Iterable[Fact] | None:
    assert isinstance(receiver.value, Made)
    declared = receiver.value.call.arg(1, "field_names")
    match declared.values if declared else None:
        case [Seq(items=items, closed=True)]:
            keys = [containers.key_of(item) for item in items]
        case _:
            text = containers.key_of(declared)
            keys = text.replace(",", " ").split() if isinstance(text, str) else [...]
    if not all(isinstance(key, str) for key in keys):
        return None
    parts = tuple(call.arg(i, key) or call.site.part("opaque") for i, key in enumerate(keys))
    return [Fact(Seq("tuple", parts, len(parts), closed=True, fields=tuple(keys)))]


@function("vars", "dataclasses.asdict")
def _as_dictionary(call: Call, name: str) -> Iterator[Fact]:
    for fact in call.args[0].facts if call.args else [call.site.unknown]:
        match value := fact.value:
            case Made("argparse.Namespace"):
                keys = configs.declared_names(value)
            case Instance():
                keys = list(attribute_names(value))
            case _:
                yield call.site.unknown
                continue
        entries = tuple((key, call.args[0].part("attribute", key)) for key in dict.fromkeys(keys))
        yield fact.of(Map(entries, closed=False))


def attribute_names(instance: Instance) -> Iterator[str]:
    """Its fields, and what its constructor sets."""
    yield from classes.fields(instance.cls)
    for frame in classes.construction(instance):
        for holder, _, name in (key.partition(".") for key in frame.scope.bindings):
            if holder == classes.self_name(frame) and name.isidentifier():
                yield name


@function("dataclasses.replace")
def _replace(call: Call, name: str) -> Iterator[Fact]:
    for fact in call.args[0].facts if call.args else [call.site.unknown]:
        yield from _replaced(fact, call, name) or [fact.of(Unknown(call.site))]


@method("replace", "_replace")
def _replaced(receiver: Fact, call: Call, name: str) -> Iterable[Fact] | None:
    old = receiver.value
    if not isinstance(old, Instance) or call.is_open or not classes.fields(old.cls):
        return None
    if old.call is None and containers.is_pytree(old):
        return None
    fields = tuple({**dict(_fields(old, call.site)), **dict(call.keywords)}.items())
    return [receiver.of(Instance(old.cls, Call(call.site, (), fields)))]


@function("dataclasses.field", "flax.struct.field", "attr.ib", "attrs.field", *naming.DEFAULTS)
def _field(call: Call, name: str) -> Iterator[Fact]:
    if default := call.arg(0 if name in naming.DEFAULTS else None, "default"):
        yield from default.facts
    elif factory := call.arg(None, "default_factory", "factory"):
        for target in calls.resolve(factory, Call(factory)):
            yield from calls.outcome(target)
    else:
        yield call.site.unknown


def is_validated(field: Ref, name: str) -> bool:
    """Whether a pydantic validator names a field, and so may put another value in it."""
    index = field.session.index
    units = (
        u for word in ("validator", "field_validator") for u in index.mentions(field.path, word)
    )
    return any(re.search(rf"""validator\([^)]*["']{name}["']""", index.code(u)) for u in units)
