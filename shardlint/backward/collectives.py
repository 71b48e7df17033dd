"""Which calls wait for all the other ranks, directly or through further calls."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import calls, classes, devices, guards, slices
from shardlint.backward.models import naming, torch
from shardlint.backward.refs import Frame, Guard, Ref, Step, remembered
from shardlint.backward.values import Made, Unknown
from shardlint.project.index import Index

# With the position of the `group` argument.
_TORCH = {
    "barrier": 0,
    "monitored_barrier": 0,
    "all_reduce": 2,
    "broadcast": 2,
    "reduce": 3,
    "all_gather": 2,
    "all_gather_object": 2,
    "all_gather_into_tensor": 2,
    "all_to_all": 2,
    "gather": 3,
    "gather_object": 3,
    "scatter": 3,
    "scatter_object_list": 3,
    "broadcast_object_list": 2,
    "reduce_scatter": 3,
    "reduce_scatter_tensor": 3,
    "all_to_all_single": 4,
}
_MULTIHOST = ["assert_equal", "broadcast_one_to_all", "process_allgather", "sync_global_devices"]
_ACCELERATE = [
    "backward",
    "gather",
    "gather_for_metrics",
    "pad_across_processes",
    "reduce",
    "wait_for_everyone",
]
_OTHERS = frozenset(
    {
        *(f"jax.experimental.multihost_utils.{name}" for name in _MULTIHOST),
        *(f"accelerate.Accelerator.{name}" for name in _ACCELERATE),
        *(f"accelerate.utils.{name}" for name in ("broadcast", "gather", "gather_object")),
        *(f"horovod.torch.{name}" for name in ("allgather", "allreduce", "broadcast")),
        *("accelerate.PartialState.wait_for_everyone", naming.DDP, naming.FSDP),
        *(
            f"{naming.FSDP}.{name}"
            for name in ("state_dict", "optim_state_dict", "full_optim_state_dict")
        ),
        *("torch.distributed.checkpoint.save", "deepspeed.comm.barrier"),
        "flax.training.checkpoints.save_checkpoint_multiprocess",
    }
)
_ORBAX = re.compile(r"orbax\.checkpoint\.(?:CheckpointManager|\w+\.save)")
_DISTINCTIVE = frozenset({"gather_for_metrics", "pad_across_processes", "wait_for_everyone"})
_WORDS = frozenset(
    {*_TORCH, *_DISTINCTIVE, "CheckpointManager", *(n.rpartition(".")[2] for n in _OTHERS)}
)
_CHECKPOINTERS = [f"{kind}Checkpointer" for kind in ("", "Async", "PyTree", "Standard")]
# These are collectives only in a program that mentions one of some other words.
_NEEDS_CONTEXT = {
    "prepare": ("Accelerator",),
    "save": (*_CHECKPOINTERS, "CheckpointManager", "dcp"),
    "state_dict": ("FullyShardedDataParallel",),
}
JOB_FLAG = re.compile(r"(?i)(?:is_|use_)?(?:distributed|ddp|dist)\w*")
_DEEPEST = 4


class Collective(NamedTuple):
    """`trail` runs from the call that was asked about to the collective."""

    name: str
    trail: tuple[Step, ...]


def _direct(site: Ref, rank: int) -> str:
    if site.name == "backward" and _is_ddp_step(site):
        return "backward"
    if site.name == "prepare" and any(getattr(v, "name", "") == naming.DDP for v in site.values):
        return "prepare"
    for target in calls.targets(site):
        callee, call = target.callee.value, target.call
        name = calls.library_name(callee)
        module, _, function = name.rpartition(".")
        if not target.direct or not guards.feasible(target.callee, world=guards.World(rank=rank)):
            continue
        if module == "torch.distributed" and function in _TORCH:
            return function if torch.is_whole_world(call, _TORCH[function]) else ""
        if name in _OTHERS:
            return function if torch.is_whole_world(call, None) or "torch" not in name else ""
        if _ORBAX.fullmatch(name):
            code = "\n".join(site.session.index.lines(site.path))
            is_local = re.search("active_processes|MultiprocessingOptions", code)
            return "" if is_local or devices.trains_on_one(site) else function
        if isinstance(callee, Unknown) and (base := calls.receiver(site)):
            if site.name in _DISTINCTIVE or (
                base.name == "accelerator" and site.name in _ACCELERATE
            ):
                return site.name
    return ""


def _is_ddp_step(site: Ref) -> bool:
    """Whether a backward pass is of a loss that a DDP or FSDP wrapper computed."""
    contexts = (n for n in site.frame.tree.ancestors(site.node) if isinstance(n, cst.With))
    if any("no_sync" in syntax.names_in(item) for node in contexts for item in node.items):
        return False
    for source in slices.sources(site, stop=lambda ref: isinstance(ref.node, cst.Lambda)):
        func = source.node.func if isinstance(source.node, cst.Call) else None
        holder, _, name = syntax.dotted(func).rpartition(".")
        if func and name and holder in ("", classes.self_name(source.frame)):
            wrappers = (value for value in source.at(func).values if isinstance(value, Made))
            made = (w.name for w in wrappers if not w.call.arg(None, "process_group"))
            if not {naming.DDP, naming.FSDP}.isdisjoint(made):
                return True
    return False


def _may_reach(index: Index, path: str, name: str, depth: int) -> bool:
    """By names alone, which spares parsing the many calls that only print or save."""
    if name in _NEEDS_CONTEXT:
        if any(index.mentions_near(path, word) for word in _NEEDS_CONTEXT[name]):
            return True
    elif name in _WORDS:
        return True
    defined = index.definitions_near(path, name) if depth else ()
    local = [unit for unit in defined if unit.path == path]
    if len(defined) > 3 or (name in naming.COMMON_ATTRIBUTES and depth < _DEEPEST):
        defined = tuple(local[:3])
    for unit in defined:
        if index.unit(unit).kind == "class":
            keys = [
                key
                for member, key in index.members(*unit)
                if member in ("__init__", "__post_init__")
            ]
            unit = unit._replace(key=keys[0]) if keys else unit
        callees = (callee for callee in index.called(unit) if callee != name or callee in _WORDS)
        if any(index.derived(_may_reach, unit.path, callee, depth - 1) for callee in callees):
            return True
    return False


def may_wait(site: Ref, depth: int = _DEEPEST) -> bool:
    """False if names alone show that a call reaches no collective."""
    func = cst.ensure_type(site.node, cst.Call).func
    is_variable = isinstance(func, cst.Name) and site.frame.scope.sees_local(func.value)
    return is_variable or site.session.index.derived(_may_reach, site.path, site.name, depth)


@remembered(())
def reached(site: Ref, rank: int, depth: int = _DEEPEST) -> tuple[Collective, ...]:
    """The collectives that a rank which makes this call is sure to join."""
    if not may_wait(site, depth):
        return ()
    if name := _direct(site, rank):
        return (Collective(name, (Step(site, f"`{name}` waits for every rank"),)),)
    return tuple({found.name: found for found in _inside(site, rank, depth)}.values())


def _inside(site: Ref, rank: int, depth: int) -> Iterator[Collective]:
    for target in calls.targets(site) if depth else ():
        frame = calls.frame_for(target)
        if (
            frame
            and target.direct
            and not (frame.scope.yields and "contextmanager" not in frame.scope.decorators)
        ):
            step = Step(site, f"calls `{frame.scope.name or 'a function'}`")
            yield from (
                Collective(name, (step, *trail)) for name, trail in _sure(frame, rank, depth)
            )


def _sure(frame: Frame, rank: int, depth: int) -> Iterator[Collective]:
    """Those that no test keeps the rank from, or that are made on both sides of one."""
    met: set[tuple[str, Guard]] = set()
    for inner in frame.calls:
        for found in reached(inner, rank, depth - 1):
            match [guard for guard in inner.guards if not passes(guard, rank)]:
                case []:
                    yield found
                case [guard] if (found.name, guard._replace(holds=not guard.holds)) in met:
                    yield found
                case [guard]:
                    met.add((found.name, guard))


def passes(guard: Guard, rank: int) -> bool:
    """Whether a test in a callee lets a rank through in a distributed run. A flag might not."""
    outcome = guards.truth(guard.test, guards.World(rank=rank))
    if outcome is not None:
        return outcome == guard.holds
    holder = guard.test.parent.node
    if isinstance(holder, cst.Assert):
        return True
    if isinstance(holder, cst.If) and not guard.holds:
        if any(isinstance(node, cst.Raise) for node in syntax.walk(holder.body)):
            return True
    names = syntax.names_in(guard.test.node) - {"self"}
    if guard.test.name == "isinstance" and (given := calls.arguments(guard.test).arg(0)):
        names = {value.name.rpartition(".")[2] for value in given.values if isinstance(value, Made)}
    is_negated = isinstance(guard.test.node, cst.UnaryOperation)
    is_switch = not isinstance(guard.test.node, cst.BooleanOperation) and guard.holds != is_negated
    name = guard.test.name
    is_a_setting = name not in guard.test.frame.scope.parameters or name.endswith("distributed")
    return (
        is_switch and is_a_setting and any(JOB_FLAG.fullmatch(n) and "eval" not in n for n in names)
    )
