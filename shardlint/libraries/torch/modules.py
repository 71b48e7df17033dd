"""`torch.nn.Module`, and the wrappers that spread one over the devices."""

from __future__ import annotations

from shardlint.analysis.contexts import Way
from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    MISSING,
    Bound,
    Call,
    Instance,
    Made,
    Native,
    Unknown,
    Value,
    ancestry,
    possible,
)
from shardlint.libraries import collectives
from shardlint.libraries.python.functions import unchanged
from shardlint.libraries.registry import table
from shardlint.libraries.torch.distributed import is_whole_world

MODULE = "torch.nn.Module"
DDP = "torch.nn.parallel.DistributedDataParallel"
DATA_PARALLEL = "torch.nn.DataParallel"
FSDP = "torch.distributed.fsdp.FullyShardedDataParallel"
WRAPPERS = (DDP, DATA_PARALLEL, FSDP)
NO_GRADIENTS = ("torch.no_grad", "torch.inference_mode")
_GIVE_THE_MODULE = (
    "bfloat16",
    "cpu",
    "cuda",
    "double",
    "eval",
    "float",
    "half",
    "requires_grad_",
    "to",
    "train",
)

table.aliases |= {
    "apex.parallel.DistributedDataParallel": DDP,
    "torch.distributed.fsdp.fully_sharded_data_parallel": "torch.distributed.fsdp",
    "torch.nn.modules.module.Module": MODULE,
    "torch.nn.parallel.DataParallel": DATA_PARALLEL,
    "torch.nn.parallel.data_parallel.DataParallel": DATA_PARALLEL,
    "torch.nn.parallel.distributed": "torch.nn.parallel",
}
table.bases |= dict.fromkeys(WRAPPERS, (MODULE,))
table.objects(*NO_GRADIENTS, *(f"{wrapper}.no_sync" for wrapper in WRAPPERS))
table.function("torch.compile")(lambda run, call: call.value(0, "model") or unchanged(run, call))
table.passing("torch.nn.SyncBatchNorm.convert_sync_batchnorm")


@table.function(*(f"{name}.__call__" for name in NO_GRADIENTS))
def _decorated(run: Run, call: Call) -> Value | None:
    function, mode = call.value(0), call.receiver

    def inside(run: Run, inner: Call) -> Value | None:
        assert function
        return run.under(Way.WITH, inner.site, mode, lambda: run.call(function, inner))

    return Native(inside) if function else None


@table.function(".__call__")
def _forward(run: Run, call: Call) -> Value | None:
    """Also for the heir of a module from a library that has no rows."""
    module = call.receiver
    if isinstance(module, Instance) and (own := run.member(module.cls, "forward")) is not MISSING:
        return run.call(Bound(own, module), call)
    return None


@table.function(*(f".{name}" for name in _GIVE_THE_MODULE))
def _same_module(run: Run, call: Call) -> Value | None:
    module = call.receiver
    return module if isinstance(module, Instance) or MODULE in table.kinds(module) else None


@table.function(*WRAPPERS)
def wrapped(run: Run, call: Call) -> Value:
    if call.name != DATA_PARALLEL and is_whole_world(call, None):
        collectives.waits(run, call)
    inner = call.value(0, "module") or run.unknown(call.site)
    return Made(run.clock, call.name, call, cells={"module": inner})


@table.function(*(f"{wrapper}.{name}" for wrapper in WRAPPERS for name in ("__call__", "forward")))
def _wrapped_forward(run: Run, call: Call) -> Value:
    assert isinstance(call.receiver, Made)
    inner = run.call(run.load(call.receiver, "module"), call.with_args(*call.args))
    return Unknown(run.clock, call.site, (call.receiver, inner, *call.values), True, "torch")


@table.function("array.backward")
def _backward(run: Run, call: Call) -> None:
    """The backward pass of a loss that a wrapper computed averages the gradients."""
    managers = (value for link in run.context.links(Way.WITH) for value in possible(link.detail))
    if any(isinstance(manager, Made) and manager.name.endswith(".no_sync") for manager in managers):
        return
    for source in ancestry(call.receiver):
        if isinstance(source, Made) and source.name in (DDP, FSDP):
            if is_whole_world(source.call, None):
                collectives.waits(run, call)
            return


table.function(
    *(f"{FSDP}.{name}" for name in ("state_dict", "optim_state_dict", "full_optim_state_dict"))
)(collectives.waits)
