"""The canonical names of library functions, and the groups that they fall into."""

from __future__ import annotations

import re
from functools import cache

from shardlint.libraries import names as launchers

compiled = cache(re.compile)

# These are known by their models, even in a project that holds their source.
LIBRARIES = frozenset(
    ["absl", "accelerate", "flax", "jax", "numpy", "optax", "orbax", "tensorflow", "torch", "tqdm"]
)

_ALIASES = {
    "accelerate.accelerator.Accelerator": "accelerate.Accelerator",
    "apex.parallel.DistributedDataParallel": "torch.nn.parallel.DistributedDataParallel",
    "equinox.filter_grad": "jax.grad",
    "equinox.filter_value_and_grad": "jax.value_and_grad",
    "flax.nnx.grad": "jax.grad",
    "flax.nnx.pmap": "jax.pmap",
    "flax.nnx.value_and_grad": "jax.value_and_grad",
    "jax.NamedSharding": "jax.sharding.NamedSharding",
    "jax.P": "jax.sharding.PartitionSpec",
    "jax.experimental.PartitionSpec": "jax.sharding.PartitionSpec",
    "jax.experimental.maps.Mesh": "jax.sharding.Mesh",
    "jax.experimental.pjit.pjit": "jax.jit",
    "jax.experimental.shard_map.shard_map": "jax.shard_map",
    "jax.host_count": "jax.process_count",
    "jax.host_id": "jax.process_index",
    "jax.tree_map": "jax.tree.map",
    "jax.tree_multimap": "jax.tree.map",
    "jax.tree_util.Partial": "functools.partial",
    "jax.tree_util.tree_map": "jax.tree.map",
    "jax.tree_util.tree_multimap": "jax.tree.map",
    "ml_collections.config_dict.ConfigDict": "ml_collections.ConfigDict",
    "ml_collections.config_dict.config_dict.ConfigDict": "ml_collections.ConfigDict",
    "ml_collections.config_dict.FrozenConfigDict": "ml_collections.FrozenConfigDict",
    "ml_collections.config_flags.DEFINE_config_file": "absl.flags.DEFINE_config_file",
    "ml_collections.config_flags.config_flags": "ml_collections.config_flags",
    "tensorflow.app.flags": "absl.flags",
    "tensorflow.flags": "absl.flags",
    "torch.distributed.distributed_c10d": "torch.distributed",
    "torch.distributed.fsdp.fully_sharded_data_parallel": "torch.distributed.fsdp",
    "torch.nn.parallel.DataParallel": "torch.nn.DataParallel",
    "torch.nn.parallel.data_parallel.DataParallel": "torch.nn.DataParallel",
    "torch.nn.parallel.distributed": "torch.nn.parallel",
    "torch.utils.data.dataloader": "torch.utils.data",
    "torch.utils.data.dataset": "torch.utils.data",
    "torch.utils.data.distributed": "torch.utils.data",
    "torch.utils.data.sampler": "torch.utils.data",
    "torchdata.stateful_dataloader.StatefulDataLoader": "torch.utils.data.DataLoader",
    "tqdm.auto": "tqdm",
    "tqdm.autonotebook": "tqdm",
    "tqdm.notebook": "tqdm",
    "tree.map_structure": "jax.tree.map",
}

PMAP = "jax.pmap"
SHARD_MAP = "jax.shard_map"
DDP = "torch.nn.parallel.DistributedDataParallel"
FSDP = "torch.distributed.fsdp.FullyShardedDataParallel"
DATA_LOADER = "torch.utils.data.DataLoader"
SAMPLER = "torch.utils.data.DistributedSampler"
SEGMENT = "multiprocessing.shared_memory.SharedMemory"
TRAIN_STATE = "flax.training.train_state.TrainState.create"
BATCHED = "tensorflow.data.Dataset.batch"
CONFIG_DICT = "ml_collections.ConfigDict"
NAMED_TUPLE = "collections.namedtuple"
GRADIENT = "gradient"

MODEL_WRAPPERS = frozenset({DDP, "torch.nn.DataParallel"})
COMPILERS = frozenset({"jax.jit", "jax.checkpoint", "jax.remat", "flax.nnx.jit", "torch.compile"})
MAPPERS = frozenset({PMAP, SHARD_MAP, "jax.vmap"})
DIFFERENTIATORS = frozenset({"jax.grad", "jax.value_and_grad"})
WRAPPERS = COMPILERS | MAPPERS | DIFFERENTIATORS
NAMESPACES = frozenset(
    {
        "argparse.Namespace",
        CONFIG_DICT,
        "types.SimpleNamespace",
        "easydict.EasyDict",
        "ml_collections.config_dict.create",
        "munch.Munch",
        "omegaconf.OmegaConf.create",
    }
)
DEFAULTS = ("pydantic.Field", "typer.Argument", "typer.Option")  # take the default first
_OBJECTS = frozenset(
    {
        *(
            *WRAPPERS,
            *MODEL_WRAPPERS,
            *NAMESPACES,
            FSDP,
            DATA_LOADER,
            SAMPLER,
            SEGMENT,
            TRAIN_STATE,
            NAMED_TUPLE,
        ),
        *("accelerate.Accelerator", "accelerate.PartialState", "operator.itemgetter"),
        *("jax.make_mesh", "jax.sharding.Mesh", "jax.sharding.NamedSharding"),
        *("jax.sharding.PartitionSpec", "jax.sharding.PositionalSharding"),
        *("torch.utils.data.BatchSampler", "torch.utils.data.TensorDataset"),
    }
)
_OBJECT_FAMILIES = re.compile(
    r"absl\.flags\.DEFINE_\w+|optax\.(?!apply_updates|\w*(?:loss|entropy|_norm$))\w+"
    r"|orbax\.checkpoint\.\w*(?:Checkpointer|CheckpointManager)"
)
_ARRAY_FUNCTIONS = re.compile(
    r"(?:(numpy)(?:\.random|\.linalg)?|(jax)\.(?:numpy|nn|lax|random)"
    r"|(torch)(?:\.nn\.functional)?)\.(?!load$|compile$)[a-z]\w*"
)

PLAIN_DECORATORS = frozenset(
    [
        "abstractmethod",
        "cache",
        "cached_property",
        "classmethod",
        "compact",
        "contextmanager",
        "inference_mode",
        "lru_cache",
        "no_grad",
        "override",
        "property",
        "setter",
        "staticmethod",
        "wraps",
    ]
)
# JAX's transformations, under the names that other libraries give their own versions too.
TRANSFORMS = re.compile(
    r"(?:filter_)?(?:(?:value_and_)?grad|[vpx]map|jac(?:fwd|rev|obian)|hessian|scan|vectorize)"
)

# Too many library objects have these for a project's class to be guessed from one.
COMMON_ATTRIBUTES = frozenset(
    {
        *(name for kind in (list, dict, str, set) for name in dir(kind)),
        *[
            "apply",
            "args",
            "backward",
            "close",
            "config",
            "cpu",
            "cuda",
            "data",
            "dataset",
            "detach",
            "device",
            "dtype",
            "eval",
            "forward",
            "grad",
            "info",
            "init",
            "item",
            "load",
            "log",
            "max",
            "mean",
            "min",
            "model",
            "module",
            "name",
            "ndim",
            "numpy",
            "parameters",
            "params",
            "path",
            "read",
            "reshape",
            "run",
            "save",
            "shape",
            "size",
            "squeeze",
            "state",
            "state_dict",
            "step",
            "sum",
            "to",
            "tolist",
            "train",
            "type",
            "value",
            "view",
            "weight",
            "write",
        ],
    }
)

PRINTERS = frozenset({"debug", "format", "info", "log", "print", "warning"})

GLOBAL_RANK_VARIABLES = frozenset(launchers.RANK_VARIABLES)
LOCAL_RANK_VARIABLES = frozenset(launchers.LOCAL_RANK_VARIABLES)
SIZE_VARIABLES = frozenset(launchers.SIZE_VARIABLES)
LAUNCHER_VARIABLES = GLOBAL_RANK_VARIABLES | LOCAL_RANK_VARIABLES | SIZE_VARIABLES


def canonical(name: str) -> str:
    if name in _ALIASES:
        return _ALIASES[name]
    head, dot, tail = name.rpartition(".")
    return _ALIASES.get(name := canonical(head) + dot + tail, name) if head else name


def spellings(name: str) -> list[str]:
    """The name, and the others that mean the same."""
    return [name, *(alias for alias, meaning in _ALIASES.items() if meaning == name)]


def is_object(name: str) -> bool:
    """Whether what this function returns is worth knowing by its call."""
    return name in _OBJECTS or bool(_OBJECT_FAMILIES.fullmatch(name))


def is_modelled(name: str) -> bool:
    return is_object(name) or name in ("jax.device_count", "jax.local_device_count")


def array_library(name: str) -> str:
    found = _ARRAY_FUNCTIONS.fullmatch(name)
    return found[found.lastindex or 0] if found else ""
