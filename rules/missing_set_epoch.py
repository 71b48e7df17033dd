from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import calls, follow, parameters, samplers, slices
from shardlint.backward.fixes import edits
from shardlint.backward.models import naming
from shardlint.backward.refs import Ref, Step
from shardlint.backward.rule import Report, Rule
from shardlint.backward.samplers import Pass
from shardlint.backward.values import Instance, Made
from shardlint.findings import Fix


class MissingSetEpoch(Rule):
    """A shuffling `DistributedSampler` is reused across epochs without `set_epoch`.

    ## What it finds
    A sampler whose loader is gone through again, in a loop or by `iter` when it runs out, where
    nothing calls its `set_epoch`. It is silent on `shuffle=False`, on a single pass, on evaluation,
    in tests, and on a loader that is handed to Lightning, Accelerate or other code that cannot be
    seen. Beside a sampler that is reseeded, it reports only a loader that is shown to train.

    It is off by default, because the source does not show whether a script still runs.
    If you train with DDP, add it to `extend-select`.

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
    default = False
    origins = samplers.ORIGINS
    fixable = True

    def check(self, origin: Ref) -> Iterator[Report]:
        for made in samplers.made_from(origin):
            uses = list(follow.uses(made, samplers.holders(made)))
            found = next(samplers.repeated_passes(made, uses), None)
            if found and not follow.escapes(made, samplers.holders(made)):
                message = "this sampler shuffles alike in every epoch; call `set_epoch` before each"
                epochs = Step(found.epochs, "each round is an epoch")
                trail = [
                    *found.fact.trail,
                    epochs,
                    Step(found.loader, "in the same order each time"),
                ]
                yield Report(made, message, trail, _fix(found, uses))


def _fix(found: Pass, uses: list[Ref]) -> Fix | None:
    loop = found.epochs.parent.node
    if not isinstance(loop, cst.For) or not isinstance(loop.target, cst.Name):
        return None
    counter, renaming = loop.target.value, edits.joined()
    if counter == "_":
        counter = edits.fresh_name(found.epochs, "epoch", "epoch_index")
        renaming = edits.replace(found.epochs.at(loop.target), counter)
    is_read = loop.target.value == "_" and found.epochs.frame.tree.reads("_")
    if is_read or not (where := _where(found, uses, loop, counter)):
        return None
    place, loader, counter = where
    while isinstance(loader.node, cst.Call) and (inner := calls.arguments(loader).arg(0)):
        loader = inner  # from inside `tqdm(...)`
    for bar in slices.assigned(loader.frame, loader.node, syntax.dotted(loader.node)):
        if bar.name == "tqdm" and isinstance(bar.node, cst.Call) and bar.frame is place.frame:
            loader = calls.arguments(bar).arg(0) or loader
    loader = loader.for_any_caller
    made = [v.call for v in loader.values if isinstance(v, Made) and v.name == naming.DATA_LOADER]
    if not made or not syntax.dotted(loader.node):
        return None
    inside = "batch_sampler"
    given = [call.arg(3, "sampler") or call.arg(4, inside) for call in made]
    values = [value for ref in given if ref for value in ref.values]
    route = "sampler" if made[0].arg(3, "sampler") else inside
    route += ".sampler" * any(isinstance(v, Made) and "BatchSampler" in v.name for v in values)
    sampler = f"{edits.source(loader)}.{route}"
    lines = [f"{sampler}.set_epoch({counter})"]
    is_certain = all(given) and all(isinstance(value, (Made, Instance)) for value in values)
    if len(made) < len(loader.values) or not is_certain:
        lines = [f"if hasattr({sampler}, {edits.quoted(loader, 'set_epoch')}):", "\t" + lines[0]]
    change = edits.insert_before(place, lines)
    return edits.fix("Call `set_epoch` before each pass", change, renaming, safe=False)


def _where(found: Pass, uses: list[Ref], loop: cst.For, epoch: str) -> tuple[Ref, Ref, str] | None:
    """A place that sees both the loader and the epoch's number, and their names there."""
    counter = epoch
    for frame in reversed(found.frames[:-1]):
        passed = {name: parameters.argument(frame, name) for name in frame.scope.parameters}
        counter = next((name for name, ref in passed.items() if ref and ref.text == counter), "")
    if counter:
        return found.walk, found.loader, counter
    tree = found.epochs.frame.tree
    in_loop = [use for use in uses if use.frame.tree is tree and tree.within(use.node, loop)]
    in_loop += [found.loader] if found.loader.text.startswith("self.") else []
    return (found.epochs.at(loop.body.body[0]), in_loop[0], epoch) if in_loop else None
