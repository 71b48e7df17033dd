"""Turns experiment trackers off, also where the program itself asks for a server or a mode."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from shardlint.runtime.probes.spying import Call, rewriting
from shardlint.runtime.records.rehearsal import Rehearsal

if TYPE_CHECKING:
    from shardlint.runtime.watch import Watch

_BY_KEYWORD = 1000  # a position that no call reaches
_MLFLOW_SETTINGS = "mlflow.tracking._tracking_service.utils"
_MODES = [
    ("wandb", "init", "disabled"),
    ("swanlab", "init", "disabled"),
    ("neptune", "init_run", "debug"),
]


def variables(rehearsal: Rehearsal) -> dict[str, str]:
    return {
        "WANDB_MODE": "disabled",
        "SWANLAB_MODE": "disabled",
        "NEPTUNE_MODE": "debug",
        "CLEARML_OFFLINE_MODE": "1",
        "COMET_START_ONLINE": "0",
        "COMET_OFFLINE_DIRECTORY": os.path.join(rehearsal.scratch, "comet"),
        "MLFLOW_TRACKING_URI": _mlflow_store(rehearsal),
        "MLFLOW_ALLOW_FILE_STORE": "true",
    }


def install(watch: Watch, rehearsal: Rehearsal) -> None:
    def force(module: str, name: str, position: int, keyword: str, value: str) -> None:
        def forced(call: Call) -> Call:
            return call.with_argument(position, keyword, value)

        def join(imported: Any) -> None:
            *path, last = name.split(".")
            owner = getattr(imported, path[0]) if path else imported
            watch.patches.wrap(owner, last, rewriting(forced))

        watch.patches.on_import(module, join)

    def pinned(call: Call) -> Call:
        environment, name, value = call.args
        return Call((environment, name, settings.get(name, value)), {})

    settings = variables(rehearsal)
    watch.patches.wrap(type(os.environ), "__setitem__", rewriting(pinned))
    for module, name, mode in _MODES:
        force(module, name, _BY_KEYWORD, "mode", mode)
    force(_MLFLOW_SETTINGS, "set_tracking_uri", 0, "uri", _mlflow_store(rehearsal))
    force(
        "mlflow.tracking.client",
        "MlflowClient.__init__",
        1,
        "tracking_uri",
        _mlflow_store(rehearsal),
    )
    # It would ask for a key, and check that with the server.
    watch.patches.on_import("wandb", lambda m: watch.patches.set(m, "login", lambda *_, **__: True))


def _mlflow_store(rehearsal: Rehearsal) -> str:
    return f"file://{rehearsal.scratch}/mlruns"
