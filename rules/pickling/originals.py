"""The objects that a round trip starts from, and which of their attributes are shard state.

Each such attribute gets a sample for every world, and a `source` that names it. So it can be
followed into whatever a hook makes of it.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from shardlint.analysis.contexts import Context, Site
from shardlint.analysis.events import Raised
from shardlint.analysis.interpreter import bodies
from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    MISSING,
    Arg,
    Bound,
    Call,
    Class,
    Const,
    Descriptor,
    Function,
    Instance,
    Number,
    Rank,
    Sampled,
    Seq,
    Unknown,
    Value,
    ancestry,
    possible,
)
from shardlint.libraries import conventions, names
from shardlint.libraries.python import records
from shardlint.libraries.python.pickle import Pickled

from .experiments import Trace, assignments, experiment, paired

_GIVEN = "a caller"
_MARK = "the attribute "
_MOST_SETTERS = 3
_MOST_OPTIONS = 8  # of one call, beyond which only its flags go both ways
_PLACES, _SIZES = ("rank", "local_rank", "host"), ("devices", "per_host", "hosts")


class Shard(NamedTuple):
    """An attribute. `sources` say where its value was read, if the process knew it by itself."""

    attribute: str
    is_index: bool
    sources: frozenset[str]
    varies: bool

    def holds(self, value: Value) -> bool:
        return isinstance(value, Sampled) and value.source == _MARK + self.attribute

    def is_in(self, value: Value) -> bool:
        return any(map(self.holds, possible(value)))


@dataclass
class Original:
    """`making` is how it was made, unless the program made it. Indexes come first in `shards`."""

    instance: Instance
    context: Context
    shards: list[Shard]
    making: Trace

    @property
    def is_doubtful(self) -> bool:
        """A lone `rank` that the process did not look up may be that of a matrix."""
        is_lone = [shard.attribute.strip("_") for shard in self.shards] == ["rank"]
        return is_lone and not self.shards[0].sources


def is_marked(value: Value) -> bool:
    return isinstance(value, Sampled) and value.source.startswith(_MARK)


def is_looked_up(value: Value) -> bool:
    """Whether it is a number that the process has from its launcher or its library."""
    is_told = getattr(value, "source", "") in (_GIVEN, conventions.SOURCE)
    return isinstance(value, Sampled) and not (is_told or is_marked(value))


def _is_named(run: Run, name: str) -> bool:
    return names.is_shard_name(name) or name in run.settings.shard_attributes


def _sample(run: Run, name: str) -> Sampled:
    is_total = names.is_shard_total(name)
    return run.sampled(lambda world: world.devices if is_total else world.rank, _GIVEN)


def samples(run: Run, cls: Class) -> Iterator[Original]:
    """As a user may make one: with its defaults or with a shard, and sharded by a method later."""
    parameters = _parameters(run, cls)
    optional = [p for p in parameters if p.attribute and p.default is not None]
    for given in [[p for p in parameters if p not in optional], *[parameters] * bool(optional)]:
        yield from _made(run, cls, given, None)
    setters = (f for f in methods(run, cls) if not f.name.startswith("__") and _sets_shard(run, f))
    for setter in list(setters)[:_MOST_SETTERS]:
        yield from _made(run, cls, [p for p in parameters if p not in optional], setter)


def methods(run: Run, cls: Class) -> Iterator[Function]:
    own = (name for base in cls.mro if isinstance(base, Class) for name in list(base.cells))
    members = (run.member(cls, name) for name in dict.fromkeys(own) if isinstance(name, str))
    return (member for member in members if isinstance(member, Function))


def _sets_shard(run: Run, method: Function) -> bool:
    return any(_is_named(run, name) for name in bodies.of(method.node).stored)


class _Parameter(NamedTuple):
    """`attribute` is the shard state that it stands for, if any."""

    name: str
    attribute: str
    default: ast.expr | Value | None
    owner: Function | Class


def _parameters(run: Run, cls: Class) -> list[_Parameter]:
    """With the shard parameters that the constructor leaves to a base, as `**kwargs`."""
    start = run.member(cls, "__init__")
    if not isinstance(start, Function):
        defaults = {name: run.member(cls, name) for name in records.parameters(run, cls)}
        return [
            _Parameter(
                name, name * _is_named(run, name), None if default is MISSING else default, cls
            )
            for name, default in defaults.items()
        ]
    found = {p.name: p for p in _declared(run, start)}
    while start.node.args.kwarg and isinstance(start.frame, Class):
        above = run.member(cls, "__init__", start.frame)
        if not isinstance(above, Function) or above is start or start.frame not in cls.mro:
            break
        start = above
        inherited = (p for p in _declared(run, start) if p.attribute and p.default is not None)
        found = {p.name: p for p in inherited} | found
    return list(found.values())


def _declared(run: Run, method: Function) -> Iterator[_Parameter]:
    given, kept = method.node.args, {}
    for statement, target in assignments(method.node):
        if isinstance(value := paired(statement, target), ast.Name) and _is_named(run, target.attr):
            kept[value.id] = target.attr
    positional = [*given.posonlyargs, *given.args]
    defaults = [*[None] * (len(positional) - len(given.defaults)), *given.defaults]
    pairs = zip((*positional, *given.kwonlyargs), (*defaults, *given.kw_defaults), strict=True)
    for parameter, default in list(pairs)[max(1, len(given.posonlyargs)) :]:
        name = parameter.arg
        yield _Parameter(name, kept.get(name) or name * _is_named(run, name), default, method)


def _call(run: Run, parameters: list[_Parameter], site: Site) -> Call:
    """What has no default and is no shard state is left to its annotation."""
    call = Call(site)
    is_few = sum(p.default is not None for p in parameters) <= _MOST_OPTIONS
    for name, attribute, default, owner in parameters:
        if isinstance(default, ast.expr) and isinstance(owner, Function):
            caller, run.frame = run.frame, owner.frame
            default = run.evaluate(default)
            run.frame = caller
        if attribute:
            call.keywords[name] = Arg(_sample(run, attribute), site)
        elif isinstance(default, Const) and (is_few or isinstance(default.value, bool)):
            call.keywords[name] = Arg(run.option(default, site), site)
    return call


def _made(
    run: Run, cls: Class, parameters: list[_Parameter], setter: Function | None
) -> Iterator[Original]:
    site, made = Site(cls.path, cls.node), None
    with experiment(run, cls) as trace:
        events, call = len(run.events), _call(run, parameters, site)
        later = _call(run, list(_declared(run, setter)), site) if setter else None
        instance = run.call(cls, call)
        if setter and later:
            run.call(Bound(setter, instance), later)
        works = run.context.when
        for event in run.events[events:]:
            if is_uncaught(event, trace):
                works &= ~trace.surely(event.context)
        if isinstance(instance, Instance) and run.alive and works:
            run.assume(works, site)
            made = _marked(run, instance, run.entries(instance), trace)
    if made and trace.finished:
        yield made


def is_uncaught(event: object, trace: Trace) -> bool:
    return (
        isinstance(event, Raised)
        and event.context.start is trace.start
        and not event.context.handles(event.error, "Exception")
    )


def as_pickled(run: Run, event: Pickled, also: dict[str, str]) -> Original | None:
    """`also` has further attributes that say where the object is, each with its source."""
    made = None
    with experiment(run, event.instance.cls) as trace:
        made = _marked(run, event.instance, event.attributes, trace, also)
    return made


def _marked(
    run: Run,
    instance: Instance,
    attributes: dict[str, Value],
    trace: Trace,
    also: dict[str, str] | None = None,
) -> Original:
    twin = Instance(run.clock, instance.cls, instance.call or Call(trace.start.site))
    twin.cells.update(attributes)
    plain = {name: value for name, value in attributes.items() if isinstance(name, str)}
    shards = []
    ranks = {name for name, value in plain.items() if _is_sample_of(run, value, _PLACES)}
    for name, value in plain.items():
        sources = {v.source for v in possible(value) if isinstance(v, Sampled) and is_looked_up(v)}
        if also and name in also:
            value, sources = Number(run.clock), {also[name]}
        elif not (_is_named(run, name) or name in ranks):
            if not (ranks and _is_sample_of(run, value, _SIZES)):
                continue
        is_total = names.is_shard_total(name) or _is_sample_of(run, value, _SIZES)
        options = [(cond, _mark(run, name, option)) for cond, option in run.options(value)]
        twin.cells[name] = run.either(options)
        varies = any(len(set(getattr(option, "samples", ()))) > 1 for _, option in options)
        if name in run.settings.shard_attributes:
            sources = sources or {""}
        shards.append(Shard(name, not is_total, frozenset(sources), varies))
    return Original(twin, run.context, sorted(shards, key=lambda s: not s.is_index), trace)


def _is_sample_of(run: Run, value: Value, fields: tuple[str, ...]) -> bool:
    wanted = {tuple(getattr(world, field) for world in run.worlds.each) for field in fields}
    return any(isinstance(v, Sampled) and v.samples in wanted for v in possible(value))


def _mark(run: Run, name: str, value: Value) -> Value:
    if type(value) in (Unknown, Number) or (isinstance(value, Unknown) and value.name):
        value = _sample(run, name)
    if isinstance(value, Const) and type(value.value) is int:
        return run.from_samples((value.value,) * len(run.worlds.each), _MARK + name)
    return run.from_samples(value.samples, _MARK + name) if isinstance(value, Sampled) else value


def cached_shares(run: Run, event: Pickled) -> dict[str, str]:
    """The attributes that hold a rank's rows, or what a cached property worked out from a rank."""
    found = {}
    for name, value in event.attributes.items():
        getter = run.member(event.instance.cls, name)
        is_cached = isinstance(getter, Descriptor) and getter.kind == "cached_property"
        if is_cached or (isinstance(value, Seq) and value.kind == "range"):
            ranks = (v for v in ancestry(value) if isinstance(v, Rank) and is_looked_up(v))
            if rank := next(ranks, None):
                found[name] = rank.source
    return found
