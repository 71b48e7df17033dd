"""SHL501: a segment's size against the size of the array that views it."""

from __future__ import annotations

import ast
import math
import mmap
import numbers
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from shardlint.runtime.probes.failures import Failure
from shardlint.runtime.probes.sites import Site
from shardlint.runtime.probes.spying import Call, Spy
from shardlint.runtime.probes.syntax import Syntax, called_name, value_of
from shardlint.runtime.watchers.base import Watcher

if TYPE_CHECKING:
    from shardlint.runtime.watch import Watch

_TOO_SMALL = re.compile(
    r"buffer is too small for requested array|buffer is smaller than requested size"
    r"|must not be greater than actual buffer length"
)
_WRONG_SIZE = re.compile(
    r"cannot reshape array of size|buffer size must be a multiple|is invalid for input of size"
    r"|offset must be non-negative and (smaller|no greater)|memoryview(:| assignment)"
)
_POSITIONAL = {
    "ndarray": ("shape", "dtype", "buffer", "offset"),
    "frombuffer": ("buffer", "dtype", "count", "offset"),
}


class _Bytes(int):
    """The size of a buffer, told apart from the other numbers among the operands."""


class Views(Watcher):
    codes = ("SHL501",)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._attached: tuple[str, int] | None = None

    def install(self) -> None:
        def join(module: Any) -> None:
            self.watch.patches.wrap(module.SharedMemory, "__init__", Spy(after=self._opened))

        self.watch.patches.on_import("multiprocessing.shared_memory", join)

    def _opened(self, call: Call, _: object) -> None:
        if not call.argument(2, "create"):
            self._attached = call.args[0].name, call.args[0].size

    def sites(self, syntax: Syntax) -> Iterator[Site]:
        for target in self.targets:
            node = syntax.at(target.last)
            if call := syntax.enclosing(node and value_of(node), ast.Call):
                # In `frombuffer(...).reshape(...)` the shape that may not fit comes last.
                method = syntax.parent(call)
                outer = syntax.parent(method) if isinstance(method, ast.Attribute) else None
                if isinstance(outer, ast.Call) and called_name(outer) in ("reshape", "view"):
                    call = outer
                operands = [operand for _, operand in _named_operands(call)]
                yield Site.of(target, "view", syntax, call, call, operands)

    def read(self, site: Site, value: Any) -> object:
        if isinstance(value, memoryview):
            return _Bytes(value.nbytes)
        if isinstance(value, mmap.mmap):
            return _Bytes(len(value))
        plain = isinstance(value, numbers.Integral | str | type | tuple | list)
        return value if plain or "dtype" in type(value).__name__.lower() else None

    def finished(self, site: Site, readings: list[Any], result: Any) -> None:
        size, needed = _segment_bytes(readings), getattr(result, "nbytes", None)
        if self.watch.is_new(site, size, needed):
            message = f"a view of {_bytes(needed)} fitted a segment of {_bytes(size)}"
            self.tell(site, "held", message, segment_bytes=size, view_bytes=needed)

    def raised(self, site: Site, readings: list[Any], failure: Failure) -> bool:
        if not (_TOO_SMALL.search(failure.text) or _WRONG_SIZE.search(failure.text)):
            return False
        size, needed = _segment_bytes(readings), _view_bytes(site, readings)
        message = f"the view needs {_bytes(needed)} and the segment has {_bytes(size)}"
        details = {"segment_bytes": size, "view_bytes": needed}
        self.tell(site, "violated", f"{message}: {failure.headline}", **details)
        return True

    def crashed(self, failure: Failure) -> None:
        if self._attached and _TOO_SMALL.search(failure.text):
            name, size = self._attached
            message = f"a view did not fit; the segment last attached, {name}, has {_bytes(size)}"
            details = {"segment": name, "segment_bytes": size}
            self.tell_unlisted(failure.place, f"{message}: {failure.headline}", **details)


def _named_operands(call: ast.Call) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(call.func, ast.Attribute) and isinstance(call.func.value, ast.Call):
        yield from _named_operands(call.func.value)
    names = _POSITIONAL.get(called_name(call), ())
    for position, argument in enumerate(call.args):
        name = names[position] if position < len(names) else called_name(call)
        yield name, argument.value if isinstance(argument, ast.Starred) else argument
    yield from ((keyword.arg or "", keyword.value) for keyword in call.keywords)


def _segment_bytes(readings: list[Any]) -> int | None:
    return next((int(value) for value in readings if isinstance(value, _Bytes)), None)


def _view_bytes(site: Site, readings: list[Any]) -> int | None:
    assert isinstance(site.result, ast.Call)
    pairs = list(zip((name for name, _ in _named_operands(site.result)), readings, strict=False))
    given = dict(pairs)
    with suppress(TypeError, ValueError, KeyError):
        extents = [value for name, value in pairs if name in ("shape", "reshape", "view")]
        sizes = [
            int(size)
            for extent in extents or [given["count"]]
            for size in (extent if isinstance(extent, tuple | list) else [extent])
        ]
        item = getattr(given.get("dtype"), "itemsize", None)
        if not isinstance(item, int):
            item = sys.modules["numpy"].dtype(given.get("dtype")).itemsize
        if min(sizes, default=0) >= 0:
            return int(math.prod(sizes) * item + given.get("offset", 0))
    return None


def _bytes(count: int | None) -> str:
    return "an unknown size" if count is None else f"{count} bytes"
