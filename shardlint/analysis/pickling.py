"""Which shard state a class's pickling hooks carry into a copy, and by which route."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import libcst as cst

from shardlint.analysis import callers, calls, classes, parameters, slices, syntax
from shardlint.analysis.refs import Call, Frame, Ref
from shardlint.analysis.values import Class, Const, Count, Function, Instance, Rank, Seq
from shardlint.project.index import UnitId
from shardlint.project.outline import MODULE, OWN

HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__")
INDEXES = [
    "rank",
    "global_rank",
    "local_rank",
    "shard_index",
    "shard_id",
    "shard_idx",
    "process_index",
    "host_id",
]
TOTALS = [
    "num_shards",
    "shard_count",
    "n_shards",
    "world_size",
    "num_replicas",
    "process_count",
    "num_hosts",
]
_REFLECTION = frozenset({"signature", "getargs", "getfullargspec", "getargspec", "co_varnames"})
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
    session = origin.session
    units = (
        u
        for name in _spellings(origin)
        for u in session.index.mentions_near(origin.path, OWN + name)
    )
    entries = [(unit.path, session.index.unit(unit)) for unit in units]
    keys = dict.fromkeys(
        UnitId(path, e.key if e.kind == "class" else e.parent) for path, e in entries
    )
    if not keys and owner.frame.scope is owner.frame.tree.top:
        return []
    near = [unit for unit in keys if unit.key != MODULE]
    holders = [Class(session.top_frame(unit)) for unit in near[:_MOST_CLASSES]]
    heirs = callers.subclasses(owner, 6) if near else []
    return list(dict.fromkeys([owner, *(c for c in holders if owner in classes.mro(c)), *heirs]))


def shard_attributes(cls: Class) -> list[str]:
    """A lone `rank` may be a matrix's, so it needs a total beside it or a launcher behind it."""
    here = cls.frame.ref(cls.frame.scope.node)
    fields = classes.fields(cls)
    found = [name for name in _spellings(here) if name in fields or classes.storing(cls, name)]
    if [name.lstrip("_") for name in found] == ["rank"] and found[
        0
    ] not in here.session.options.shard_attributes:
        return found if from_launcher(cls, found[0]) else []
    return found


def from_launcher(cls: Class, attribute: str) -> bool:
    """Whether the attribute is read from the job's environment."""
    holder = cls.frame.ref(cls.frame.scope.node).holding(Instance(cls))
    facts = holder.part("attribute", attribute).facts
    return any(isinstance(fact.value, (Rank, Count)) and not fact.loose for fact in facts)


def _round_trip(cls: Class, hook: Frame, shard: list[str]) -> RoundTrip:
    frames = classes.with_helpers(hook)
    words = {word for frame in frames for word in syntax.names_in(frame.scope.node.body)}  # type: ignore[attr-defined]
    carried = [entry for frame in frames for entry in _written(cls, frame)]
    bulk = (
        "reflection" if words & _REFLECTION else "__dict__" if words & {"__dict__", "vars"} else ""
    )
    if (
        not bulk
        and hook.scope.name == "__getstate__"
        and "__getstate__" in words
        and len(frames) == 1
    ):
        bulk = "__dict__"
    listed = set() if bulk else _looked_up(frames)
    bulk = bulk or ("list" if listed else "")
    if bulk:
        spread = any(_spreads_into_constructor(frame) for frame in frames)
        excluded = _excluded(frames) - listed
        accepted = constructor_parameters(cls)
        for attribute in shard:
            bare = attribute.lstrip("_")
            parameter = next((name for name in (attribute, bare) if name in accepted), bare)
            is_taken = (
                {attribute, bare} & listed
                if listed
                else bulk == "__dict__" or parameter in accepted
            )
            is_dropped = {attribute, bare} & excluded or ("_" in excluded and attribute != bare)
            if (
                is_taken
                and not is_dropped
                and all(entry.attribute != attribute for entry in carried)
            ):
                carried.append(Carried(attribute, parameter if spread else ""))
    mine = [entry for entry in carried if entry.attribute in shard]
    return RoundTrip(cls, frames, mine, [entry for entry in carried if entry not in mine], bulk)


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
    if frame.scope.name in HOOKS[:2]:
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
        if not any(_constructors(cls, function, packed)):
            fields = dict(zip(classes.fields(cls), _items(packed), strict=False))
            is_record = fields and any(isinstance(value, Class) for value in function.values)
            for name, given in fields.items() if is_record else ():
                yield from (Carried(r.name, name, r) for r in _own_reads(frame, given))
            states += [] if is_record else [packed]
    for whole in states:
        yield from (Carried(read.name, "", read) for read in _own_reads(frame, whole))


def _own_reads(frame: Frame, value: Ref | None) -> Iterator[Ref]:
    own = classes.self_name(frame)
    for source in slices.sources(value) if value else ():
        if isinstance(source.node, cst.Attribute) and syntax.dotted(source.node.value) == own:
            if not isinstance(source.parent.node, cst.Comparison):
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
    for function, *_ in results(frame):
        restorers = [value.frame for value in function.values if isinstance(value, Function)]
        sites = [node for restorer in restorers for node in restorer.scope.calls]
        sites += [function.node] if isinstance(function.node, cst.Call) else []  # a `partial`
        if any(arg.star == "**" for node in sites for arg in node.args):
            return True
        if not restorers and _REFLECTION & syntax.names_in(frame.scope.node):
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
