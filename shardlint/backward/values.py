"""The abstract values that an expression can have."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from shardlint.backward.refs import Call, Frame, Ref, Session


@dataclass(frozen=True, slots=True)
class Value:
    pass


@dataclass(frozen=True, slots=True)
class Unknown(Value):
    """`at` is where knowledge ends; `library` is the array library that it came from, if any."""

    at: Ref | None = None
    library: str = ""


@dataclass(frozen=True, slots=True)
class Const(Value):
    """`sites` are the literals that it was computed from."""

    value: Any
    sites: tuple[Ref, ...] = ()


@dataclass(frozen=True, slots=True)
class Count(Value):
    """Depends on the number of devices or ranks: one sample for each of `Session.counts`."""

    samples: tuple[Any, ...]
    source: Ref
    per_host: bool = False


@dataclass(frozen=True, slots=True)
class Rank(Value):
    """Differs between ranks: one sample for each of four ranks on two hosts, None if unknown."""

    samples: tuple[Any, ...]
    kind: Literal["global", "local", "spawn", "named", "clock"]


@dataclass(frozen=True, slots=True)
class Clock(Value):
    """A time, or a number computed from one."""


@dataclass(frozen=True, slots=True)
class Scalar(Value):
    """Has rank 0, or may have unless `certain`. `origin` is the array operation that made it."""

    library: str = "python"
    cause: str = "a number"
    origin: Ref | None = None
    certain: bool = True
    content: Literal["number", "key", "none", "iterable"] = "number"


@dataclass(frozen=True, slots=True)
class Array(Value):
    """`dims` are its leading sizes, and all of them if `closed`. A `tree` holds such arrays."""

    library: str
    dims: tuple[Ref, ...]
    closed: bool = False
    tree: bool = False
    kind: Literal["", "batch", "ragged", "replicated", "mapped", "devices", "keys"] = ""
    origin: Ref | None = None


@dataclass(frozen=True, slots=True)
class Seq(Value):
    """The first `placed` items are at their own positions; if `closed`, there are no others."""

    kind: Literal["list", "tuple", "set", "iterator", "view", "range"]
    items: tuple[Ref, ...]
    placed: int = 0
    closed: bool = False
    length: Ref | None = None
    fields: tuple[str, ...] = ()  # of a named tuple


@dataclass(frozen=True, slots=True)
class Map(Value):
    """A key that is not a constant is `...`."""

    entries: tuple[tuple[Any, Ref], ...]
    closed: bool = True


@dataclass(frozen=True, slots=True)
class Lib(Value):
    """Something outside the project, by its canonical name."""

    name: str


@dataclass(frozen=True, slots=True)
class Made(Value):
    """A library object, with the call that made it."""

    name: str
    call: Call


@dataclass(frozen=True, slots=True)
class Member(Value):
    """An attribute of a library object."""

    owner: Made
    name: str


@dataclass(frozen=True, slots=True)
class Module(Value):
    stem: str


@dataclass(frozen=True, slots=True)
class Function(Value):
    """`frame` runs it for any caller."""

    frame: Frame
    receiver: Value | None = None


@dataclass(frozen=True, slots=True)
class Class(Value):
    frame: Frame

    @property
    def session(self) -> Session:
        return self.frame.session


@dataclass(frozen=True, slots=True)
class Instance(Value):
    """Without a `call`, any instance of the class."""

    cls: Class
    call: Call | None = None


@dataclass(frozen=True, slots=True)
class Super(Value):
    instance: Instance
    after: Class


@dataclass(frozen=True, slots=True)
class Partial(Value):
    function: Ref
    call: Call


def closed_seq(kind: Literal["list", "tuple"], items: tuple[Ref, ...]) -> Seq:
    return Seq(kind, items, len(items), closed=True)


def is_number(value: Value) -> bool:
    if isinstance(value, Const):
        return isinstance(value.value, (int, float))
    return isinstance(value, (Count, Rank, Clock, Scalar))


def is_none(value: Value) -> bool:
    return isinstance(value, Const) and value.value is None


def library_of(value: Value) -> str:
    """numpy, jax or torch, if the value is known to come from one."""
    library = value.library if isinstance(value, (Unknown, Scalar, Array)) else ""
    return "" if library == "python" else library
