"""The further jobs of a program: one for each config that it takes and that no launch names.

A project may have hundreds, which mostly differ in a learning rate. So a program is run only with
those that set a size, and a costly one only with those whose sizes are new.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from shardlint.findings import Location
from shardlint.jobs.configs import limits
from shardlint.jobs.launches.words import Piece, Word
from shardlint.jobs.programs import Job
from shardlint.project.documents import Span

_IsNamed = Callable[[str, str], bool]  # whether a launch of a program names a config


class Offer(NamedTuple):
    """`sizes` is a digest. One that `is_argument` has to be the program's first argument."""

    name: str
    sizes: str
    is_argument: bool = False


class Choice(NamedTuple):
    """The configs that a run has `taken`, with their `sizes`, and the others that it `offers`.

    A run that `is_blind` had none, so it could not tell which keys are sizes. In one that
    `is_misfit`, the job's config turned out to be another program's.
    """

    taken: tuple[str, ...] = ()
    sizes: tuple[str, ...] = ()
    offers: tuple[Offer, ...] = ()
    is_blind: bool = False
    steps: int = 0
    is_misfit: bool = False


def load_choice(stored: list[Any]) -> Choice:
    taken, sizes, offers, *rest = stored
    return Choice(tuple(taken), tuple(sizes), tuple(map(Offer._make, offers)), *rest)


def further(done: Mapping[Job, Choice], is_named: _IsNamed) -> tuple[list[Job], list[Job]]:
    """The jobs that the runs so far call for, and those past the limit. Ask again after them."""
    jobs, left_out = [], []
    named = {name for job, choice in done.items() if job.launch.at for name in choice.taken}
    programs: dict[str, dict[Job, Choice]] = {}
    for job, choice in done.items():
        if job.roots is None and not job.launch.at:
            programs.setdefault(job.path, {})[job] = choice
    for runs in programs.values():
        base = next((job for job, choice in runs.items() if not job.config and choice.offers), None)
        if base:
            own = {each.name for each in runs[base].offers if is_named(base.path, each.name)}
            wanted = [_job(base, offer) for offer in _wanted(runs[base], runs, named | own)]
            room = max(0, limits.JOBS + 1 - len(runs))
            jobs += wanted[:room]
            left_out += wanted[room:]
    return jobs, left_out


def _wanted(first: Choice, runs: Mapping[Job, Choice], named: set[str]) -> list[Offer]:
    known = named | {job.config for job in runs} | {*first.taken}
    offers = [offer for offer in first.offers if offer.name not in known]
    seeing = [choice for choice in runs.values() if not (choice.is_blind or choice.is_misfit)]
    if not seeing:
        return offers[: int(len(runs) <= limits.TRIALS)]
    # The run that got furthest knows most sizes.
    best = max(seeing, key=lambda choice: len({offer.sizes for offer in choice.offers}))
    sizes = {offer.name: offer.sizes for offer in best.offers}
    offers = [offer for offer in offers if sizes.get(offer.name)]
    if best.steps * sum(map(bool, sizes.values())) <= limits.CHEAP_STEPS:
        return offers
    seen = {*best.sizes, *(sizes.get(job.config) for job in runs)}
    new: dict[str, Offer] = {}
    for offer in offers:
        if sizes[offer.name] not in seen:
            new.setdefault(sizes[offer.name], offer)
    return list(new.values())


def _job(base: Job, offer: Offer) -> Job:
    launch = base.launch
    if offer.is_argument:
        start = Location(1, 1)
        word = Word((Piece(offer.name, Span(offer.name, start, start)),))
        launch = launch._replace(arguments=(word,))
    return base._replace(config=offer.name, launch=launch)
