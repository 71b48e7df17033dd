"""SHL301: the leaves that pmap and shard_map are asked to split."""

from __future__ import annotations

import ast
import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from shardlint.runtime.probes import failures
from shardlint.runtime.probes.failures import Failure
from shardlint.runtime.probes.sites import Site
from shardlint.runtime.probes.spying import Call, Spy
from shardlint.runtime.probes.syntax import Syntax, value_of
from shardlint.runtime.probes.values import Described, describe, type_name
from shardlint.runtime.watchers.base import Watcher

_LEAVES_NAMED = 3
Axes = Callable[[Call], Iterator[tuple[int | str, object]]]
"""The `in_axes` or `in_specs` entry of each argument, by position or keyword."""


@dataclass(frozen=True)
class _Offence:
    argument: int
    """Its `id`, which ties it to the operand that a probe saw."""
    message: str
    details: dict[str, object]


class MappedArguments(Watcher):
    codes = ("SHL301",)

    def install(self) -> None:
        self.watch.patches.on_import("jax", self._join)
        self.watch.patches.on_import("jax.experimental.shard_map", self._join_experimental)

    def _join(self, jax: Any) -> None:
        self.watch.patches.wrap(jax, "pmap", Spy(replace=self._pmapped))
        self.watch.patches.wrap(jax, "shard_map", Spy(replace=self._shard_mapped))

    def _join_experimental(self, module: Any) -> None:
        spy = Spy(replace=self._shard_mapped)

        def served(call: Call, value: Any) -> Any:
            return spy(value) if call.args[0] == "shard_map" else None

        if "shard_map" in vars(module):
            self.watch.patches.wrap(module, "shard_map", spy)
        else:  # newer versions serve the name through a __getattr__ that warns
            self.watch.patches.wrap(module, "__getattr__", Spy(replace=served))

    def _pmapped(self, made: Call, mapped: Any) -> Any:
        static = made.kwargs.get("static_broadcasted_argnums", ())
        positions = tuple(static) if hasattr(static, "__iter__") else (static,)
        axes = partial(_axes, made.kwargs.get("in_axes", 0), positions)
        return Spy(failed=partial(self._failed, "pmap", made.argument(0, "fun"), axes))(mapped)

    def _shard_mapped(self, made: Call, mapped: Any) -> Any:
        if (function := made.argument(0, "f")) is None:  # the decorator form

            def decorated(call: Call, result: Any) -> Any:
                return self._shard_mapped(Call(call.args, made.kwargs), result)

            return Spy(replace=decorated)(mapped)
        axes = partial(_axes, made.argument(2, "in_specs"), ())
        return Spy(failed=partial(self._failed, "shard_map", function, axes))(mapped)

    def sites(self, syntax: Syntax) -> Iterator[Site]:
        for target in self.targets:
            node = syntax.at(target.last)
            call = syntax.enclosing(node and value_of(node), ast.Call)
            primary = syntax.at(target.primary)
            if primary is node and node is not None and _is_argument(node, syntax):
                call = syntax.enclosing(syntax.parent(node), ast.Call)
            if call is not None:
                arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
                flagged = [
                    argument
                    for argument in arguments
                    if not isinstance(argument, ast.Starred)
                    and any(inner is primary for inner in ast.walk(argument))
                ]
                yield Site.of(target, "call", syntax, call, call, flagged)

    def read(self, site: Site, value: object) -> tuple[int, Described | None]:
        # A failure is diagnosed from the call itself, so one description is enough.
        return id(value), None if self.watch.has_told(site) else describe(value)

    def finished(self, site: Site, readings: list[Any], result: object) -> None:
        if self.watch.is_new(site):
            value = readings[0][1] if readings else None
            details = value.details() if value else {}
            passed = f"with {value} there" if value else "with these arguments"
            self.tell(site, "held", f"the mapped call ran {passed}", **details)

    def _failed(
        self, api: str, function: Any, axes: Axes, call: Call, error: BaseException
    ) -> None:
        if not isinstance(error, Exception):
            return
        places = list(failures.stack(self.watch.plan))
        here = [site for site in self.watch.sites_of(self) if any(map(site.holds, places))]
        passed = {id(value) for value in (*call.args, *call.kwargs.values())}
        # A wrapper between the probe and pmap may have passed on something else.
        flagged = {site: {i for i, _ in self.watch.readings(site)} & passed for site in here}
        for offence in _offences(api, function, axes, call):
            sites = [site for site in here if offence.argument in flagged[site]]
            sites = sites or [site for site in here if not flagged[site] and site.holds(places[0])]
            for site in sites:
                self.tell(site, "violated", offence.message, **offence.details)
            if not sites:
                self.tell_unlisted(next(iter(places), None), offence.message, **offence.details)

    def raised(self, site: Site, readings: list[Any], failure: Failure) -> bool:
        self.tell(site, "undecided", f"the call raised {failure.headline}")
        return False


def _is_argument(node: ast.AST, syntax: Syntax) -> bool:
    """Only asked when a finding has no trail; a call's own span never ends one there."""
    return not isinstance(node, ast.Call) and isinstance(
        syntax.parent(node), ast.Call | ast.keyword
    )


def _axes(
    entries: object, static: tuple[int, ...], call: Call
) -> Iterator[tuple[int | str, object]]:
    for position in range(len(call.args)):
        if position in static:
            continue
        if not isinstance(entries, tuple | list) or _is_spec(entries):
            yield position, entries
        elif position < len(entries):
            yield position, entries[position]
    yield from ((name, 0) for name in call.kwargs)


def _offences(api: str, function: Any, axes: Axes, call: Call) -> Iterator[_Offence]:
    """One for each argument that has a leaf with no axis to split."""
    for slot, entry in axes(call):
        value = call.args[slot] if isinstance(slot, int) else call.kwargs[slot]
        name = _parameter(function, slot)
        leaves = [(name + path, leaf) for path, leaf in _unsplittable(entry, value)]
        if not leaves:
            continue
        path, leaf = leaves[0]
        how = f"argument {slot}" if isinstance(slot, int) else "a keyword, so always mapped"
        shown = ", ".join(f"`{path}` is {_held(leaf)}" for path, leaf in leaves[:_LEAVES_NAMED])
        more = len(leaves) - _LEAVES_NAMED
        message = (
            f"{api} cannot split parameter `{name}` ({how}) of {_title(function)}: {shown}"
            + (f", and {more} more" if more > 0 else "")
        )
        details = {"parameter": name, "path": path, **describe(leaf).details()}
        yield _Offence(id(value), message, details)


def _unsplittable(entry: object, value: object) -> Iterator[tuple[str, object]]:
    trees: Any = sys.modules["jax"].tree_util
    axes, prefix = trees.tree_flatten_with_path(entry, is_leaf=lambda x: x is None or _is_spec(x))
    try:
        subtrees = prefix.flatten_up_to(value)
    except (TypeError, ValueError):
        return  # the axes do not fit the call, which is another bug
    for (above, axis), subtree in zip(axes, subtrees, strict=True):
        if not _splits(axis):
            continue
        for below, leaf in trees.tree_flatten_with_path(subtree)[0]:
            if not getattr(leaf, "shape", None):
                yield trees.keystr((*above, *below)), leaf


def _is_spec(entry: object) -> bool:
    return isinstance(entry, sys.modules["jax"].sharding.PartitionSpec)


def _splits(axis: Any) -> bool:
    return any(name is not None for name in axis) if _is_spec(axis) else isinstance(axis, int)


def _held(leaf: object) -> str:
    value = describe(leaf)
    if value.shape is not None:
        return str(value)
    # A class of the program's own says little; the library class that it extends says more.
    root = type(leaf).__mro__[-2:][0]
    base = "" if root in (type(leaf), object) else f" (a {_public_name(root)})"
    return f"{value}{base}, not an array"


def _public_name(kind: type) -> str:
    """The shortest dotted name that leads to a class, such as torch.nn.Module."""
    parts = kind.__module__.split(".")
    for package in (".".join(parts[:length]) for length in range(1, len(parts))):
        if getattr(sys.modules.get(package), "__dict__", {}).get(kind.__name__) is kind:
            return f"{package}.{kind.__name__}"
    return type_name(kind)


def _parameter(function: Any, slot: int | str) -> str:
    if isinstance(slot, str):
        return slot
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    for position, parameter in enumerate(parameters[: slot + 1]):
        if parameter.kind is parameter.VAR_POSITIONAL:
            return f"{parameter.name}[{slot - position}]"
        if position == slot:
            return parameter.name
    return f"args[{slot}]"


def _title(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    return f"{getattr(function, '__name__', type(function).__name__)}()"
