"""The installed rules, found through the entry-point group `shardlint.rules`."""

from __future__ import annotations

import inspect
import os
import sys
from abc import ABCMeta
from dataclasses import astuple, dataclass
from functools import cache
from importlib import import_module, metadata, util
from pathlib import Path
from typing import TYPE_CHECKING

from shardlint.engine.cache import Cache
from shardlint.errors import UsageError
from shardlint.findings import Severity
from shardlint.project.outline import digest

if TYPE_CHECKING:
    from shardlint.rule import Rule


@dataclass(frozen=True)
class RuleInfo:
    """What is known of a rule without importing it. `words` are what its origins mention."""

    code: str
    name: str
    severity: Severity
    default: bool
    fixable: bool
    page: str
    words: str = ""
    hops: int = 0
    beside: str = ""
    by_result: bool = False
    iterated: str = ""

    @property
    def summary(self) -> str:
        return self.page.partition("\n")[0]


UNREADABLE = RuleInfo(
    "SHL001",
    "unreadable-file",
    "error",
    default=True,
    fixable=False,
    page="""A file cannot be decoded or parsed, or is past a limit.

## What it finds
A file that was asked for and has a syntax error ("invalid syntax"), is binary, is not in the
encoding that it declares, cannot be opened, or is too large, too deeply nested or too much for the
memory allowed.

## Why it matters
Nothing in the file is checked, and no bug that runs through it is found.

## Remedy
Mend the file, or leave it out with `extend-exclude`.""",
)


@cache
def _rule_modules() -> list[str]:
    return sorted({point.module for point in metadata.entry_points(group="shardlint.rules")})


@cache
def version() -> str:
    """Changes whenever shardlint, a rule, LibCST, Python or a cap on memory does."""
    stamps = [sys.version]
    if sys.platform != "win32":
        import resource

        # A file that did not fit under one cap must be read again under another.
        stamps += [str(resource.getrlimit(k)) for k in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for name in ("libcst", "shardlint", *_rule_modules()):
        spec = util.find_spec(name)
        if spec and spec.origin:
            origin = Path(spec.origin)
            whole = spec.submodule_search_locations and name != "libcst"
            for path in sorted(origin.parent.rglob("*.py")) if whole else [origin]:
                status = os.stat(path)
                stamps.append(f"{path} {status.st_size} {status.st_mtime_ns}")
    return digest("\n".join(stamps))


@cache
def load() -> dict[str, Rule]:
    """Imports every rule, and with them LibCST. An entry point names a module or a package."""
    import pkgutil

    from shardlint.rule import Rule

    found: dict[str, Rule] = {}
    for name in _rule_modules():
        top = import_module(name)
        inner = pkgutil.walk_packages(getattr(top, "__path__", []), name + ".")
        for module in (top, *(import_module(entry.name) for entry in inner)):
            for member in vars(module).values():
                if (
                    issubclass(type(member), ABCMeta)  # `isinstance` takes `Callable[...]` for one
                    and issubclass(member, Rule)
                    and "code" in vars(member)
                ):
                    first = type(found.setdefault(member.code, member()))
                    if first is not member:
                        owners = f"{first.__module__} and {member.__module__}"
                        raise UsageError(f"{owners} both define the rule {member.code}")
    return dict(sorted(found.items()))


def rules(cache_dir: Path | None = None) -> list[RuleInfo]:
    store = Cache(cache_dir, version())
    if stored := store.load("rules"):
        return [RuleInfo(*entry) for entry in stored]
    found = [UNREADABLE, *map(_described, load().values())]
    if store:
        store.store("rules", [astuple(info) for info in found])
    return found


@cache
def _described(rule: Rule) -> RuleInfo:
    return RuleInfo(
        *(rule.code, rule.name, rule.severity, rule.default, rule.fixable),
        page=inspect.getdoc(rule) or "",
        words=" ".join(sorted(rule.words())),
        hops=rule.hops,
        beside=" ".join(sorted(rule.words_beside())),
        by_result=rule.by_result,
        iterated=" ".join(sorted(rule.words_iterated())),
    )
