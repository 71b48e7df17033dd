"""Where a codemod may ask JAX for its devices, and how."""

from __future__ import annotations

import libcst as cst

from shardlint.backward import calls
from shardlint.backward.fixes.imports import Namer
from shardlint.backward.refs import Ref
from shardlint.backward.values import Count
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


def is_of_hosts(count: Count) -> bool:
    return "jax.process_count" in calls.library_calls(count.source)


def is_jax(count: Count) -> bool:
    """Whether a count is of JAX's devices, and not of torch's or of a job's processes."""
    source = count.source
    called = set(calls.library_calls(source)) - {"jax.process_count"}
    return any(name.startswith(("jax.", "flax.")) for name in called)


def may_query(count: Count, at: Ref) -> bool:
    """Whether asking for the devices here cannot come before the backend is configured."""
    index, asking = at.session.index, count.source.frame
    site = calls.passed_to(at)
    if site and any(callee.scope is asking.scope for callee in calls.entered(site)):
        # This very call asks for them, so only the callee could configure it first.
        return not any(word in index.code(asking.tree.id) for word in (*_SETTINGS, "initialize"))
    starting = [u for u in index.mentions_near(at.path, "initialize") if _may_connect(index, u)]
    setting = [(word, unit) for word in _SETTINGS for unit in index.mentions_near(at.path, word)]
    return all(
        _has_run(word, unit, at) for word, unit in setting + [("initialize", u) for u in starting]
    )


def _may_connect(index: Index, unit: UnitId) -> bool:
    """Whether a unit's `initialize` may be that of `jax.distributed`, under any alias."""
    is_named = " distributed " in index.unit(unit).words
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
