"""The settings that change what the analysis finds."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """`src` holds extra import roots, as POSIX paths relative to the project."""

    device_counts: tuple[int, ...] = ()
    shard_attributes: tuple[str, ...] = ()
    src: tuple[str, ...] = ()
    hosts: tuple[int, ...] = ()
