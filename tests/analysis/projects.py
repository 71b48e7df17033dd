"""Small projects held in memory, and what shardlint makes of them."""

import re
import textwrap
from pathlib import Path

from shardlint.engine import catalog, scheduling
from shardlint.settings.options import Options

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"

_USUAL_IMPORTS = {
    "argparse": "import argparse",
    "dataclass": "from dataclasses import dataclass",
    "DataLoader": "from torch.utils.data import DataLoader",
    "DDP": "from torch.nn.parallel import DistributedDataParallel as DDP",
    "dist": "import torch.distributed as dist",
    "DistributedSampler": "from torch.utils.data import DistributedSampler",
    "functools": "import functools",
    "itertools": "import itertools",
    "jax": "import jax",
    "jax_utils": "from flax import jax_utils",
    "jnp": "import jax.numpy as jnp",
    "Mesh": "from jax.sharding import Mesh",
    "NamedSharding": "from jax.sharding import NamedSharding",
    "np": "import numpy as np",
    "optax": "import optax",
    "os": "import os",
    "P": "from jax.sharding import PartitionSpec as P",
    "pickle": "import pickle",
    "SharedMemory": "from multiprocessing.shared_memory import SharedMemory",
    "torch": "import torch",
}


def project(text):
    """The files of a case: main.py, and another after each `# path.py` line.

    A file gets the usual import for `np`, `jax` and the like if it uses the name and lacks one.
    """
    parts = ["main.py", *re.split(r"(?m)^# (\S+\.py)\n", textwrap.dedent(text).strip("\n") + "\n")]
    return {path: _with_imports(body) for path, body in zip(parts[::2], parts[1::2], strict=True)}


def _with_imports(body):
    return "".join(
        [
            f"{line}\n"
            for name, line in _USUAL_IMPORTS.items()
            if re.search(rf"(?<![\w.]){name}[.(\n]", body)
            and not re.search(rf"(?m)^\s*(?:from \S+ )?import (?:.*[ ,])?{name}(?:,|$)", body)
        ]
        + [body]
    )


def read(folder):
    paths = sorted(folder.rglob("*.py"))
    return {path.relative_to(folder).as_posix(): path.read_text("utf-8") for path in paths}


def findings(sources, options=None, **how):
    """With every rule on. An internal error fails the test."""
    outcome = scheduling.search(sources, {"SHL001", *catalog.load()}, options or Options(), **how)
    assert outcome.failures == []
    return outcome.findings


def codes(sources):
    return sorted(finding.code for finding in findings(sources))
