"""What happens to gradients inside a mapped function, read from what each value is made of."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence

from shardlint.analysis.contexts import Context, Site
from shardlint.analysis.events import Called, Event, Iterated, Skipped
from shardlint.analysis.refs import Session
from shardlint.analysis.values import (
    Array,
    Call,
    Either,
    Function,
    Instance,
    Made,
    Map,
    Seq,
    Unknown,
    Value,
    constant,
    possible,
)
from shardlint.libraries.jax import arguments, collectives, flax, optax, replicas, trees
from shardlint.libraries.jax.transformations import SHARD_MAP, Differentiated, Transformed

from . import uses

_Update = tuple[Event, Value]  # where a gradient is applied, and what comes of it

_METHODS = ("update", "apply_gradient", "apply_gradients")  # of optimisers and of their states
_KNOWN_PACKAGES = ("jax", "numpy", "optax", "flax", "equinox", "chex", "functools")
_MOST_SOURCES = 5_000


def applied_alone(session: Session, made: Made, context: Context) -> Iterator[tuple[Site, Event]]:
    """Each gradient that reaches the parameters with no collective, and where it does."""
    calls = uses.of(session, made)
    first_at = {use.site: use for use in reversed(calls)}
    steps = [_Step(use, _inside(session, use)) for use in reversed(first_at.values())]
    steps = [step for step in steps if step.differentiations or step.is_partly_seen]
    if (calls and not steps) or (steps and _is_an_ensemble(session, steps[0])):
        return
    if made.name == SHARD_MAP:
        steps = list(filter(_leaves_the_sum_to_the_user, steps))
    elif all(step.is_partly_seen for step in steps):
        events = uses.tried(session, context, made, Call(made.call.site, outside=True)).events
        steps += [_Step(use, events) for use in events[:1] if isinstance(use, Transformed)]
    for step in steps:
        yield from step.applied_alone()


def _inside(session: Session, use: Transformed) -> Sequence[Event]:
    events = session.run.events
    start = events.index(use) + 1
    return events[start : start + use.events]


def _identity(value: Value) -> int:
    """A value with one more step in its trail is still the same."""
    return id(getattr(value, "cells", value))


def _parts(value: Value) -> Iterable[Value]:
    match value:
        case Unknown():
            return value.sources
        case Either():
            return possible(value)
        case Seq(items=items):
            return (*items.placed, *([items.rest] if items.rest else []))
        case Map() | Instance() | Made():
            return (cell for cell in value.cells.values() if isinstance(cell, Value))
    return ()


def _sources(values: Iterable[Value], stop: Callable[[Value], object] | None = None) -> list[Value]:
    """All that some values are computed from, also through the fields of objects."""
    found = list(values)
    known = set(map(_identity, found))
    for value in found:
        if len(found) < _MOST_SOURCES and not (stop and stop(value)):
            for part in _parts(value):
                if _identity(part) not in known:
                    known.add(_identity(part))
                    found.append(part)
    return found


def _among(values: Iterable[Value], others: Iterable[Value]) -> bool:
    return not set(map(_identity, values)).isdisjoint(map(_identity, others))


def _is_exchanged(value: Value) -> bool:
    return isinstance(value, Array) and value.kind == collectives.EXCHANGED


class _Step:
    """One call of a mapped function, with all that happened inside."""

    def __init__(self, use: Transformed, events: Sequence[Event]) -> None:
        self.use = use
        self.calls = [event for event in events if isinstance(event, Called)]
        self.is_partly_seen = any(isinstance(event, Skipped) for event in events)
        self.differentiations = [event for event in events if isinstance(event, Differentiated)]
        self._pairs = {
            _identity(e.value) for e in events if isinstance(e, Iterated) and e.names == 2
        }

    def applied_alone(self) -> Iterator[tuple[Site, Event]]:
        if not (self.differentiations and self.use.result):
            return
        returned = _sources([self.use.result])
        for source in self.differentiations:
            updates = list(self._updates(source, returned))
            if updates and not self._is_averaged(source, updates, returned):
                if not self._starts_afresh(updates[0][0]):
                    yield source.site, updates[0][0]

    def _updates(self, source: Differentiated, returned: list[Value]) -> Iterator[_Update]:
        """In order, the steps that apply a gradient and whose results the function returns."""
        applied = _sources(
            value for e in self.calls if e.call.name in optax.APPLY for value in e.call.values[1:]
        )
        for event in self.calls:
            if _is_update(event) or (_is_unseen(event) and self._is_a_pair_in(event, applied)):
                is_applied = _among([source.gradient], _sources(event.call.values))
            elif event.call.name == trees.MAP and len(event.call.args) > 2:
                is_applied = any(_descends(value, source) for value in _made_by(event))
            else:
                continue
            is_in_place = event.call.name.rpartition(".")[0] in flax.NNX_OPTIMISERS
            results = _sources([event.result], _is_no_container)
            if is_applied and (is_in_place or _among(results, returned)):
                yield event, event.result
        for value in _sources(returned[:1], _is_no_container):
            if _descends(value, source):
                yield source, value

    def _is_a_pair_in(self, event: Called, applied: list[Value]) -> bool:
        """`updates, state = f(...)`, with updates that are then applied, is an optimiser's step."""
        return _identity(event.result) in self._pairs and _among([event.result], applied)

    def _is_averaged(
        self, source: Differentiated, updates: list[_Update], returned: list[Value]
    ) -> bool:
        """Whether a collective has the gradient, the loss or the update, or may hide on the way."""
        results = [result for _, result in updates]
        steps = {event for event, _ in updates}
        before = _sources(results, lambda value: _among([value], [source.gradient]))
        if _are_from(filter(_is_exchanged, before), [source.gradient]):
            return True
        if _are_from(filter(_is_exchanged, _sources([source.loss])), _parameters(source)):
            return True
        after = (
            leaf
            for value in filter(_is_exchanged, returned)
            for leaf in _sources([value], _is_reduced)
        )
        if _among(after, _sources(results, _is_no_container)):
            return True
        if any(isinstance(e, Called) and e.call.arg(None, "axis_name") for e in steps):
            return True
        unseen = [e.result for e in self.calls if _is_unseen(e) and e not in steps]
        hiding = (v for v in before if _is_skipped(v) or _among([v], unseen))
        return _are_from(hiding, [source.gradient])

    def _starts_afresh(self, update: Event) -> bool:
        """Whether each device makes its own optimiser state, and so runs a whole fit of its own."""
        return isinstance(update, Called) and any(
            event.call.name.endswith(".init")
            and event.call.receiver is update.call.receiver
            and not update.when & ~event.when
            for event in self.calls
        )


def _made_by(event: Called) -> list[Value]:
    """What is computed inside a call."""
    given = set(map(_identity, _sources(event.call.values)))
    sources = _sources([event.result], lambda value: _identity(value) in given)
    return [value for value in sources if _identity(value) not in given]


def _are_from(values: Iterable[Value], others: Iterable[Value]) -> bool:
    return _among(_sources(values), others)


def _is_no_container(value: Value) -> bool:
    return isinstance(value, Unknown)


def _is_reduced(value: Value) -> bool:
    return isinstance(value, Array) and value.closed and not value.dims


def _is_update(event: Called) -> bool:
    return event.call.name in optax.APPLY or event.call.name.rpartition(".")[2] in _METHODS


def _is_unseen(event: Called) -> bool:
    """Whether a call runs code that no table knows, which may hold a collective."""
    package, _, rest = event.call.name.partition(".")
    if not package:
        return not hasattr(dict, rest) and not getattr(event.call.receiver, "library", "")
    return bool(rest) and package not in _KNOWN_PACKAGES and type(event.result) is Unknown


def _is_skipped(value: Value) -> bool:
    return isinstance(value, Unknown) and any(isinstance(s, Function) for s in value.sources[:1])


def _parameters(source: Differentiated) -> list[Value]:
    return _sources(source.parameters, _is_no_container)


def _descends(value: Value, source: Differentiated) -> bool:
    """Whether a value is the parameters less something that is made of their gradient."""
    written = value.at.node if isinstance(value, Unknown) and value.at else None
    if not isinstance(getattr(written, "op", None), ast.Sub):
        return False
    sources = _sources([value], lambda each: _among([each], [source.gradient]))
    return _among(sources, [source.gradient]) and _among(sources, _parameters(source))


def _learnt_leaves(step: _Step) -> list[trees.Leaf]:
    """Those of the arguments that the differentiated parameters come from."""
    learnt = _sources(value for each in step.differentiations for value in each.parameters)
    leaves = (leaf for argument in step.use.arguments for leaf in argument.leaves)
    return [leaf for leaf in leaves if _among([leaf.value], learnt)]


def _leaves_the_sum_to_the_user(step: _Step) -> bool:
    """Whether an unchecked `shard_map` has whole parameters, beside data that it divides."""
    is_checked = step.use.made.call.value(None, "check_vma", "check_rep")
    specs = [leaf.spec for leaf in _learnt_leaves(step)]
    every = (leaf.spec for argument in step.use.arguments for leaf in argument.leaves)
    return (
        constant(is_checked) is False
        and bool(specs)
        and all(isinstance(spec, Made) and not spec.call.args for spec in specs)
        and any(map(arguments.is_split, every))
    )


def _is_an_ensemble(session: Session, step: _Step) -> bool:
    """Whether the parameters are made separately for each device."""
    run, use = session.run, step.use
    given = [leaf.value for leaf in _learnt_leaves(step)] or use.call.values[:1]
    sources = _sources(given, _is_replicated)
    made = set(map(_identity, sources))
    if any(
        replicas.is_device_sized(run, value) and _is_drawn(value) and not _is_replicated(value)
        for value in sources
    ):
        return True
    return any(
        _makes_several(event)
        and not made.isdisjoint(map(_identity, _sources([event.result], _is_no_container)))
        for event in session.events(Called)
    )


def _is_replicated(value: Value) -> bool:
    return isinstance(value, Array) and value.kind == replicas.REPLICATED


def _is_drawn(value: Value) -> bool:
    name = value.origin.name if isinstance(value, Array) and value.origin else ""
    return name.startswith(("jax.random.", "numpy.random.", "array."))


def _makes_several(event: Called) -> bool:
    call = event.call
    if call.name in ("jax.numpy.stack", "numpy.stack", "jax.device_put_sharded"):
        listed = call.value(0, "arrays", "shards")
        if not isinstance(listed, Seq):
            return True
        is_made_anew = getattr(listed.items.rest, "born", 0) > listed.born
        return is_made_anew or len(set(map(_identity, listed.items.placed))) > 1
    return call.name == "jax.vmap.__call__" or (call.name == trees.MAP and call.more_args)
