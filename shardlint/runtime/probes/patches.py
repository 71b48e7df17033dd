"""Reversible changes to other modules, made as each is imported and never by importing it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any

from shardlint.runtime.probes import active

_ABSENT = object()


class Patches:
    """Stands first in `sys.meta_path` between `install` and `undo`."""

    def __init__(self) -> None:
        self._made: list[tuple[object, str, object, object]] = []
        self._waiting: dict[str, list[Callable[[Any], None]]] = {}
        self._finding: set[str] = set()

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def undo(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        self._waiting.clear()
        while self._made:
            owner, name, before, after = self._made.pop()
            if vars(owner).get(name) is not after:
                continue  # the program has put its own there since
            if before is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, before)

    def set(self, owner: object, name: str, value: object) -> None:
        self._made.append((owner, name, vars(owner).get(name, _ABSENT), value))
        setattr(owner, name, value)

    def wrap(self, owner: object, name: str, wrapper: Callable[[Any], object]) -> None:
        """Does nothing where this version of the library has no such name."""
        if name in dir(owner):
            wrapped = wrapper(getattr(owner, name))
            if isinstance(owner, ModuleType) and isinstance(wrapped, FunctionType):
                wrapped.__module__ = owner.__name__  # where pickle will find this very function
            self.set(owner, name, wrapped)

    def on_import(self, name: str, action: Callable[[Any], None]) -> None:
        if name in sys.modules and sys.modules[name] is not None:
            active.shielded(action, sys.modules[name])
        else:
            self._waiting.setdefault(name, []).append(action)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._waiting or name in self._finding:
            return None
        self._finding.add(name)  # another tool's finder may ask all the others in turn, too
        try:
            finders = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._finding.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Notifier(spec, self._imported)  # type: ignore[assignment]
        return spec

    def _imported(self, module: ModuleType) -> None:
        for action in self._waiting.pop(module.__name__, ()):
            active.shielded(action, module)


class _Notifier:
    """Stands in for a loader until its module starts to run."""

    def __init__(self, spec: ModuleSpec, notify: Callable[[ModuleType], None]) -> None:
        self._spec, self._notify = spec, notify
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._notify(module)
