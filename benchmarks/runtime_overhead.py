"""How much the runtime shim slows a training loop: one with pmap, or one with DDP on two ranks.

The models are small, so the shim's share is large. The pmap loop has a finding at its split and one
at its pmapped call, so both are probed at every step. The DDP loop has two collectives a step.

A plain process and a watched one take turns at blocks of steps, so both meet the same load.
"""

from __future__ import annotations

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PMAP = """\
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import jax_utils

BATCH_SIZE = 32
optimizer = optax.adam(1e-3)


def step(params, state, batch, scale):
    def loss(params):
        return scale * jnp.mean((jnp.tanh(batch @ params["in"]) @ params["out"]) ** 2)

    grads = jax.lax.pmean(jax.grad(loss)(params), "devices")
    updates, state = optimizer.update(grads, state)
    return optax.apply_updates(params, updates), state


p_step = jax.pmap(step, "devices")
params = {"in": jnp.ones((16, 32)), "out": jnp.ones((32, 1))}
state = jax_utils.replicate(optimizer.init(params))
params = jax_utils.replicate(params)
scale = 1.0 if "--unscaled" in sys.argv else jax_utils.replicate(1.0)
rows = np.ones((BATCH_SIZE, 16), np.float32)

for line in sys.stdin:
    began = time.perf_counter()
    for _ in range(int(line)):
        batch = rows.reshape(jax.local_device_count(), -1, 16)
        params, state = p_step(params, state, batch, scale)
        jax.block_until_ready(params)
    print((time.perf_counter() - began) / int(line), flush=True)
"""

DDP = """\
import sys
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
layers = [torch.nn.Linear(256, 256) for _ in range(4)]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-5)
rows = torch.rand(64, 256) + dist.get_rank()

while True:
    count = torch.tensor(int(sys.stdin.readline() or 0) if dist.get_rank() == 0 else 0)
    dist.broadcast(count, 0)
    if not count:
        break
    began = time.perf_counter()
    for _ in range(count):
        loss = model(rows).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        dist.all_reduce(loss.detach())
    if dist.get_rank() == 0:
        print((time.perf_counter() - began) / int(count), flush=True)
dist.destroy_process_group()
"""


def torchrun() -> list[str]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        meeting = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    return ["-m", "torch.distributed.run", "--nproc-per-node=2", *meeting]


class Loop:
    """A running copy of the program, which takes steps when asked."""

    def __init__(self, folder: str, devices: int, *launcher: str) -> None:
        flags = f"--xla_force_host_platform_device_count={devices}"
        began = time.perf_counter()
        self._process = subprocess.Popen(
            [sys.executable, *launcher, "train.py"],
            cwd=folder,
            env={**os.environ, "XLA_FLAGS": flags, "GLOO_SOCKET_IFNAME": "lo"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.steps(1)
        self.start_up = time.perf_counter() - began

    def steps(self, count: int) -> float:
        """Seconds a step."""
        assert self._process.stdin and self._process.stdout
        print(count, file=self._process.stdin, flush=True)
        return float(self._process.stdout.readline())

    def stop(self) -> None:
        self._process.communicate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loop", choices=("pmap", "ddp"), default="pmap")
    parser.add_argument("--devices", type=int, default=4, help="for pmap")
    parser.add_argument("--blocks", type=int, default=200)
    parser.add_argument("--steps", type=int, default=50, help="in each block")
    args = parser.parse_args()
    source, launcher = (PMAP, list) if args.loop == "pmap" else (DDP, torchrun)
    shim = ("-m", "shardlint.runtime", "--report", "report.json")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(source)
        Path(folder, "pyproject.toml").touch()
        plain = Loop(folder, args.devices, *launcher())
        watched = Loop(folder, args.devices, *shim, *launcher())
        pairs = [(plain.steps(args.steps), watched.steps(args.steps)) for _ in range(args.blocks)]
        plain.stop()
        watched.stop()
        findings = json.loads(Path(folder, "report.json").read_text())["findings"]
    if args.loop == "pmap" and sum(entry["verdict"] == "not-reproduced" for entry in findings) < 2:
        sys.exit("the loop was not probed at both findings, so the timing would flatter the shim")
    low, middle, high = statistics.quantiles(after / before - 1 for before, after in pairs)
    loops = {"plain": plain, "watched": watched}
    for (name, loop), times in zip(loops.items(), zip(*pairs, strict=True), strict=True):
        step = statistics.median(times) * 1e6
        print(f"{name:8}{step:5.0f} µs a step, {loop.start_up:.1f} s to the first step")
    print(
        f"overhead {middle:+.1%} (median of {args.blocks} pairs; quartiles {low:+.1%}, {high:+.1%})"
    )


if __name__ == "__main__":
    main()
