from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from shardlint.analysis import (
    absences,
    claims,
    follow,
    guards,
    operators,
    ranks,
    reach,
)
from shardlint.analysis.refs import Ref, Step, remembered
from shardlint.analysis.scopes import Binding
from shardlint.analysis.values import Const, Value
from shardlint.rule import Report, Rule


class RankOnlyName(Rule):
    """A name that only some ranks set is used on the others.

    ## What it finds
    A variable that is bound, or is not None, only behind a test of the rank, and is read where
    other ranks run too. It is silent behind an equivalent test, and behind `is not None`.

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
    found = [
        r
        for name, binding in absences.set_behind(test)
        for r in islice(_unbound(test, name, binding), 1)
    ]
    return (
        *found,
        *(report for none in absences.nones(test) for report in islice(_opened(test, none), 1)),
    )


def _report(test: Ref, use: Ref, state: str, rank: int, trail: Sequence[Step]) -> Report:
    who = "rank 0" if rank == 0 else "the other ranks"
    message = f"`{use.text}` depends on `{test.text}` and is {state} on {who}; guard this use too"
    steps = [Step(test, "this differs between ranks"), *trail, Step(use, "used here")]
    return Report(use, message, steps)


def _unbound(test: Ref, name: str, binding: Binding) -> Iterator[Report]:
    setter = test.at(binding.target)
    same = {claim for guard in setter.guards if guard.test is test for claim in claims.of(guard)}
    for read, setters in absences.exposed(test, name):
        if any(claim in same for guard in read.guards for claim in claims.of(guard)):
            continue
        reached = [ranks.presence(at.guards) for at in setters]
        missing = [r for r in operators.RANKS if all(there[r] is False for there in reached)]
        for rank in missing if len(missing) < len(operators.RANKS) else ():
            if reach.runs_on(read, rank, test):
                yield _report(test, read, "unbound", rank, [Step(setter, "set here")])


def _opened(test: Ref, none: Ref) -> Iterator[Report]:
    """The uses that fail on a value which is this None on some ranks only."""

    def holds(value: Value) -> bool:
        return isinstance(value, Const) and any(site.node is none.node for site in value.sites)

    none.session.refill()
    none.session.ration(1500)
    for use in follow.uses(none, holds):
        if (
            use is not none
            and absences.refuses_none(use)
            and not absences.is_tested_alike(use, test, holds)
        ):
            worlds = [guards.World(rank=rank) for rank in operators.RANKS]
            possible = [
                [f for f in use.facts if guards.all_hold(f.guards, w) is not False] for w in worlds
            ]
            is_none = [
                bool(facts) and all(holds(f.value) and not f.loose for f in facts)
                for facts in possible
            ]
            for rank in operators.RANKS if not all(is_none) else ():
                if is_none[rank] and reach.runs_on(use, rank, test):
                    yield _report(test, use, "None", rank, possible[rank][0].trail)
