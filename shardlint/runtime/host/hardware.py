"""Chooses between the machine's accelerators and simulated CPU devices."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from functools import cache
from importlib import metadata, util

from shardlint.runtime.records.plan import VARIABLE

_CPU_FLAG = "--xla_force_host_platform_device_count"
_COUNT = "import jax; print(sum(device.platform != 'cpu' for device in jax.local_devices()))"
_COUNT_GPUS = "import torch; print(torch.cuda.device_count())"
_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
_PATIENCE = 120  # seconds; one host of a TPU pod waits for the others


def accelerators() -> int:
    """How many GPUs or TPUs JAX would use. Asks in another process, to start no backend here."""
    if os.environ.get("JAX_PLATFORMS", "").partition(",")[0] == "cpu" or not _has_plugin():
        return 0
    return _asked(_COUNT)


@cache
def gpus() -> int:
    """How many GPUs torch would use. Asks only on a machine with a driver, since that is slow."""
    has_driver = any(map(os.path.exists, _DRIVERS)) or shutil.which("nvidia-smi")
    return _asked(_COUNT_GPUS) if has_driver and util.find_spec("torch") else 0


def _asked(program: str) -> int:
    environment = {name: value for name, value in os.environ.items() if name != VARIABLE}
    try:
        done = subprocess.run(
            [sys.executable, "-c", program],
            env={**environment, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_PATIENCE,
        )
        return int(done.stdout.split()[-1])
    except (subprocess.TimeoutExpired, ValueError, IndexError):
        return 0


def simulation(devices: int, given: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The environment variables that give JAX this many CPU devices and nothing else."""
    flags = re.sub(rf"{_CPU_FLAG}=\S*", "", given.get("XLA_FLAGS", "")).split()
    settings = {"XLA_FLAGS": " ".join([*flags, f"{_CPU_FLAG}={devices}"]), "JAX_PLATFORMS": "cpu"}
    if "JAX_NUM_CPU_DEVICES" in given:  # it wins over the flag
        settings["JAX_NUM_CPU_DEVICES"] = str(devices)
    return settings


def _has_plugin() -> bool:
    """JAX reaches an accelerator only through one of these."""
    packaged = any(map(util.find_spec, ("jax_plugins", "libtpu")))
    named = {"PJRT_NAMES_AND_LIBRARY_PATHS", "TPU_LIBRARY_PATH"} & os.environ.keys()
    return bool(packaged or named or metadata.entry_points(group="jax_plugins"))
