"""A finding depends on what a program does, not on how it is spelled or laid out."""

from functools import cache
from random import Random

import pytest

from . import rewrites
from .projects import FIXTURES, codes, read

REWRITES = ("renamed", "aliased", "moved")
# Where the analysis still goes by a spelling, or looks in one file only.
GAPS = {
    ("SHL101-reduce-ex-dataclass/bad", "moved"),
    ("SHL303-two-halves/bad", "aliased"),
    ("SHL401-floor-division/good", "aliased"),
    ("SHL601-fsdp-checkpoint/bad", "aliased"),
    ("SHL601-meter-read-on-main/bad", "aliased"),
    ("SHL603-restored-to-first-device/bad", "aliased"),
    ("SHL603-slurm-process-id/bad", "renamed"),
    ("SHL701-sampler-never-reseeded/bad", "aliased"),
    ("SHL703-inherited-range/bad", "aliased"),
    ("SHL703-packed-documents/bad", "aliased"),
    ("SHL703-stream-not-split/bad", "aliased"),
}
CASES = [
    (program, rewrite)
    for folder in sorted(FIXTURES.glob("SHL*"))
    for program in (f"{folder.name}/bad", f"{folder.name}/good")
    for rewrite in REWRITES
    if (program, rewrite) not in GAPS
]


@cache
def _as_written(program):
    return codes(read(FIXTURES / program))


@pytest.mark.parametrize(("program", "rewrite"), CASES)
def test_findings_survive(program, rewrite):
    rewritten = getattr(rewrites, rewrite)(read(FIXTURES / program), Random(program))
    shown = "\n".join(f"# {path}\n{text}" for path, text in rewritten.items())
    assert codes(rewritten) == _as_written(program), shown
