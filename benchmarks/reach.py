"""Counts the repositories in which, with no settings, some job reaches a training step.

The folder holds a checkout of each repository of trainers.txt, under the repository's name.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

LINT = (sys.executable, "-m", "shardlint", "--isolated", "--no-cache", "--exit-zero", "--jobs", "1")


def coverage(checkout: Path) -> Any:
    command = [*LINT, "--coverage", "--output-format", "json"]
    return json.loads(subprocess.check_output(command, cwd=checkout))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keep", type=Path, help="a folder for each repository's coverage")
    args = parser.parse_args()
    checkouts = sorted(path for path in args.folder.iterdir() if path.is_dir())
    reached = 0
    for checkout in checkouts:
        seen = coverage(checkout)
        if args.keep:
            (args.keep / f"{checkout.name}.json").write_text(json.dumps(seen))
        training = [job["program"] for job in seen["jobs"] if job["training_step"]]
        reached += bool(training)
        counts = f"{len(training)} of {len(seen['jobs'])} jobs, {len(seen['findings'])} findings"
        print(f"{checkout.name:26}{counts:30}{' '.join(sorted(set(training)))}", flush=True)
    print(f"{reached} of {len(checkouts)} have a job that reaches a training step")


if __name__ == "__main__":
    main()
