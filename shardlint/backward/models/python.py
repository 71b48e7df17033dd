"""Builtins and the standard library."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from shardlint.backward import calls, classes, containers, operators, parameters
from shardlint.backward.models import function, method, naming, objects
from shardlint.backward.refs import Call, Fact, Ref
from shardlint.backward.values import (
    Clock,
    Const,
    Instance,
    Made,
    Map,
    Partial,
    Scalar,
    Seq,
    Super,
    Unknown,
    closed_seq,
    is_number,
    library_of,
)

_NUMERIC: dict[str, Callable[..., Any]] = {
    "int": int,
    "float": float,
    "bool": bool,
    "abs": abs,
    "round": round,
    "max": max,
    "min": min,
    "math.ceil": math.ceil,
    "math.floor": math.floor,
    "numpy.ceil": math.ceil,
    "numpy.floor": math.floor,
}
_FIRST_ARGUMENT = {
    **dict.fromkeys(("copy.copy", "copy.deepcopy", "tqdm.tqdm", "itertools.islice"), 0),
    **dict.fromkeys(("itertools.cycle", "rich.progress.track", "contextlib.closing"), 0),
    **dict.fromkeys(("flax.core.freeze", "flax.core.unfreeze", "flax.core.FrozenDict"), 0),
    **dict.fromkeys(("jax.device_get", "jax.block_until_ready", "jax.lax.stop_gradient"), 0),
    **dict.fromkeys(("tensorflow_datasets.as_numpy", "flax.jax_utils.prefetch_to_device"), 0),
    **dict.fromkeys(("types.MappingProxyType", "ml_collections.FrozenConfigDict"), 0),
    "typing.cast": 1,
}


@function(*_FIRST_ARGUMENT)
def _same_value(call: Call, name: str) -> Iterable[Fact]:
    given = call.arg(_FIRST_ARGUMENT[name], "iterable")
    return given.facts if given else [call.site.unknown]


@function(*_NUMERIC)
def _numeric(call: Call, name: str) -> Iterator[Fact]:
    site = call.site
    is_extreme = name in ("max", "min")
    if not call.args or call.keywords or call.more_args or (is_extreme and len(call.args) == 1):
        yield site.unknown
        return
    for fact, values in operators.combinations(call.args):
        if outcome := operators.computed(_NUMERIC[name], values, site):
            yield fact.of(outcome)
        elif Clock() in values:
            yield fact.of(Clock())
        elif name in ("int", "float", "bool", "math.ceil", "math.floor") or all(
            map(is_number, values)
        ):
            yield fact.of(Scalar())
            if name == "int":  # so that its name may still say what it is
                yield fact.of(Unknown(site))
        else:
            yield fact.of(Unknown(site))


@function(*(f"math.{name}" for name in ("cos", "exp", "log", "log2", "pow", "prod", "sin", "sqrt")))
def _real_number(call: Call, name: str) -> Iterable[Fact]:
    return [Fact(Scalar())]


@function("len")
def _length(call: Call, name: str) -> Iterable[Fact]:
    return call.args[0].part("length").facts if call.args else []


@function("list", "tuple", "set", "sorted", "iter", "reversed", "filter")
def _collected(call: Call, name: str) -> Iterable[Fact]:
    kind: Any = {"sorted": "list"}.get(
        name, name if name in ("list", "tuple", "set") else "iterator"
    )
    if not call.args:
        return [Fact(Seq(kind, (), closed=not call.more_args))]
    source = call.args[-1] if name == "filter" else call.args[0]
    if name in ("list", "tuple"):
        same = [
            f for f in source.facts if getattr(f.value, "kind", "") in ("list", "tuple", "devices")
        ]
        if same and len(same) == len(source.facts):
            return [
                f.of(replace(f.value, kind=kind)) if isinstance(f.value, Seq) else f for f in same
            ]
    length = source.part("length") if name not in ("filter", "set") else None
    return [Fact(Seq(kind, (source.part("element"),), length=length))]


@function("next")
def _next(call: Call, name: str) -> Iterable[Fact]:
    return call.args[0].part("element").facts if call.args else []


@function("range", "tqdm.trange")
def _range(call: Call, name: str) -> Iterable[Fact]:
    index = call.site.holding(Scalar(cause="a loop index"))
    return [Fact(Seq("range", (index,), length=call.args[0] if len(call.args) == 1 else None))]


@function("enumerate", "zip", "itertools.product")
def _paired(call: Call, name: str) -> Iterable[Fact]:
    site = call.site
    parts = tuple(arg.part("element") for arg in call.args)
    if name == "enumerate":
        parts = (site.holding(Scalar(cause="a loop index")), *parts[:1])
    pair = Seq("tuple", parts, len(parts), closed=not (call.more_args or call.arg(None, "repeat")))
    return [Fact(Seq("iterator", (site.holding(pair),)))]


@function("map")
def _map(call: Call, name: str) -> Iterable[Fact]:
    site = call.site
    inner = [calls.frame_for(target) for target in calls.targets(site) if not target.direct]
    values = [fact.value for frame in inner if frame for fact in calls.returned(frame)]
    return [Fact(Seq("iterator", tuple(map(site.holding, values))))]


@function("itertools.accumulate", "itertools.chain")
def _iterator(call: Call, name: str) -> Iterable[Fact]:
    chained = call.args if name == "itertools.chain" and not call.more_args else ()
    return [Fact(Seq("iterator", tuple(arg.part("element") for arg in chained)))]


@function("dict", "collections.OrderedDict")
def _dictionary(call: Call, name: str) -> Iterable[Fact]:
    start = containers.as_map(call.args[0]) if call.args else Map(())
    return [Fact(containers.merged(start, Map(call.keywords, closed=not call.is_open)))]


@function("functools.partial")
def _partial(call: Call, name: str) -> Iterable[Fact]:
    return [Fact(Partial(call.args[0], calls.without_first(call)))] if call.args else []


@function("super")
def _super(call: Call, name: str) -> Iterator[Fact]:
    frame = call.site.frame
    cls, own = classes.owner(frame), classes.self_name(frame)
    for fact in parameters.value(frame, own) if own else [call.site.unknown]:
        if cls and isinstance(fact.value, Instance):
            yield Fact(Super(fact.value, cls))
        else:
            yield call.site.unknown


@function("type")
def _type(call: Call, name: str) -> Iterator[Fact]:
    for fact in call.args[0].facts if len(call.args) == 1 else [call.site.unknown]:
        yield fact.of(fact.value.cls if isinstance(fact.value, Instance) else Unknown(call.site))


@function("getattr")
def _getattr(call: Call, name: str) -> Iterable[Fact]:
    key = containers.key_of(call.arg(1))
    if not isinstance(key, str):
        return [call.site.unknown]
    found, default = call.args[0].part("attribute", key).facts, call.arg(2)
    is_certain = found and all(type(fact.value) is not Unknown for fact in found)
    # An object that has the attribute is not what `getattr(x, "module", x)` falls back on.
    fallback = [
        fact
        for fact in (default.facts if default and not is_certain else ())
        if not (isinstance(fact.value, Made) and fact.value in call.args[0].values)
    ]
    return [*found, *fallback] or [call.site.unknown]


@function("os.getenv", "os.environ.get")
def _environment(call: Call, name: str) -> Iterator[Fact]:
    yield (found := objects.environment(containers.key_of(call.arg(0, "key")), call.site))
    if isinstance(found.value, Unknown) and (default := call.arg(1, "default")):
        yield from default.facts


@function(*(f"time.{clock}" for clock in ("time", "monotonic", "perf_counter", "time_ns")))
@function("datetime.datetime.now", "datetime.datetime.utcnow", "timeit.default_timer")
def _clock(call: Call, name: str) -> Iterable[Fact]:
    return [Fact(Clock()).noting(call.site, "each rank reads its own clock")]


@method("total_seconds")
def _duration(receiver: Fact, call: Call, name: str) -> Iterable[Fact] | None:
    return [receiver] if receiver.value == Clock() else None


@method("parse_args", "parse_known_args")
def _parse(receiver: Fact, call: Call, name: str) -> Iterable[Fact]:
    site = call.site
    parsed = Made("argparse.Namespace", call)
    if name == "parse_args":
        return [Fact(parsed)]
    return [Fact(closed_seq("tuple", (site.holding(parsed), site.part("opaque"))))]


@method("operator.itemgetter()")
def _get_items(receiver: Fact, call: Call, name: str) -> Iterator[Fact]:
    assert isinstance(receiver.value, Made)
    made = receiver.value.call
    if made.more_args and not made.args:
        alone = Scalar(cause="what `itemgetter` gives for a single index", certain=False)
        yield Fact(alone, guards=call.site.guards).noting(call.site, "one index gives a bare item")
    if len(made.args) > 1:
        yield Fact(Seq("tuple", (call.site.part("opaque"),)))
    else:
        yield call.site.unknown


@method("keys", "values", "items")
def _view(receiver: Fact, call: Call, name: str) -> Iterable[Fact] | None:
    site, value = call.site, receiver.value
    if call.everything or not isinstance(value, (Map, Unknown)) or library_of(value):
        return None
    whole = site.holding(value)
    key, item = whole.part("element"), whole.part("item", ...)
    part: Ref = {"keys": key, "values": item}.get(name) or site.holding(
        closed_seq("tuple", (key, item))
    )
    return [receiver.of(Seq("view", (part,)))]


@method("get", "pop")
def _get(receiver: Fact, call: Call, name: str) -> Iterator[Fact]:
    site, value = call.site, receiver.value
    key, default = containers.key_of(call.arg(0)), call.arg(1)
    if isinstance(value, Seq):
        yield from containers.element(receiver, site)
        return
    if default and (isinstance(key, bool) or default.name == "timeout"):
        default = None  # of a queue
    is_absent = isinstance(value, Map) and value.closed and key is not ...
    is_absent = is_absent and all(k not in (key, ...) for k, _ in getattr(value, "entries", ()))
    if not is_absent:
        is_keyed = isinstance(key, str) or isinstance(value, Map)
        yield from containers.item(receiver, site, key) if is_keyed else [site.unknown]
    if default and (is_absent or not isinstance(value, Map)):
        yield from receiver.then(default.facts)
    elif is_absent and name == "get":
        yield receiver.of(Const(None, (site,))).noting(site, f"there is no key {key!r}")


@method("copy")
def _copy(receiver: Fact, call: Call, name: str) -> Iterable[Fact] | None:
    return None if call.everything or isinstance(receiver.value, Unknown) else [receiver]


@method(*(f"{name}()" for name in naming.COMPILERS))
def _compiled(receiver: Fact, call: Call, name: str) -> Iterable[Fact] | None:
    """The function inside gives the result, unless this is a decorator that was given options."""
    made = receiver.value
    assert isinstance(made, Made)
    if made.call.arg(0, "fun", "f", "model"):
        return []
    return [Fact(Made(made.name, replace(call, keywords=made.call.keywords)))]
