"""The device counts that a program's own settings leave open."""

from __future__ import annotations

import re
from collections.abc import Iterator

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import devices
from shardlint.backward.refs import Ref, remembered
from shardlint.backward.values import Const

_FORCES_DEVICES = (
    "xla_force_host_platform_device_count",
    "jax_num_cpu_devices",
    "set_n_cpu_devices",
)
_FIXED_DEVICES = re.compile(
    r"""device_count=(\d+)|(?:num_cpu_devices["'],|cpu_devices\(|host_device_count\()\s*(\d+)"""
)
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_FIXED_PROCESSES = re.compile(
    r"(?:spawn\(.*nprocs|init_process_group\(.*world_size) *= *(\d+) *[,)]"
)


def allows(count: int, site: Ref) -> bool:
    if count > 1 and devices.trains_on_one(site):
        return False
    fixed = _fixed_counts(site)
    return (not fixed or count in fixed) and _is_forced_to(count, site) and not _skips(site)


@remembered(frozenset())
def _fixed_counts(site: Ref) -> frozenset[int]:
    """The numbers of processes or of visible GPUs that the file writes out."""
    index = site.session.index
    starters = (u for w in ("spawn", "init_process_group") for u in index.mentions(site.path, w))
    counts = [int(n) for unit in starters for n in _FIXED_PROCESSES.findall(index.code(unit))]
    return frozenset((*counts, *_visible_counts(site)))


def _visible_counts(site: Ref) -> Iterator[int]:
    """An option that shows one GPU by default says nothing of the runs on several."""
    session = site.session
    for unit in session.index.mentions(site.path, _VISIBLE):
        for key in session.mentions(unit, "'" + _VISIBLE):
            store = next(
                (n for n in key.frame.tree.ancestors(key.node) if type(n) is cst.Assign), None
            )
            if store and key.frame.tree.within(key.node, store.targets[0]):
                for value in key.at(store.value).values:
                    if isinstance(value, Const) and isinstance(value.value, str):
                        if "," in value.value or syntax.string(store.value):
                            yield len(re.findall(r"\d+", value.value))


def _is_forced_to(count: int, site: Ref) -> bool:
    """True too where nothing forces a number of CPU devices."""
    index = site.session.index
    for word in _FORCES_DEVICES:
        for unit in index.mentions_near(site.path, word):
            is_helper = index.has_word(site.path, index.unit(unit).name or "?")
            if unit.path == site.path or is_helper:
                fixed = _FIXED_DEVICES.search(index.code(unit))
                if not fixed or int(fixed[1] or fixed[2]) != count:
                    return False
    return True


def _skips(site: Ref) -> bool:
    """Whether a test is marked to run on one device count only."""
    marks = map(syntax.spelling, getattr(site.frame.tree.top.node, "decorators", ()))
    return any(re.search(r"skip.*device.*[!=]=\d", mark) for mark in marks)
