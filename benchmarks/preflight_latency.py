"""How long the preflight takes from the start of a hang to its exit with the verdict.

Each of two ranks prints the time just before the call that it never comes back from. The hang
starts with the later of the two.
"""

from __future__ import annotations

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROGRAM = """\
import os, sys, time
import torch, torch.distributed as dist

rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
other = dist.new_group([0, 1])
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(100):
    loss = model(torch.randn(4, 8, device="cuda")).sum()
    if step == 2:
        print("hangs at", time.time())
        if rank == 0:
            dist.barrier(other if sys.argv[1] == "two groups" else None)
    loss.backward()
    optimizer.step()
"""
# Different calls on one group prove a hang at once. Across two, both ranks must be seen blocked.
HANGS = ("one group", "two groups")


def latency(folder: str, hang: str) -> float:
    command = [sys.executable, "-m", "shardlint.runtime", "--preflight", "train.py", hang]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    ended = time.time()
    if done.returncode != 1 or "rank 0 took the branch at train.py:14" not in done.stderr:
        sys.exit(f"the hang was not reported:\n{done.stdout}{done.stderr}")
    return ended - max(map(float, re.findall(r"hangs at (\S+)", done.stdout)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(PROGRAM)
        Path(folder, "pyproject.toml").touch()
        for hang in HANGS:
            times = [latency(folder, hang) for _ in range(args.runs)]
            print(f"{hang:12}median {statistics.median(times):.1f} s, longest {max(times):.1f} s")


if __name__ == "__main__":
    main()
