"""How the formats name a place."""

from __future__ import annotations

import os
from collections.abc import Callable

from shardlint.findings import Finding, Related
from shardlint.project.roots import Roots, relative


def place(spot: Finding | Related) -> str:
    cell = f"cell {spot.cell}:" if spot.cell else ""
    return f"{spot.filename}:{cell}{spot.location.row}:{spot.location.column}"


def from_repository() -> Callable[[str], str]:
    """Code hosts look a file up from the top of the repository, wherever the job ran."""
    top = Roots().repository(os.getcwd()) or os.getcwd()
    return lambda filename: relative(os.path.abspath(filename), top)
