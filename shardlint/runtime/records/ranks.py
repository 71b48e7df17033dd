"""This process's place in its job, found without importing or starting any library."""

from __future__ import annotations

import os
import sys
from typing import Any

from shardlint.libraries.names import LOCAL_RANK_VARIABLES, RANK_VARIABLES, SIZE_VARIABLES


def rank() -> int | None:
    if group := _torch_group():
        return int(group.get_rank())
    if state := jax_job():
        return int(state.process_id)
    return _variable(*RANK_VARIABLES, *LOCAL_RANK_VARIABLES)


def local_rank() -> int | None:
    found = _variable(*LOCAL_RANK_VARIABLES)
    return rank() if found is None else found


def world_size() -> int | None:
    if group := _torch_group():
        return int(group.get_world_size())
    if state := jax_job():
        return int(state.num_processes)
    return _variable(*SIZE_VARIABLES)


def in_group() -> bool:
    return bool(_torch_group() or jax_job())


def jax_job() -> Any:
    """The state that `jax.distributed.initialize` left, or None."""
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    return state if getattr(state, "client", None) is not None else None


def _torch_group() -> Any:
    module = sys.modules.get("torch.distributed")
    ready = getattr(module, "is_initialized", None)
    return module if ready and ready() else None


def _variable(*names: str) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)
