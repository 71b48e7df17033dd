"""What a run really ran on."""

from __future__ import annotations

import platform
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from typing import Any

from shardlint.runtime.probes import backends
from shardlint.runtime.probes.backends import Backend
from shardlint.runtime.records import jobs
from shardlint.runtime.records.journal import Record
from shardlint.runtime.records.plan import Plan
from shardlint.runtime.records.wording import counted

_PACKAGES = ("shardlint", "jax", "jaxlib", "torch", "numpy")


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def describe(plan: Plan, records: Sequence[Record]) -> dict[str, Any]:
    """Devices that were started count; those that were only asked for do when none was."""
    started = {Backend(**record.data) for record in records if record.kind == backends.KIND}
    count = plan.simulated_devices or 1
    used = started or {Backend("", "cpu", "cpu", count, count)}
    on_cpu = [backend for backend in used if backend.platform == "cpu"]
    several = any(backend.local_device_count > 1 for backend in on_cpu)
    sizes = (record.data["size"] for record in records if record.kind == jobs.KIND)
    return {
        "platform": "+".join(sorted({backend.platform for backend in used})),
        "device_kind": "+".join(sorted({backend.device_kind for backend in used})),
        "device_count": max(backend.device_count for backend in used),
        "simulated": several or bool(on_cpu and plan.simulated_devices),
        "started_by": sorted({backend.library for backend in started}),
        "ranks": max(sizes, default=1),
        "hosts": len({record.stamp.host for record in records}) or 1,
        "versions": plan.versions,
    }


def sentence(environment: dict[str, Any]) -> str:
    platform_name, kind = environment["platform"].upper(), environment["device_kind"]
    how = "simulated" if environment["simulated"] else "real"
    devices = counted(environment["device_count"], f"{how} {platform_name} device")
    notes = [] if kind == environment["platform"] else [kind]
    if environment["simulated"] and not environment["started_by"]:
        notes.append("JAX was never started")
    parts = [f"{devices} ({', '.join(notes)})" if notes else devices]
    parts += [counted(n, noun) for noun in ("rank", "host") if (n := environment[f"{noun}s"]) > 1]
    libraries = ", ".join(f"{name} {number}" for name, number in environment["versions"].items())
    return f"{', '.join(parts)}; {libraries}"
