"""The environment variables of each process: its place in the job, and where it may write."""

from __future__ import annotations

import os
import re
import sys

from shardlint.libraries.names import LOCAL_RANK_VARIABLES, RANK_VARIABLES, SIZE_VARIABLES
from shardlint.runtime.host import hardware
from shardlint.runtime.preflight.program import Program
from shardlint.runtime.records.rehearsal import HOST_VARIABLE, Rehearsal
from shardlint.runtime.rehearsing import commands, trackers

# What an allocation or a launcher around the preflight says of its own job.
_OF_A_LAUNCHER = re.compile(
    r"(SLURM|OMPI|PMI|TORCHELASTIC|MASTER)_.*|(\w+_)?(RANK|WORLD_SIZE)|JAX_(COORDINATOR|LOCAL)\w+"
)
_PROXY = re.compile(r"\w+_proxy", re.IGNORECASE)
_CACHES = ("TMPDIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR")
_LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"


def of_processes(
    rehearsal: Rehearsal, program: Program, session: dict[str, str]
) -> list[dict[str, str]]:
    given = {**os.environ, **program.variables}
    paths = (session["PYTHONPATH"], program.variables.get("PYTHONPATH"))
    common = {**session, "PYTHONPATH": os.pathsep.join(filter(None, paths)), **_guards(rehearsal)}
    folders = commands.folder(rehearsal), os.path.dirname(sys.executable)
    common["PATH"] = os.pathsep.join((*folders, given.get("PATH", os.defpath)))
    if rehearsal.style == "joined":
        return [given | common]
    base = {name: value for name, value in given.items() if not _OF_A_LAUNCHER.fullmatch(name)}
    if not rehearsal.network:
        base = {name: value for name, value in base.items() if not _PROXY.fullmatch(name)}
    base = {"OMP_NUM_THREADS": "1", **base, **common}
    base |= dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), _LOOPBACK_INTERFACE)
    count = {"ranks": rehearsal.devices, "hosts": rehearsal.hosts, "once": 1}[rehearsal.style]
    per_host = count // rehearsal.hosts
    return [
        {
            **base,
            **_devices(rehearsal, index // per_host, base),
            **_place(rehearsal, program.launcher, index, count),
        }
        for index in range(count)
    ]


def _guards(rehearsal: Rehearsal) -> dict[str, str]:
    offline = {} if rehearsal.network else {"HF_HUB_OFFLINE": "1"}
    return {
        **trackers.variables(rehearsal),
        **offline,
        **dict.fromkeys((*_CACHES, "HF_MODULES_CACHE"), rehearsal.scratch),
        "HF_HUB_DISABLE_XET": "1",  # it would write its downloads from native code
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "UV_CACHE_DIR": os.path.join(rehearsal.scratch, "uv"),
        "UV_NO_SYNC": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUNBUFFERED": "1",
    }


def _devices(rehearsal: Rehearsal, host: int, given: dict[str, str]) -> dict[str, str]:
    if rehearsal.simulated:
        # Compiling for the CPU takes minutes, and says nothing about the GPU's kernels.
        eager = {"TORCHDYNAMO_DISABLE": "1", "TORCH_COMPILE_DISABLE": "1"}
        return {
            **hardware.simulation(rehearsal.per_host, given),
            **eager,
            "JAX_NUM_CPU_DEVICES": str(rehearsal.per_host),  # it wins over the program's XLA_FLAGS
            "CUDA_VISIBLE_DEVICES": "",
        }
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else [*map(str, range(rehearsal.devices))]
    own = names[host * rehearsal.per_host :][: rehearsal.per_host]
    return {"CUDA_VISIBLE_DEVICES": ",".join(own)}


def _place(rehearsal: Rehearsal, launcher: str, rank: int, size: int) -> dict[str, str]:
    per_host = size // rehearsal.hosts
    host, local = divmod(rank, per_host)
    place: dict[str, object] = {HOST_VARIABLE: host}
    if rehearsal.style == "ranks":
        place |= {"RANK": rank, "LOCAL_RANK": local, "GROUP_RANK": host, "NODE_RANK": host}
        place |= {"WORLD_SIZE": size, "LOCAL_WORLD_SIZE": per_host, "ROLE_RANK": rank}
        place |= {"GROUP_WORLD_SIZE": rehearsal.hosts, "ROLE_WORLD_SIZE": size}
        place |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": rehearsal.port}
        place |= {"TORCHELASTIC_RUN_ID": "preflight", "TORCHELASTIC_RESTART_COUNT": 0}
    if prefix := {"srun": "SLURM", "mpirun": "OMPI", "mpiexec": "OMPI"}.get(launcher):
        kinds = (RANK_VARIABLES, rank), (LOCAL_RANK_VARIABLES, local), (SIZE_VARIABLES, size)
        place |= {name: n for names, n in kinds for name in names if name.startswith(prefix)}
    if launcher == "srun":
        place |= {"SLURM_NODEID": host, "SLURM_NNODES": rehearsal.hosts, "SLURM_NPROCS": size}
        place |= {"SLURM_NTASKS_PER_NODE": per_host, "SLURM_NODELIST": "localhost"}
    return {name: str(value) for name, value in place.items()}
