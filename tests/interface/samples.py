"""Small programs with one real bug each."""

import json

ZERO_DIM = """\
from itertools import accumulate

import numpy as np

sizes = np.array(3)
print(list(accumulate(sizes)))
"""
ZERO_DIM_FIXED = ZERO_DIM.replace("accumulate(sizes)", "accumulate(np.atleast_1d(sizes))")
ZERO_DIM_ROW = 6

TRAIN = """\
import jax
import numpy as np

from loader import place

BATCH_SIZE = 6
print(place(np.ones((BATCH_SIZE, 4))).shape)
"""
LOADER = """\
import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def place(batch):
    mesh = Mesh(jax.devices(), ("data",))
    return jax.device_put(batch, NamedSharding(mesh, PartitionSpec("data")))
"""
PLAIN_LOADER = "def place(batch):\n    return batch\n"
BATCH = {"train.py": TRAIN, "loader.py": LOADER}
# A division does not raise, so no check before it is safe.
SHARE_LOADER = """\
import jax


def place(batch):
    return batch[: len(batch) // jax.device_count()]
"""
UNSAFE_BATCH = {"train.py": TRAIN, "loader.py": SHARE_LOADER}
LAUNCHED = {
    "fit.py": """\
import sys

import torch.distributed as dist
from torch.utils.data import DataLoader

dist.init_process_group()
size = int(sys.argv[1])
for batch in DataLoader(load(), batch_size=size // dist.get_world_size()):
    model(batch).backward()
"""
}


def with_comment(comment: str) -> str:
    return ZERO_DIM.replace("(sizes)))", f"(sizes)))  {comment}")


def code_cell(source: str) -> dict:
    return {
        "cell_type": "code",
        "execution_count": 7,
        "metadata": {"tags": ["kept"]},
        "outputs": [{"name": "stdout", "output_type": "stream", "text": ["accumulate(sizes) é\n"]}],
        "source": source.splitlines(keepends=True),
    }


def notebook(*cells: str | dict, language: str = "python", **style) -> str:
    content = {
        "cells": [code_cell(cell) if isinstance(cell, str) else cell for cell in cells],
        "metadata": {"kernelspec": {"language": language, "name": language}},
        "nbformat": 4,
        "nbformat_minor": 4,
    }
    return json.dumps(content, **(style or {"indent": 1, "ensure_ascii": False})) + "\n"
