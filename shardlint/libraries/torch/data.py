"""`torch.utils.data`: loaders, samplers and their batches."""

from __future__ import annotations

from shardlint.analysis.interpreter.attributes import library_object
from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    NONE,
    Array,
    Call,
    Items,
    Made,
    Value,
    is_none,
    noted,
    possible,
)
from shardlint.libraries.batches import loaded_rows
from shardlint.libraries.registry import table

DATA_LOADER = "torch.utils.data.DataLoader"
SAMPLER = "torch.utils.data.DistributedSampler"
BATCH_SAMPLER = "torch.utils.data.BatchSampler"
_ARGUMENTS = {
    DATA_LOADER: {"dataset": 0, "batch_size": 1, "sampler": 3, "batch_sampler": 4},
    BATCH_SAMPLER: {"sampler": 0, "batch_size": 1},
}

table.aliases |= {
    **{
        f"torch.utils.data.{m}": "torch.utils.data"
        for m in ("dataloader", "dataset", "distributed", "sampler")
    },
    "torchdata.stateful_dataloader.StatefulDataLoader": DATA_LOADER,
    "torchdata.stateful_dataloader.sampler.StatefulDistributedSampler": SAMPLER,
}
table.objects(DATA_LOADER, SAMPLER, BATCH_SAMPLER, "torch.utils.data.TensorDataset")


@table.attribute(*(f"{kind}.{name}" for kind, names in _ARGUMENTS.items() for name in names))
def _argument(run: Run, call: Call) -> Value | None:
    kind, _, name = call.name.rpartition(".")
    made = call.receiver
    given = made.call.value(_ARGUMENTS[kind][name], name) if isinstance(made, Made) else None
    if given is None or not any(map(is_none, possible(given))):
        return given
    # The loader makes a sampler of its own where it is given none.
    own = Made(run.clock, "torch.utils.data.Sampler", call) if "sampler" in name else NONE
    return run.either(
        (cond, own if is_none(value) else value) for cond, value in run.options(given)
    )


@table.function(f"{DATA_LOADER}.__iter__")
def _batches(run: Run, call: Call) -> Value | None:
    loader = library_object(run, call.receiver)
    size = loader.call.value(1, "batch_size") if loader else None
    if loader is None:
        return None
    dims = (
        ()
        if size is None or is_none(size)
        else (loaded_rows(run, loader.call, size, 8, "drop_last"),)
    )
    batch = Array(
        run.clock,
        call.site,
        (loader,),
        True,
        dims=dims,
        tree=True,
        kind="batch",
        origin=loader.call,
    )
    return run.seq("iterator", Items((), noted(batch, loader.call.site, "batches are made here")))
