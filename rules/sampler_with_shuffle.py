from __future__ import annotations

from collections.abc import Iterator, Sequence

import libcst as cst
from libcst.helpers import parse_template_expression as template

from shardlint.analysis.concrete import syntax
from shardlint.backward import calls, follow, guards, narrowing, samplers
from shardlint.backward.fixes import edits, other_users
from shardlint.backward.models import naming
from shardlint.backward.refs import Fact, Ref, Step
from shardlint.backward.rule import Report, Rule
from shardlint.backward.values import Const, Instance, Made, Value, is_none
from shardlint.findings import Fix


class SamplerWithShuffle(Rule):
    """A `DataLoader` gets `shuffle=True` and, in distributed runs, a sampler.

    ## What it finds
    `shuffle=True` together with what is, on some path, a `DistributedSampler`, a `BatchSampler` or
    a sampler of the project's own. It is silent on `shuffle=sampler is None`, and where one branch
    sets both.

    It is off by default, because the combination often lies in a branch that no run takes.
    If you train with DDP, add it to `extend-select`.

    ## Why it matters
    On one device the sampler is None and all is well. In a distributed run torch raises "sampler
    option is mutually exclusive with shuffle".

    ## Example
    ```python
    sampler = DistributedSampler(data) if distributed else None
    loader = DataLoader(data, shuffle=True, sampler=sampler)
    ```

    ## Remedy
    Pass `shuffle=sampler is None`, and let the sampler shuffle.

    ## Fix safety
    Safe where every sampler that gets to the loader is a `DistributedSampler` that shuffles, and
    is reseeded if it is used for several epochs. There is no fix where a sampler is shown not to
    shuffle, since no shuffling at all would be left. Otherwise it is unsafe, for the same reason.
    """

    code = "SHL702"
    name = "sampler-with-shuffle"
    default = False
    origins = (naming.DATA_LOADER,)
    fixable = True

    def worth_parsing(self, code: str, words: Sequence[str]) -> bool:
        return "**" in code or "ampler" in code

    def check(self, origin: Ref) -> Iterator[Report]:
        call = calls.library_calls(origin).get(naming.DATA_LOADER)
        shuffle = call and call.arg(2, "shuffle")
        sampler = call and call.arg(3, "sampler", "batch_sampler")
        if shuffle and sampler and (fact := next(_both_set(shuffle, sampler, origin), None)):
            value = f"{sampler.text} is None" if syntax.dotted(sampler.node) else "False"
            remedy = "set only one of them" if sampler.via else f"pass `shuffle={value}`"
            message = f"torch refuses `shuffle` with a sampler; {remedy}"
            message += ", and have the sampler shuffle" * (_shuffles(fact.value) is False)
            trail = [*fact.trail, Step(origin, "the loader raises")]
            yield Report(shuffle, message, trail, _fix(shuffle, sampler, origin))


def _both_set(shuffle: Ref, sampler: Ref, loader: Ref) -> Iterator[Fact]:
    """The samplers that can meet a `True` which is written in the source."""
    for flag in shuffle.facts:
        if not (isinstance(flag.value, Const) and flag.value.value is True and flag.value.sites):
            continue
        # Two variables that are set under different tests may well be kept in step.
        is_free = len(shuffle.facts) == 1 or flag.picks or not flag.guards
        tests = tuple(guard.condition for guard in flag.guards if guard.test.frame is sampler.frame)
        left = narrowing.narrowed(sampler.facts, syntax.dotted(sampler.node) or "?", tests)
        together = [fact for fact in left if is_free or {*fact.guards} & {*flag.guards}]
        for fact in flag.then(together, trail=False):
            is_set = isinstance(fact.value, (Made, Instance)) and not fact.loose
            if is_set and guards.feasible(fact, loader):
                yield fact


def _shuffles(sampler: Value) -> bool | None:
    """None if the source does not show it."""
    if not isinstance(sampler, Made):
        return None
    if sampler.name != naming.SAMPLER:  # a BatchSampler, which keeps the order of what it is given
        inner = sampler.call.arg(0, "sampler")
        if inner and inner.name in ("SequentialSampler", "range"):
            return False
        answers = {_shuffles(value) for value in inner.values} if inner else set()
        return False if False in answers else True if answers == {True} else None
    if not (flag := sampler.call.arg(3, "shuffle")):
        return None if sampler.call.is_open else True
    return bool(flag.constant.value) if flag.constant else None


def _shuffles_each_epoch(sampler: Ref) -> bool:
    """Whether all that a loader may get is None, or gives another order on each pass."""
    given = [value for value in sampler.values if not is_none(value)]
    if other_users.rests_on_importers(sampler) or not all(map(_shuffles, given)):
        return False
    for value in given:
        if not isinstance(value, Made) or value.name != naming.SAMPLER:
            return False
        made, flag = value.call.site.for_any_caller, value.call.arg(3, "shuffle")
        uses = list(follow.uses(made, samplers.holders(made)))
        if (flag and flag.text != "True") or any(samplers.repeated_passes(made, uses)):
            return False
        is_reseeded = made.session.index.mentions_near(made.path, "set_epoch")
        if follow.escapes(made, samplers.holders(made)) and not is_reseeded:
            return False
    return True


def _fix(shuffle: Ref, sampler: Ref, loader: Ref) -> Fix | None:
    """The flag is changed only in the loader's own call, since other loaders may share it."""
    tree, anyone = loader.frame.tree, sampler.for_any_caller
    if not all(
        r.frame is loader.frame and tree.within(r.node, loader.node) for r in (shuffle, sampler)
    ):
        return None
    if any(_shuffles(value) is False for value in sampler.values if _is_fixed_order(value)):
        return None
    is_literal = syntax.dotted(shuffle.node) == "True"
    new: cst.BaseExpression
    if syntax.dotted(sampler.node):
        new = template("{sampler} is None", sampler=edits.expression(sampler))
        new = new if is_literal else cst.BooleanOperation(edits.expression(shuffle), cst.And(), new)
    elif all(isinstance(value, (Made, Instance)) for value in anyone.values):
        new = cst.Name("False")
    else:
        return None
    safe = is_literal and other_users.proved(
        loader,
        lambda: _shuffles_each_epoch(anyone) and not other_users.is_handled(loader, "ValueError"),
    )
    return edits.fix("Shuffle only without a sampler", edits.replace(shuffle, new), safe=safe)


def _is_fixed_order(sampler: Value) -> bool:
    """A flag that a caller passes may be the loader's too, and then both are off together."""
    flag = sampler.call.arg(3, "shuffle") if isinstance(sampler, Made) else None
    return flag is None or not other_users.rests_on_callers(flag)
