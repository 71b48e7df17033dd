"""Which shard state a class's pickling hooks carry into a copy, and by which route."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import callers, calls, classes, parameters, slices
from shardlint.backward.refs import Call, Frame, Ref
from shardlint.backward.values import Class, Const, Count, Function, Instance, Rank, Seq
from shardlint.project.index import UnitId
from shardlint.project.outline import MODULE, OWN

REDUCERS = ("__reduce_ex__", "__reduce__")
HOOKS = (*REDUCERS, "__getstate__")
INDEXES = [
    "rank",
    "global_rank",
    "local_rank",
    "shard_index",
    "shard_id",
    "shard_idx",
    "process_index",
    "host_id",
    "dp_rank",
    "data_parallel_rank",
]
TOTALS = [
    "num_shards",
    "shard_count",
    "n_shards",
    "world_size",
    "num_replicas",
    "process_count",
    "num_hosts",
    "dp_size",
    "dp_world_size",
    "data_parallel_size",
]
_REFLECTION = frozenset({"signature", "getargs", "getfullargspec", "getargspec", "co_varnames"})
_FIELD_READERS = frozenset({"asdict", "astuple", "fields"})
_RANK_SOURCES = ("get_rank", "process_index", "RANK", "LOCAL_RANK", "SLURM_PROCID")
_SEEDED_BY_RANK = re.compile(r"seed\w* \+ [\w.* ]*rank\b|rank \+ [\w.]*seed")
_MOST_CLASSES = 24


class Carried(NamedTuple):
    """A pickled attribute. With a `parameter` it goes to the constructor, else to the state.

    `written` is the expression in the hook that names it; a `__dict__` or reflection names none.
    """

    attribute: str
    parameter: str = ""
    written: Ref | None = None

    @property
    def spellings(self) -> set[str]:
        return {self.attribute, self.attribute.lstrip("_"), self.parameter} - {""}

    @property
    def is_index(self) -> bool:
        return self.attribute.lstrip("_") not in TOTALS


class RoundTrip(NamedTuple):
    """`frames` holds the hook and its helpers. `bulk` says how unnamed attributes are gathered."""

    cls: Class
    frames: list[Frame]
    shard: list[Carried]
    others: list[Carried]
    bulk: str = ""

    @property
    def hook(self) -> Ref:
        return self.frames[0].definition


class Harm(NamedTuple):
    """`at` is where it happens. `certain` says that every round trip fails."""

    kind: Literal["rejected", "unexpected", "resliced", "moved"]
    entry: Carried
    at: Ref
    certain: bool = False


def round_trips(origin: Ref) -> Iterator[RoundTrip]:
    """For the hook's class and each heir that uses it, if shard state is carried."""
    function = origin.values[0]
    if not isinstance(function, Function) or not (owner := classes.owner(function.frame)):
        return
    for cls in _users(origin, owner):
        instance = Instance(cls)
        hook = next(filter(None, (classes.method(instance, name) for name in HOOKS)), None)
        if hook and hook.scope is function.frame.scope and (shard := shard_attributes(cls)):
            trip = _round_trip(cls, hook, shard)
            if trip.shard:
                yield trip


def _spellings(ref: Ref) -> list[str]:
    usual = [prefix + name for name in (*INDEXES, *TOTALS) for prefix in ("_", "")]
    return [*usual, *ref.session.options.shard_attributes]


def _users(origin: Ref, owner: Class) -> list[Class]:
    """The class, and those of its heirs that may hold shard state."""
    session, index = origin.session, origin.session.index
    units = (u for name in _spellings(origin) for u in index.mentions_near(origin.path, OWN + name))
    entries = [(unit.path, index.unit(unit)) for unit in units]
    bodies = [UnitId(path, e.key if e.kind == "class" else e.parent) for path, e in entries]
    near = [unit for unit in dict.fromkeys(bodies) if unit.key != MODULE][:_MOST_CLASSES]
    if not near:
        is_local = owner.frame.scope is not owner.frame.tree.top
        return [owner] if is_local or any(_ranks_read(owner)) else []
    holders = (Class(session.top_frame(unit)) for unit in near)
    heirs = [cls for cls in holders if owner in classes.mro(cls)]
    return list(dict.fromkeys([owner, *heirs, *callers.subclasses(owner, 6)]))


def shard_attributes(cls: Class) -> list[str]:
    """A lone `rank` may be a matrix's, so it needs a total, a launcher or a seed with it."""
    fields, spellings = classes.fields(cls), _spellings(cls.frame.definition)
    found = [name for name in spellings if name in fields or classes.storing(cls, name)]
    found += [name for name in dict.fromkeys(_ranks_read(cls)) if name not in found]
    is_lone = (
        found in (["rank"], ["_rank"]) and found[0] not in cls.session.options.shard_attributes
    )
    return [] if is_lone and not (_seeds(cls) or from_launcher(cls, found[0])) else found


def _seeds(cls: Class) -> bool:
    codes = (cls.session.index.code(method.tree.id) for method in classes.methods(cls, "rank"))
    return any(map(_SEEDED_BY_RANK.search, codes))


def _ranks_read(cls: Class) -> Iterator[str]:
    """The attributes, whatever they are called, in which an object keeps its process's rank."""
    for frame in (method for word in _RANK_SOURCES for method in classes.methods(cls, word)):
        own = classes.self_name(frame) + "."
        kept = [
            (key.removeprefix(own), frame.ref(binding.source, binding.via))
            for key, bindings in frame.scope.bindings.items()
            for binding in bindings
            if key.startswith(own) and binding.kind == "assign"
            if any(word in syntax.code(binding.source) for word in _RANK_SOURCES)
        ]
        found = [(name, value) for name, source in kept for value in source.values]
        if "cached_property" in frame.scope.decorators:
            found += [(frame.scope.name, fact.value) for fact in calls.returned(frame)]
        for name, value in found:
            is_rank = isinstance(value, Rank) and value.samples in ((0, 1, 2, 3), (0, 1, 0, 1))
            if is_rank and name.isidentifier():
                yield name


def from_launcher(cls: Class, attribute: str) -> bool:
    """Whether the attribute is read from the job's environment."""
    holder = cls.frame.definition.holding(Instance(cls))
    with cls.session.aside():
        facts = holder.part("attribute", attribute).facts
    return any(isinstance(fact.value, (Rank, Count)) and not fact.loose for fact in facts)


def _round_trip(cls: Class, hook: Frame, shard: list[str]) -> RoundTrip:
    frames = classes.with_helpers(hook)
    carried = [entry for frame in frames for entry in _written(cls, frame)]
    unnamed = [name for name in shard if all(entry.attribute != name for entry in carried)]
    if bulk := _bulk(frames):
        data = sorted(constructor_parameters(cls) - {*shard, *(e.attribute for e in carried)})
        carried += _in_bulk(cls, frames, bulk, [*unnamed, *data * (bulk == "reflection")])
    mine = [entry for entry in carried if entry.attribute in shard]
    return RoundTrip(cls, frames, mine, [entry for entry in carried if entry not in mine], bulk)


def _bulk(frames: list[Frame]) -> str:
    words = {word for frame in frames for word in syntax.names_in(frame.scope.node)}
    if any(map(_reflects, frames)):
        return "reflection"
    is_inherited = "__getstate__" in words and len(frames) == 1  # from a library's class
    if is_inherited or words & {"__dict__", "vars"}:
        return "__dict__"
    return "list" if _looked_up(frames) else ""


def _reflects(frame: Frame) -> bool:
    """Whether a method asks for its constructor's parameters or its dataclass fields."""
    readers = (site for site in frame.calls if site.name in _FIELD_READERS)
    of_dataclass = any(f"dataclasses.{site.name}" in calls.library_calls(site) for site in readers)
    return of_dataclass or bool(_REFLECTION & syntax.names_in(frame.scope.node))


def _in_bulk(
    cls: Class, frames: list[Frame], bulk: str, attributes: list[str]
) -> Iterator[Carried]:
    listed = _looked_up(frames) if bulk == "list" else set()
    excluded, accepted = _excluded(frames) - listed, constructor_parameters(cls)
    is_spread = any(map(_spreads_into_constructor, frames))
    for attribute in attributes:
        bare = attribute.lstrip("_")
        spellings = {attribute, bare}
        taken = {"__dict__": spellings, "reflection": accepted, "list": listed}[bulk]
        is_dropped = spellings & excluded or ("_" in excluded and attribute != bare)
        if spellings & taken and not is_dropped:
            parameter = attribute if attribute in accepted else bare
            yield Carried(attribute, parameter if is_spread else "")


def _looked_up(frames: list[Frame]) -> set[str]:
    """The names in `getattr(self, name) for name in NAMES`."""
    sites = (site for frame in frames for site in frame.calls if site.name == "getattr")
    keys = (
        key
        for site in sites
        for key in calls.arguments(site).args[1:2]
        for key in slices.sources(key)
    )
    values = (value for key in keys if isinstance(key.node, cst.Name) for value in key.values)
    return {value.value for value in values if isinstance(value, Const)}


def constructor_parameters(cls: Class) -> set[str]:
    initialisers = (m for m in classes.methods(cls, "__init__") if m.scope.name == "__init__")
    return {*classes.fields(cls), *(name for m in initialisers for name in m.scope.parameters)}


def results(frame: Frame) -> Iterator[tuple[Ref, ...]]:
    """Each tuple that a `__reduce__` returns: the callable, its arguments, the state."""
    if frame.scope.name in REDUCERS:
        for fact in calls.returned(frame):
            if isinstance(fact.value, Seq) and fact.value.placed > 1:
                yield fact.value.items[: fact.value.placed]


def _written(cls: Class, frame: Frame) -> Iterator[Carried]:
    states = [
        frame.ref(n.value) for n in frame.scope.exits if isinstance(n, cst.Return) and n.value
    ]
    states = states if frame.scope.name == "__getstate__" else []
    for function, packed, *state in results(frame):
        states += state[:1]
        for constructor in _constructors(cls, function, packed):
            passed = {n: parameters.argument(constructor, n) for n in constructor.scope.parameters}
            passed |= dict(constructor.call.keywords if constructor.call else ())
            for name, given in passed.items():
                yield from (Carried(r.name, name, r) for r in _own_reads(frame, given))
            for given in _surplus(cls, constructor):
                yield from (Carried(r.name, r.name, r) for r in _own_reads(frame, given))
        if not any(_constructors(cls, function, packed)):
            fields = dict(zip(classes.fields(cls), _items(packed), strict=False))
            is_record = fields and any(isinstance(value, Class) for value in function.values)
            for name, given in fields.items() if is_record else ():
                yield from (Carried(r.name, name, r) for r in _own_reads(frame, given))
            states += [] if is_record else [packed]
    for whole in states:
        yield from (Carried(read.name, "", read) for read in _own_reads(frame, whole))


def _surplus(cls: Class, constructor: Frame) -> tuple[Ref, ...]:
    """The positional arguments that the class's constructor has no room for."""
    is_its_own = getattr(constructor.receiver, "cls", None) == cls
    has_room = any(p.star == "*" for p in constructor.scope.parameters.values())
    if not constructor.call or has_room or not is_its_own:
        return ()
    return constructor.call.args[len(parameters.positional(constructor)) :]


def _own_reads(frame: Frame, value: Ref | None) -> Iterator[Ref]:
    own = classes.self_name(frame)
    for source in slices.sources(value) if value else ():
        if isinstance(source.node, cst.Attribute) and syntax.dotted(source.node.value) == own:
            holder = source.parent.node
            is_undone = isinstance(getattr(holder, "operator", None), cst.Subtract)
            if not (is_undone or isinstance(holder, cst.Comparison)):
                yield source


def _items(packed: Ref) -> tuple[Ref, ...]:
    return next((v.items[: v.placed] for v in packed.values if isinstance(v, Seq)), ())


def _constructors(cls: Class, function: Ref, packed: Ref) -> Iterator[Frame]:
    """The `__init__` that unpickling runs, bound to what the hook returned."""
    for target in calls.resolve(function, Call(function, _items(packed))):
        frame = calls.frame_for(target)
        if isinstance(target.callee.value, Class):
            yield from filter(None, [frame])
        elif frame:
            inner = (callee for site in frame.calls for callee in calls.entered(site))
            yield from (callee for callee in inner if callee.scope.name == "__init__")


def _spreads_into_constructor(frame: Frame) -> bool:
    for function, packed, *_ in results(frame):
        restorers = [value.frame for value in function.values if isinstance(value, Function)]
        sites = [node for restorer in restorers for node in restorer.scope.calls]
        sites += [function.node] if isinstance(function.node, cst.Call) else []  # a `partial`
        if any(arg.star == "**" for node in sites for arg in node.args):
            return True
        inputs = {source.name for source in slices.sources(packed, into_calls=True)}
        if not restorers and _reflects(frame) and inputs & (_REFLECTION | _FIELD_READERS):
            return True
    return False


def _excluded(frames: list[Frame]) -> set[str]:
    """The names that the hooks spell out, or look up in a constant: to drop or reset them."""
    found = set()
    for frame in frames:
        for node in syntax.walk(frame.scope.node):
            parent = frame.tree.parent(node)
            if (text := syntax.string(node)) is not None:
                is_prefix = (
                    text == "_" and syntax.last_name(frame.tree.parent(parent)) != "startswith"
                )
                found |= set() if is_prefix else {text}
            elif isinstance(parent, (cst.ComparisonTarget, cst.For, cst.CompFor)) and syntax.dotted(
                node
            ):
                if id(node) not in frame.tree.targets:
                    members = frame.anywhere(node).part("element").values
                    found |= {member.value for member in members if isinstance(member, Const)}
    return found


def assignments(frames: Sequence[Frame], attribute: str) -> Iterator[tuple[Frame, Ref, Ref]]:
    """Each `self.<attribute> = value` in some methods: the frame, the target and the value."""
    for frame in frames:
        for binding in frame.scope.bindings.get(f"{classes.self_name(frame)}.{attribute}", ()):
            if binding.kind == "assign":
                yield frame, frame.ref(binding.target), frame.ref(binding.source, binding.via)


def restoring(cls: Class) -> list[Frame]:
    """`__setstate__` and its helpers."""
    start = classes.method(Instance(cls), "__setstate__")
    return classes.with_helpers(start) if start else []
