"""Where a codemod may ask JAX for its devices, and how."""

from __future__ import annotations

import libcst as cst

from shardlint.analysis import calls
from shardlint.analysis.contexts import Way
from shardlint.analysis.events import Called
from shardlint.analysis.refs import Ref
from shardlint.fixes.imports import Namer
from shardlint.libraries.jax import devices
from shardlint.project.index import Index, UnitId

NAMES = ("n_devices", "num_devices", "devices_here")

# Each takes effect only until the first device query starts the backend.
_SETTINGS = (
    "CUDA_VISIBLE_DEVICES",
    "JAX_PLATFORMS",
    "XLA_FLAGS",
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
    "XLA_PYTHON_CLIENT_PREALLOCATE",
    "config_with_absl",
    "jax_num_cpu_devices",
    "jax_platform_name",
    "jax_platforms",
    "parse_flags_with_absl",
    "set_host_device_count",
    "set_n_cpu_devices",
    "set_platform",
)


def query(per_host: bool, name: Namer) -> cst.BaseExpression:
    return cst.Call(name.node("jax.local_device_count" if per_host else "jax.device_count"))


def may_query(at: Ref) -> bool:
    """Whether asking for the devices here cannot come before the backend is configured."""
    index = at.session.index
    if asking := _asking_callee(at):
        # This very call asks for them, so only the callee could configure it first.
        return {*_SETTINGS, "initialize"}.isdisjoint(index.unit(asking).names.split())
    starting = [u for u in index.mentions_near(at.path, "initialize") if _may_connect(index, u)]
    setting = [(word, unit) for word in _SETTINGS for unit in index.mentions_near(at.path, word)]
    return all(
        _has_run(word, unit, at)
        for word, unit in setting + [("initialize", u) for u in starting]
        if word in index.unit(unit).names.split()
    )


def _asking_callee(argument: Ref) -> UnitId | None:
    """The function that an argument is passed to, if that itself asks for the devices."""
    site = calls.passed_to(argument)
    for event in argument.session.events(Called) if site else ():
        if event.call.name in (*devices.COUNTERS, *devices.DEVICE_LISTS):
            link = next(event.context.links(Way.CALL), None)
            if link and site and link.site == site.site:
                return argument.session.of(event).frame.tree.id
    return None


def _may_connect(index: Index, unit: UnitId) -> bool:
    """Whether a unit's `initialize` may be that of `jax.distributed`, under any alias."""
    is_named = "distributed" in index.unit(unit).names.split()
    return is_named or index.imports_package(unit.path, "jax.distributed")


def _has_run(word: str, unit: UnitId, at: Ref) -> bool:
    """Whether a unit's mentions of a word are above `at`, or ran when its module was imported."""
    tree, scope = at.frame.tree, at.frame.scope
    if unit == tree.id:
        nodes = (
            node for form in (word, "." + word, "'" + word) for node in tree.words.get(form, ())
        )
        return all(
            tree.scope(node) is scope and tree.order(node) < tree.order(at.node) for node in nodes
        )
    is_on_import = unit.path == at.path and at.session.index.unit(unit).kind == "module"
    return is_on_import and scope.kind == "function" and word != "initialize"
