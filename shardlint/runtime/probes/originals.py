"""Keeps the probes out of pickles: cloudpickle and dill save code by value, and get the original.

Otherwise a checkpoint that was written under the shim would need shardlint to load.
"""

from __future__ import annotations

import functools
import sys
import warnings
from collections import ChainMap
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from shardlint.runtime.probes import active, calls
from shardlint.runtime.probes.instrument import PROBES
from shardlint.runtime.probes.patches import Patches
from shardlint.runtime.probes.spying import Spy, drop_own_frame

_CLOUDPICKLES = (
    "cloudpickle",
    "joblib.externals.cloudpickle",
    "pyspark.cloudpickle",
    "ray.cloudpickle",
    "srsly.cloudpickle",
)


class Originals:
    """Pairs each probed code object with its original, which is compiled when first needed."""

    def __init__(self, patches: Patches) -> None:
        self._patches = patches
        self._waiting: dict[str, list[tuple[CodeType, Callable[[], CodeType]]]] = {}
        # Code objects compare equal across files.
        self._originals: dict[tuple[str, CodeType], CodeType] = {}
        self._probed: dict[CodeType, CodeType] = {}  # by code alone: a pickle may drop the path

    def install(self) -> None:
        for name in _CLOUDPICKLES:
            self._patches.on_import(name, self._join_cloudpickle)
        self._patches.on_import("dill", self._join_dill)

    def add(self, probed: CodeType, original: Callable[[], CodeType]) -> None:
        self._waiting.setdefault(probed.co_filename, []).append((probed, original))

    def _original(self, code: CodeType) -> CodeType | None:
        path = code.co_filename
        for module, compiled in self._waiting.get(path, ()):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._pair(module, compiled())
        self._waiting.pop(path, None)
        return self._originals.get((path, code))

    def _pair(self, probed: CodeType, original: CodeType) -> CodeType:
        unpaired = [code for code in probed.co_consts if isinstance(code, CodeType)]

        def paired(code: CodeType) -> CodeType:
            for index, twin in enumerate(unpaired):
                if (twin.co_name, twin.co_firstlineno) == (code.co_name, code.co_firstlineno):
                    return self._pair(unpaired.pop(index), code)
            return code

        constants = (paired(c) if isinstance(c, CodeType) else c for c in original.co_consts)
        original = original.replace(co_consts=tuple(constants))
        if sys.version_info >= (3, 11):
            # A function shares this string with its code, and a pickle's memo shows that.
            original = original.replace(co_qualname=probed.co_qualname)
        self._originals[probed.co_filename, probed] = original
        self._probed[original] = probed
        return original

    def _shell(self, code: CodeType) -> CodeType | None:
        """The original around probed inner code, which the pickler's memo knows by its identity."""
        if not (original := self._original(code)):
            return None
        inner = (self._probed.get(c, c) if type(c) is CodeType else c for c in original.co_consts)
        return original.replace(co_consts=tuple(inner))

    def _given_originals(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            swapped = [
                (type(arg) is CodeType and active.shielded(self._original, arg)) or arg
                for arg in args
            ]
            try:
                return function(*swapped, **kwargs)
            except BaseException as error:
                drop_own_frame(error)
                raise

        return wrapper

    def _join_cloudpickle(self, package: Any) -> None:
        pickler, inner = package.CloudPickler, sys.modules[f"{package.__name__}.cloudpickle"]
        reduce_code = pickler.dispatch_table[CodeType]
        reducer = {CodeType: lambda code: reduce_code(active.shielded(self._shell, code) or code)}
        self._patches.set(pickler, "dispatch_table", ChainMap(reducer, pickler.dispatch_table))
        # Before version 3, the pickler's module is another, with its own names for these.
        outer = sys.modules[pickler.__module__]
        for name, wrapper in (
            ("_extract_code_globals", self._given_originals),
            ("_make_function", Spy(after=self._probe_again)),
        ):
            self._patches.wrap(inner, name, wrapper)
            if outer is not inner and name in vars(outer):
                self._patches.set(outer, name, getattr(inner, name))

    def _join_dill(self, dill: Any) -> None:
        self._patches.wrap(dill.Pickler, "save", self._given_originals)
        self._patches.wrap(dill.detect, "nestedglobals", self._given_originals)

    def _probe_again(self, _: object, function: FunctionType) -> None:
        """Loading a class where it was saved replaces its methods, which must stay watched."""
        if probed := self._probed.get(function.__code__):
            function.__code__ = probed
            function.__globals__[PROBES] = calls
