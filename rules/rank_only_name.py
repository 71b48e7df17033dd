from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from shardlint.backward import absences, ranks
from shardlint.backward.refs import Ref, Step, remembered
from shardlint.backward.rule import Report, Rule


class RankOnlyName(Rule):
    """A name that only some ranks set is used on the others.

    ## What it finds
    A variable that is bound, or is not None, only behind a test of the rank, and is read where
    other ranks run too. It is silent behind an equivalent test, and behind `is not None`.

    It is off by default, because the source does not show whether a branch is ever taken in a
    job of several ranks. If you train with DDP, add it to `extend-select`.

    ## Why it matters
    A single process is rank 0 and has the name. Every other rank stops with "UnboundLocalError" or
    "'NoneType' object has no attribute", often hours in, and rank 0 then hangs.

    ## Example
    ```python
    if rank == 0:
        writer = SummaryWriter()
    train()
    writer.close()
    ```

    ## Remedy
    Put the use behind the same test, or set the name to None first and test for that.
    """

    code = "SHL602"
    name = "rank-only-name"
    default = False
    origins = ranks.ORIGINS

    def worth_parsing(self, code: str, words: Sequence[str]) -> bool:
        return ranks.worth_parsing(code, words)

    def check(self, origin: Ref) -> Iterator[Report]:
        for test in ranks.tests(origin, _matters):
            yield from _reports(test)


@remembered(False)
def _matters(test: Ref) -> bool:
    return bool(absences.nones(test)) or any(
        any(absences.exposed(test, name)) for name, _ in absences.set_behind(test)
    )


@remembered(())
def _reports(test: Ref) -> tuple[Report, ...]:
    if ranks.is_clock(test):
        return ()
    searches = [absences.unbound_reads(test, *setter) for setter in absences.set_behind(test)]
    searches += [absences.none_uses(test, none) for none in absences.nones(test)]
    return tuple(_report(test, *found) for search in searches for found in islice(search, 1))


def _report(test: Ref, use: Ref, state: str, rank: int, trail: Sequence[Step]) -> Report:
    who = "rank 0" if rank == 0 else "the other ranks"
    message = f"`{use.text}` depends on `{test.text}` and is {state} on {who}; guard this use too"
    steps = [Step(test, "this differs between ranks"), *trail, Step(use, "used here")]
    return Report(use, message, steps)
