"""PyTorch, Accelerate and `tf.data`."""

from __future__ import annotations

import re
from collections.abc import Iterable

from shardlint.analysis.concrete import syntax
from shardlint.backward import calls, classes, operators, slices
from shardlint.backward.models import function, method, naming
from shardlint.backward.refs import Call, Fact, Ref
from shardlint.backward.values import (
    Const,
    Count,
    Instance,
    Made,
    Rank,
    Unknown,
    closed_seq,
    is_none,
)

GLOBAL_RANKS = ("torch.distributed.get_rank", "horovod.torch.rank", "deepspeed.comm.get_rank")
WORLD_SIZES = ("torch.distributed.get_world_size", "horovod.torch.size")
_OF_A_MODULE = """
    T_destination add_module apply bfloat16 buffers call_super_init children compile cpu cuda double
    dump_patches eval extra_repr float forward get_buffer get_extra_state get_parameter
    get_submodule half ipu load_state_dict modules mtia named_buffers named_children named_modules
    named_parameters parameters requires_grad_ set_extra_state set_submodule share_memory state_dict
    to to_empty train training type xpu zero_grad
"""
_OF_DDP = """
    batched_grad_copy broadcast_bucket_size broadcast_buffers bucket_bytes_cap
    bucket_bytes_cap_default bucket_bytes_cap_list buffer_hook device device_ids device_mesh
    device_type dim find_unused_parameters forward_sync_buffers gather gradient_as_bucket_view
    is_multi_device_module join join_device join_hook join_process_group logger mixed_precision
    module modules_buffers named_module_buffers no_sync output_device parameters_to_ignore
    process_group reducer require_backward_grad_sync require_forward_param_sync scatter
    skip_all_reduce_unused_params static_graph to_kwargs use_side_stream_for_tensor_copies
    will_sync_module_buffers
"""
_OF_DATA_PARALLEL = """
    device_ids dim gather module output_device parallel_apply replicate scatter src_device_obj
"""
WRAPPER_MEMBERS = {
    naming.DDP: frozenset((_OF_A_MODULE + _OF_DDP).split()),
    "torch.nn.DataParallel": frozenset((_OF_A_MODULE + _OF_DATA_PARALLEL).split()),
}
# Their wrappers hand attributes on to the model.
_OTHER_ENGINES = (
    "DeepSpeedPlugin",
    "DummyOptim",
    "FullyShardedDataParallelPlugin",
    "deepspeed_plugin",
)
_DATA_LIBRARIES = ("tensorflow", "tensorflow_datasets", "grain")


def is_whole_world(call: Call, position: int | None) -> bool:
    """Whether a call's `group` is the default one."""
    group = call.arg(position, "group", "process_group")
    if group is None:
        return not call.is_open
    return group.name == "WORLD" or all(map(is_none, group.values))


@function(*GLOBAL_RANKS)
def _rank(call: Call, name: str) -> Iterable[Fact]:
    if not is_whole_world(call, 0):
        return [Fact(Unknown(call.site, "group"))]
    return [Fact(Rank((0, 1, 2, 3), "global")).noting(call.site, "the global rank")]


@function(*WORLD_SIZES)
def _world_size(call: Call, name: str) -> Iterable[Fact]:
    site = call.site
    return [
        Fact(
            Count(site.session.counts, site) if is_whole_world(call, 0) else Unknown(site, "group")
        )
    ]


@function("torch.distributed.is_initialized", "torch.distributed.is_available")
def _in_a_job(call: Call, name: str) -> Iterable[Fact]:
    return [Fact(operators.IN_A_JOB)]


@method("prepare", "prepare_model")
def _prepared(receiver: Fact, call: Call, name: str) -> Iterable[Fact] | None:
    """Accelerate wraps a model when there are several processes."""
    site, base = call.site, calls.receiver(call.site)
    is_named = isinstance(receiver.value, Unknown) and base and base.name == "accelerator"
    is_made = isinstance(receiver.value, Made) and receiver.value.name == "accelerate.Accelerator"
    if not (is_named or is_made) or call.is_open or call.keywords:
        return None
    if any(site.session.index.has_word(site.path, plugin) for plugin in _OTHER_ENGINES):
        return None
    wrapped = [site.holding(Made(naming.DDP, Call(site, (arg,)))) for arg in call.args]
    results = tuple(
        wrapper if _is_trained_model(arg) else site.part("opaque")
        for arg, wrapper in zip(call.args, wrapped, strict=True)
    )
    if results == (site.part("opaque"),) * len(results):
        return None
    whole = results[0].facts if len(results) == 1 else [Fact(closed_seq("tuple", results))]
    return [*whole, site.unknown]


def _is_trained_model(given: Ref) -> bool:
    """A frozen model is left as it is, and so is a dictionary of models."""
    name = re.escape(syntax.dotted(given.node) or "?")
    code = given.session.index.code(given.frame.tree.id)
    if re.search(rf"(?<![\w.]){name}(?:\.requires_grad_\(False|\[|\.(?:keys|values)\()", code):
        return False
    made = (value.cls for value in given.values if isinstance(value, Instance))
    return (
        given.name == "model"
        or bool(re.search(rf"(?<![\w.]){name}\.(?:(?:named_)?parameters|train)\(", code))
        or any("torch.nn.Module" in classes.library_bases(cls) for cls in made)
    )


@method("batch", "padded_batch")
def _batch(receiver: Fact, call: Call, name: str) -> Iterable[Fact] | None:
    site = call.site
    index = site.session.index
    if not any(index.imports_package(site.path, package) for package in _DATA_LIBRARIES):
        return None
    if isinstance(receiver.value, Made) or not (source := calls.receiver(site)):
        return [site.unknown]  # batches of batches
    if site in slices.assigned(site.frame, source.node, syntax.dotted(source.node)):
        return [site.unknown]  # the same, made by a loop
    repeats = (ref for ref in slices.sources(source) if ref.name == "repeat")
    if any(not _may_be_skipped(repeat, site) for repeat in repeats):
        call = Call(site, call.args[:1], (*call.keywords, ("endless", site)))
    return [Fact(Made(naming.BATCHED, call))]


def _may_be_skipped(repeat: Ref, site: Ref) -> bool:
    """Whether a `repeat` is behind a flag that some caller is shown to turn off."""
    flags = (guard for guard in repeat.guards if guard not in site.guards)
    values = ((value, holds) for test, holds in flags for value in test.values)
    return any(isinstance(value, Const) and bool(value.value) != holds for value, holds in values)


@method(
    "as_numpy_iterator", "cache", "prefetch", "repeat", "shuffle", "take", "with_options", "skip"
)
def _same_batches(receiver: Fact, call: Call, name: str) -> Iterable[Fact] | None:
    is_batched = isinstance(receiver.value, Made) and receiver.value.name == naming.BATCHED
    return [receiver] if is_batched else None
