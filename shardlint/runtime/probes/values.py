"""Describes a value by its type and shape, without reading, copying or keeping it."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

_LIBRARIES = {"jax": "jax.Array", "jaxlib": "jax.Array", "torch": "torch.Tensor"}
_WHOLE = frozenset({int})
_WIDTH, _DEPTH = 8, 3


class Described(NamedTuple):
    """`shape` is None for what is neither an array nor a number."""

    type: str
    shape: tuple[int, ...] | None

    def __str__(self) -> str:
        return self.type if self.shape is None else f"{self.type} of shape {self.shape}"

    def details(self) -> dict[str, object]:
        return {"type": self.type, "shape": self.shape}


def describe(value: object) -> Described:
    kind, shape = type(value), shape_of(value)
    if shape is not None and (name := _LIBRARIES.get(_library(kind))):
        return Described(name, shape)
    return Described(type_name(kind), () if isinstance(value, numbers.Number) else shape)


def type_name(kind: type) -> str:
    module = "__main__" if kind.__module__ == "__mp_main__" else kind.__module__
    return kind.__qualname__ if module == "builtins" else f"{module}.{kind.__qualname__}"


def shape_of(value: object) -> tuple[int, ...] | None:
    """Asks only the array libraries' own types, since a `shape` of the program's may do work."""
    if not _is_array_type(type(value)):  # type: ignore[arg-type]
        return None
    try:
        shape = value.shape  # type: ignore[attr-defined]
    except (AttributeError, RuntimeError):  # a nested tensor has none
        return None
    # A symbolic size is no number, and comparing it would add a guard to the trace.
    return (
        tuple(shape) if isinstance(shape, tuple) and _WHOLE.issuperset(map(type, shape)) else None
    )


def first_leaves(value: object, depth: int = _DEPTH) -> Iterator[object]:
    """A bounded sample of what nested lists, tuples and dicts hold."""
    if not isinstance(value, dict | list | tuple):
        yield value
    elif depth:
        for item in islice(value.values() if isinstance(value, Mapping) else value, _WIDTH):
            yield from first_leaves(item, depth - 1)


@lru_cache(maxsize=256)
def _is_array_type(kind: type) -> bool:
    known = any(_library(base) in ("numpy", *_LIBRARIES) for base in kind.__mro__)
    return known and hasattr(kind, "dtype") and hasattr(kind, "ndim")


def _library(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]
