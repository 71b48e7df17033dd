"""Wrappers that see a call's outcome, and leave its result and its traceback as they were."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardlint.runtime.probes import active


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def argument(self, position: int, name: str) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name)

    def with_argument(self, position: int, name: str, value: object) -> Call:
        if position < len(self.args):
            return Call((*self.args[:position], value, *self.args[position + 1 :]), self.kwargs)
        return Call(self.args, {**self.kwargs, name: value})


@dataclass(frozen=True)
class Spy:
    """Calling it wraps a function. What `replace` returns stands in for the function's result."""

    before: Callable[[Call], object] | None = None
    after: Callable[[Call, Any], object] | None = None
    failed: Callable[[Call, BaseException], object] | None = None
    replace: Callable[[Call, Any], object] | None = None

    def __call__(self, original: Any) -> Any:
        def spied(*args: Any, **kwargs: Any) -> Any:
            if self.before:
                active.shielded(self.before, Call(args, kwargs))
            try:
                result = original(*args, **kwargs)
            except BaseException as error:
                drop_own_frame(error)
                if self.failed:
                    active.shielded(self.failed, Call(args, kwargs), error)
                raise
            if self.after:
                active.shielded(self.after, Call(args, kwargs), result)
            if self.replace:
                return active.shielded(self.replace, Call(args, kwargs), result) or result
            return result

        return in_place_of(original, spied)

    def __reduce__(self) -> tuple[type[Spy], tuple[()]]:
        """cloudpickle saves a wrapper by value, and the watchers must not go with it."""
        return Spy, ()


def rewriting(change: Callable[[Call], Call]) -> Callable[[Any], Any]:
    """Wraps a function so that it gets other arguments. What `change` raises, the program sees."""

    def wrap(original: Any) -> Any:
        def rewritten(*args: Any, **kwargs: Any) -> Any:
            try:
                call = change(Call(args, kwargs))
                return original(*call.args, **call.kwargs)
            except BaseException as error:
                drop_own_frame(error)
                raise

        return in_place_of(original, rewritten)

    return wrap


def in_place_of(original: Any, wrapper: Callable[..., Any]) -> Any:
    """The wrapper, with the original's attributes, and a method only if the original is one."""
    if isinstance(original, types.FunctionType | types.MethodDescriptorType):
        return functools.wraps(original)(wrapper)
    return _Callable(original, wrapper)


class _Callable:
    """Wraps what is not a Python function, and so must not become a method as one would."""

    def __init__(self, original: Any, spied: Callable[..., Any]) -> None:
        self.__wrapped__, self._spied = original, spied
        self.__doc__, self.__module__ = original.__doc__, getattr(original, "__module__", "")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._spied(*args, **kwargs)
        except BaseException as error:
            drop_own_frame(error)
            raise

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = instance is not None and hasattr(type(self.__wrapped__), "__get__")
        return types.MethodType(self, instance) if binds else self

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if isinstance(self.__wrapped__, types.BuiltinFunctionType):
            return self.__wrapped__.__name__  # which now leads to this wrapper
        return operator.getitem, ([self.__wrapped__], 0)


def drop_own_frame(error: BaseException) -> None:
    """Call in an `except` block: a bare `raise` then adds no line to the traceback."""
    if error.__traceback__:
        error.__traceback__ = error.__traceback__.tb_next
