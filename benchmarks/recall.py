"""Plants bugs in real code, one at a time and in memory, and counts how many are found."""

from __future__ import annotations

import argparse
import random
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from plants import KINDS, Kind, Module

from shardlint.engine.scheduling import search
from shardlint.errors import UnreadableError
from shardlint.findings import Finding
from shardlint.project.source import read_source
from shardlint.settings.options import Options

TEST_FILE = re.compile(r"(^|/)(tests?/|test_)|_test\.py$")


@dataclass(frozen=True)
class Plant:
    """Puts `text` in place of a span that starts in `row`."""

    folder: Path
    path: str
    row: int
    span: slice
    text: str

    def applied(self, original: str) -> str:
        return original[: self.span.start] + self.text + original[self.span.stop :]


def read(folder: Path) -> dict[str, str]:
    sources = {}
    for path in sorted(folder.rglob("*.py")):
        name = path.relative_to(folder).as_posix()
        if not any(part.startswith(".") for part in name.split("/")):
            with suppress(UnreadableError):
                sources[name] = read_source(str(path)).text
    return sources


def sites(
    folder: Path, sources: Mapping[str, str], kinds: list[Kind]
) -> Iterator[tuple[Kind, Plant]]:
    for path, text in sources.items():
        likely = [kind for kind in kinds if re.search(kind.hint, text)]
        if not likely or TEST_FILE.search(path):
            continue
        with suppress(SyntaxError, RecursionError):
            module = Module(text)
            for kind in likely:
                for node, new in kind.changes(module):
                    plant = Plant(folder, path, node.lineno, module.span(node), new)
                    with suppress(SyntaxError):  # as when the statement was an `elif`
                        Module(plant.applied(text))
                        yield kind, plant


def findings(sources: Mapping[str, str], kind: Kind, cache: Path) -> list[Finding]:
    outcome = search(sources, kind.codes, Options(), cache_dir=cache)
    for path, why in outcome.failures:
        print(f"internal error in {path}: {why}", file=sys.stderr)
    return outcome.findings


def is_found(plant: Plant, before: list[Finding], after: list[Finding]) -> bool:
    """Counts, because a plant moves the rows of the findings that were there before it."""

    def touching(found: list[Finding]) -> Counter[tuple[str, str]]:
        return Counter(
            (finding.code, finding.filename)
            for finding in found
            if plant.path in (finding.filename, *(step.filename for step in finding.related))
        )

    return bool(touching(after) - touching(before))


def misses(
    kind: Kind, plants: list[Plant], sources: Mapping[str, str], cache: Path
) -> Iterator[str]:
    """A line for each plant, all from one project, that is not found."""
    before = findings(sources, kind, cache)
    for plant in plants:
        original = sources[plant.path]
        after = findings({**sources, plant.path: plant.applied(original)}, kind, cache)
        if not is_found(plant, before, after):
            line = original.split("\n")[plant.row - 1].strip()
            note = " (a new finding lies in other files)" * (len(after) > len(before))
            yield f"{plant.folder / plant.path}:{plant.row}: {line}{note}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="a project's root")
    parser.add_argument("--per-kind", type=int, default=20, help="sites to sample over all DIRs")
    parser.add_argument("--kinds", nargs="+", choices=[kind.name for kind in KINDS])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="list the misses")
    args = parser.parse_args()
    if args.per_kind < 1:
        parser.error("--per-kind must be at least 1")
    for folder in args.folders:
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder")

    projects = {folder: read(folder) for folder in sorted(args.folders)}
    candidates: dict[Kind, list[Plant]] = {
        kind: [] for kind in KINDS if not args.kinds or kind.name in args.kinds
    }
    for folder, sources in projects.items():
        for kind, plant in sites(folder, sources, list(candidates)):
            candidates[kind].append(plant)

    print("| plant | expected | sites | planted | found |\n|---|---|--:|--:|--:|")
    missed: list[str] = []
    total = 0
    with tempfile.TemporaryDirectory() as caches:
        for kind, plants in candidates.items():
            chance = random.Random(f"{args.seed} {kind.name}")
            sample = chance.sample(plants, min(args.per_kind, len(plants)))
            lines: list[str] = []
            for number, (folder, sources) in enumerate(projects.items()):
                if here := [plant for plant in sample if plant.folder == folder]:
                    lines += misses(kind, here, sources, Path(caches, str(number)))
            counts = f"{len(plants)} | {len(sample)} | {len(sample) - len(lines)}"
            print(f"| {kind.name} | {', '.join(kind.codes)} | {counts} |", flush=True)
            missed += [f"missed {kind.name}: {line}" for line in sorted(lines)]
            total += len(sample)
    print(f"| all | | {sum(map(len, candidates.values()))} | {total} | {total - len(missed)} |")
    if args.verbose:
        print("", *missed, sep="\n")


if __name__ == "__main__":
    main()
