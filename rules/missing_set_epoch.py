from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from shardlint.analysis import callers, calls, follow, guards, iteration, parameters, syntax
from shardlint.analysis.models import naming
from shardlint.analysis.refs import Frame, Ref, Step
from shardlint.analysis.values import Const, Made, Seq, Value
from shardlint.findings import Fix
from shardlint.fixes import edits
from shardlint.rule import Report, Rule

_EVALUATION = re.compile(
    r"(?i)(?<![a-z])(?:val|valid\w*|eval\w*|test\w*|dev|infer\w*|predict\w*)(?![a-z])"
)


class _Epochs(NamedTuple):
    """A loop that repeats a pass over the loader, and the frames from the pass up to the loop."""

    loop: Ref
    frames: tuple[Frame, ...]


class MissingSetEpoch(Rule):
    """A shuffling `DistributedSampler` is reused across epochs without `set_epoch`.

    ## What it finds
    A sampler whose loader is gone through again in a loop, where nothing calls its `set_epoch`. It
    is silent on `shuffle=False`, on a single pass, on evaluation, and on a loader that is handed
    to Lightning, Accelerate or other code that cannot be seen.

    ## Why it matters
    Nothing fails. Every epoch has the same order, and each rank sees the same share of the data in
    the same batches, so training is worse than on one device.

    ## Example
    ```python
    loader = DataLoader(data, sampler=DistributedSampler(data))
    for epoch in range(epochs):
        for batch in loader:
            step(batch)
    ```

    ## Remedy
    Call `sampler.set_epoch(epoch)` at the start of each epoch.

    ## Fix safety
    Unsafe, because it changes the order of the data, and so the results, of runs that finished.
    """

    code = "SHL701"
    name = "missing-set-epoch"
    origins = (naming.SAMPLER,)
    fixable = True

    def check(self, origin: Ref) -> Iterator[Report]:
        call = calls.library_calls(origin).get(naming.SAMPLER)
        shuffle = call and call.arg(3, "shuffle")
        if (
            not call
            or call.is_open
            or (shuffle and not any(isinstance(v, Const) and v.value for v in shuffle.values))
        ):
            return
        is_it = follow.made_by(origin)

        def holds(value: Value) -> bool:
            inner = (
                value.call.everything
                if isinstance(value, Made) and value.name.startswith("torch.utils.data")
                else ()
            )
            return is_it(value) or any(
                holds(v)
                for part in inner
                if "sampler" in part.text.lower()
                or part is origin
                or isinstance(part.node, cst.Name)
                for v in part.values
            )

        uses = list(follow.uses(origin, holds))
        if _sets_epoch(uses, is_it) or follow.escapes(origin, holds):
            return
        for use in uses:
            if (walk := iteration.loop_over(use)) and not _is_evaluation(use):
                for fact in use.facts:
                    made = _sampler_of(fact.value, is_it)
                    flag = made and made.call.arg(3, "shuffle")
                    is_shuffled = made and (
                        not flag or any(isinstance(v, Const) and v.value for v in flag.values)
                    )
                    if (
                        made
                        and is_shuffled
                        and guards.feasible(fact, use, made.call.site)
                        and (epochs := _repeating(walk, made.call.site))
                    ):
                        trail = [
                            *fact.trail,
                            Step(epochs.loop, "each round is an epoch"),
                            Step(use, "in the same order every time"),
                        ]
                        message = (
                            "this sampler shuffles the same way in every epoch; call"
                            " `set_epoch(epoch)` before each"
                        )
                        yield Report(origin, message, trail, _fix(use, walk, epochs, uses))
                        return


def _sampler_of(value: Value, is_it: follow.Holds, depth: int = 2) -> Made | None:
    if not isinstance(value, Made):
        return None
    if is_it(value):
        return value
    given = [
        value.call.arg(0 if "Batch" in value.name else 3, "sampler"),
        value.call.arg(4, "batch_sampler"),
    ]
    inner = (
        _sampler_of(v, is_it, depth - 1) for part in given if part and depth for v in part.values
    )
    return next(filter(None, inner), None)


def _sets_epoch(uses: list[Ref], is_it: follow.Holds) -> bool:
    session = uses[0].session
    for path in dict.fromkeys(use.path for use in uses):
        if session.index.mentions(path, ":epoch") and any(
            re.search(r"sampler\.epoch\b", session.index.code(u))
            for u in session.index.mentions(path, ":epoch")
        ):
            return True
        for unit in session.index.mentions(path, "set_epoch"):
            if session.mentions(unit, "'set_epoch"):
                return True
            for mention in session.mentions(unit, ".set_epoch"):
                values = mention.at(cst.ensure_type(mention.node, cst.Attribute).value).values
                if not values or not all(
                    isinstance(value, (Made, Const)) and not is_it(value) for value in values
                ):
                    return True
    return False


def _is_evaluation(use: Ref) -> bool:
    """The order of an evaluation does not matter."""
    scope = use.frame.scope
    steps = [step.at.name for fact in use.facts for step in fact.trail]
    if "backward" in syntax.names_in(iteration.loop_over(use).node):  # type: ignore[union-attr]
        return any(map(_EVALUATION.search, [use.name, *steps]))
    is_frozen = bool({"no_grad", "inference_mode"} & scope.decorators) or any(
        isinstance(node, cst.With)
        and {"no_grad", "inference_mode"} & syntax.names_in(node.items[0])
        for node in use.frame.tree.ancestors(use.node)
    )
    return is_frozen or any(map(_EVALUATION.search, [use.name, scope.name, *steps]))


def _counts(rounds: Ref) -> bool:
    is_range = any(isinstance(value, Seq) and value.kind == "range" for value in rounds.values)
    return is_range or "count" in syntax.names_in(rounds.node)


def _repeating(place: Ref, made: Ref, below: tuple[Frame, ...] = ()) -> _Epochs | None:
    """The nearest loop around a pass, here or in a caller, that does not make the sampler anew."""
    frame, frames = place.frame, (*below, place.frame)
    makers = [made]
    while makers[-1].frame.call:
        makers.append(makers[-1].frame.call.site)
    local = [maker.node for maker in makers if maker.frame.scope is frame.scope]
    for loop in place.loops:
        is_counted = isinstance(loop, cst.While) or _counts(frame.ref(loop.iter))
        if any(frame.tree.within(node, loop) for node in local):
            return None
        if is_counted:
            return _Epochs(frame.ref(loop.iter if isinstance(loop, cst.For) else loop.test), frames)
    if local or len(frames) > 3 or frame.scope.kind != "function":
        return None
    for caller in [frame] if frame.call else callers.of(frame).frames:
        if caller.call and (found := _repeating(caller.call.site, made, (*below, caller))):
            return found
    return None


def _fix(use: Ref, walk: Ref, epochs: _Epochs, uses: list[Ref]) -> Fix | None:
    loop = epochs.loop.parent.node
    if (
        not isinstance(loop, cst.For)
        or not isinstance(loop.target, cst.Name)
        or loop.target.value == "_"
    ):
        return None
    counter = loop.target.value
    for frame in reversed(epochs.frames[:-1]):
        passed = (
            name
            for name in frame.scope.parameters
            if (given := parameters.argument(frame, name)) and given.text == counter
        )
        counter = next(passed, "")
    place, loader = walk, use
    if not counter and isinstance(loop.body, cst.IndentedBlock):
        outer = (
            u
            for u in uses
            if u.frame.scope is epochs.loop.frame.scope and u.frame.tree.within(u.node, loop)
        )
        place, loader = (
            epochs.loop.at(loop.body.body[0]),
            next(outer, use if use.text.startswith("self.") else epochs.loop),
        )
        counter = loop.target.value
    while isinstance(loader.node, cst.Call) and (inner := calls.arguments(loader).arg(0)):
        loader = inner
    made = [
        value
        for value in loader.values
        if isinstance(value, Made) and value.name == naming.DATA_LOADER
    ]
    if not counter or not made or not syntax.dotted(loader.node) or loader is epochs.loop:
        return None
    sampler = edits.source(loader) + (
        ".batch_sampler.sampler" if made[0].call.arg(4, "batch_sampler") else ".sampler"
    )
    lines = [f"{sampler}.set_epoch({counter})"]
    samplers = [value.call.arg(3, "sampler", "batch_sampler") for value in made]
    if len(made) < len(loader.values) or not all(
        ref and all(isinstance(v, Made) for v in ref.values) for ref in samplers
    ):
        lines = [f"if hasattr({sampler}, {edits.quoted(use, 'set_epoch')}):", "\t" + lines[0]]
    return edits.fix(
        "Call `set_epoch` before each pass", edits.insert_before(place, lines), safe=False
    )
