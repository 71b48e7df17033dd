"""The Python front end."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable

from shardlint.engine import pipeline
from shardlint.engine.baseline import Baseline
from shardlint.engine.request import Request
from shardlint.findings import Finding
from shardlint.settings.file import config_of


def check(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = ".",
    *,
    select: Iterable[str] | None = None,
    extend_select: Iterable[str] | None = None,
    ignore: Iterable[str] | None = None,
    exclude: Iterable[str] | None = None,
    device_counts: Iterable[int] | None = None,
    hosts: int | Iterable[int] | None = None,
    launch: str | Iterable[str] = (),
    config: str | os.PathLike[str] | None = None,
    isolated: bool = False,
    baseline: str | os.PathLike[str] | None = None,
    cache: bool = True,
    jobs: int = 1,
    latent: bool = False,
) -> list[Finding]:
    """What `shardlint PATHS` reports. Bad input is a ValueError, an internal one a RuntimeError."""
    given = {
        "select": select,
        "extend-select": extend_select,
        "ignore": ignore,
        "exclude": exclude,
        "device-counts": device_counts,
        "hosts": hosts,
    }
    table = {key: _listed(value) for key, value in given.items() if value is not None}
    several = [paths] if isinstance(paths, str | os.PathLike) else paths
    report = pipeline.run(
        Request(
            paths=tuple(os.fspath(path) for path in several),
            overrides=(config_of(table, os.getcwd()),),
            config_file=None if config is None else os.fspath(config),
            isolated=isolated,
            baseline=None if baseline is None else Baseline.read(os.fspath(baseline)),
            cache=cache,
            jobs=jobs,
            latent=latent,
            launches=(launch,) if isinstance(launch, str) else tuple(launch),
        )
    )
    if report.failures:
        raise RuntimeError("; ".join(f"{name}: {why}" for name, why in report.failures))
    for warning in report.warnings:
        warnings.warn(warning, stacklevel=2)
    for start in report.exhausted:
        warnings.warn(f"{start.filename}:{start.location.row}: {start.message}", stacklevel=2)
    return report.listed


def _listed(value: object) -> list[object]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
