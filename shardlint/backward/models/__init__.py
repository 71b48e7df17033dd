"""What numpy, jax, flax, optax, torch and the standard library do, as tables."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, TypeVar

from shardlint.backward.models import naming
from shardlint.backward.values import Lib, Made, Member, Unknown, Value, is_none, library_of

if TYPE_CHECKING:
    from shardlint.backward.refs import Call, Fact

    FunctionModel = Callable[[Call, str], Iterable[Fact]]
    MethodModel = Callable[[Fact, Call, str], "Iterable[Fact] | None"]

_Model = TypeVar("_Model", bound=Callable[..., object])

_FUNCTIONS: dict[str, FunctionModel] = {}
_METHODS: dict[str, list[MethodModel]] = {}


def function(*names: str) -> Callable[[_Model], _Model]:
    """Registers what functions return. A model is given the call and the function's name."""

    def register(model: _Model) -> _Model:
        _FUNCTIONS.update(dict.fromkeys(names, model))  # type: ignore[arg-type]
        return model

    return register


def method(*names: str) -> Callable[[_Model], _Model]:
    """The same for methods, and `name()` for calls of an object. A model declines with None."""

    def register(model: _Model) -> _Model:
        for name in names:
            _METHODS.setdefault(name, []).append(model)  # type: ignore[arg-type]
        return model

    return register


@cache
def _load() -> None:
    for name in ("python", "records", "arrays", "jax", "torch"):
        import_module(f"{__name__}.{name}")


def has_method(name: str) -> bool:
    _load()
    return name in _METHODS


def passes_on(callee: Value) -> bool:
    """Whether what a library call returns can hold what it is given."""
    _load()
    if isinstance(callee, Lib):
        return callee.name in _FUNCTIONS or naming.is_object(callee.name)
    return isinstance(callee, Made) and callee.name in (*naming.WRAPPERS, naming.NAMED_TUPLE)


def result(callee: Lib | Made | Member, call: Call) -> Iterable[Fact]:
    _load()
    start = call.site.unknown
    if isinstance(callee, Made):
        return method_result(start.of(callee), callee.name + "()", call)
    if isinstance(callee, Member):
        return method_result(start.of(callee.owner), callee.name, call)
    if callee.name in _FUNCTIONS:
        return _FUNCTIONS[callee.name](call, callee.name)
    if naming.is_object(callee.name):
        return [start.of(Made(callee.name, call))]
    return [start.of(Unknown(call.site, naming.array_library(callee.name)))]


def method_result(receiver: Fact, name: str, call: Call) -> Iterable[Fact]:
    _load()
    if is_none(receiver.value):
        return []
    for model in _METHODS.get(name, ()):
        if (found := model(receiver, call, name)) is not None:
            return found
    return [receiver.of(Unknown(call.site, library_of(receiver.value)))]
