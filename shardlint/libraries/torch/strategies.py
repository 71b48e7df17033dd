"""How a framework spreads the model. Some of its calls wait only where that is not plain DDP."""

from __future__ import annotations

from typing import NamedTuple

from shardlint.analysis.conditions import Cond
from shardlint.analysis.contexts import Site
from shardlint.analysis.run import Run
from shardlint.analysis.values import Call, Const, Map, Value, constant
from shardlint.jobs.configs.files import Format
from shardlint.libraries import collectives
from shardlint.libraries.configs import loading
from shardlint.libraries.configs.contents import Contents

_LATEST = ("strategy",)


class Strategy(NamedTuple):
    """When the job is shown to use each. `zero3` is a kind of `deepspeed`."""

    fsdp: Cond
    deepspeed: Cond
    zero3: Cond

    @property
    def is_sharded(self) -> Cond:
        """When no rank holds whole parameters."""
        return self.fsdp | self.zero3

    @property
    def is_not_ddp(self) -> Cond:
        return self.fsdp | self.deepspeed

    def otherwise(self, other: Strategy) -> Strategy:
        """This one, and the other where this says nothing."""
        left = ~self.is_not_ddp
        return Strategy(*(mine | left & theirs for mine, theirs in zip(self, other, strict=True)))


def of_the_launch(run: Run) -> Strategy:
    name, stage = run.launch.strategy
    flags = name == "fsdp", name == "deepspeed", name == "deepspeed" and stage == 3
    return Strategy(*(run.logic.true if flag else run.logic.false for flag in flags))


def choose(run: Run, strategy: Strategy) -> Strategy:
    """A framework's object is made with a strategy, which the run's later calls go by."""
    run.libraries.cells[_LATEST] = strategy
    return strategy


def current(run: Run) -> Strategy:
    found: Strategy | None = run.libraries.cells.get(_LATEST)
    return found or of_the_launch(run)


def is_stage_three(run: Run, stage: Value | None, site: Site) -> Cond:
    """Only a number that the run has seen counts, and else the launch is asked."""
    found = run.logic.false
    for cond, option in run.options(stage or run.unknown(site)):
        number = option.value if isinstance(option, Const) else run.launch.strategy.zero_stage
        found |= cond if number in (3, "3") else run.logic.false
    return found


def opened(run: Run, config: Value, call: Call) -> Value:
    """A DeepSpeed config, which is given as a dictionary or by its file."""

    def of(given: Value) -> Value:
        is_path = isinstance(constant(given), str)
        tree = loading.load(run, given, Format.JSON, call.site) if is_path else None
        return Contents(run, call, is_from_file=True).value(tree) if tree else given

    return run.each(config, call.site, of)


def stage_in(run: Run, config: Value | None, call: Call) -> Value | None:
    """The ZeRO stage that a DeepSpeed config asks for."""
    site, config = call.site, config and opened(run, config, call)

    def entry(key: str, holder: Value) -> Value | None:
        return run.item(holder, Const(key), site) if isinstance(holder, Map) else None

    zero = config and run.each(config, site, lambda each: entry("zero_optimization", each))
    return zero and run.each(zero, site, lambda each: entry("stage", each))


def waits(run: Run, call: Call, where: Cond) -> None:
    event = collectives.made_by(call)
    event.by_strategy = True
    collectives.record(run, event, where)
