"""yacs and mmengine: configs that files are merged into, and whose files name their bases."""

from __future__ import annotations

from posixpath import dirname, join, normpath

from shardlint.analysis.run import Run
from shardlint.analysis.values import NONE, Call, Const, Instance, Made, Map, Seq, Unknown, Value
from shardlint.jobs.configs import limits, trees
from shardlint.jobs.configs.files import Format
from shardlint.jobs.configs.trees import ConfigError, Tree
from shardlint.libraries.configs import arguments, contents, loading
from shardlint.libraries.configs.contents import Contents
from shardlint.libraries.python import objects
from shardlint.libraries.registry import table

NODE, CONFIG = "yacs.config.CfgNode", "mmengine.Config"
_BASES = ("_BASE_", "_base_")

table.aliases |= {
    **dict.fromkeys(("fvcore.common.config.CfgNode", "detectron2.config.CfgNode"), NODE),
    "detectron2.config.get_cfg": NODE,
    **dict.fromkeys(("mmcv.Config", "mmengine.config.Config", "mmcv.utils.Config"), CONFIG),
}


def _with_bases(run: Run, path: str, call: Call, above: tuple[str, ...] = ()) -> Tree | None:
    if path in above or len(above) > limits.DEPTH:
        loading.unread(run, ConfigError(path, "it is its own base"), call.site)
        return None
    is_python = path.endswith(".py") and run.index.has_file(path)
    own = loading.read(run, path, Format.PYTHON if is_python else Format.OMEGACONF, call.site)
    if own is not None and is_python:
        names = run.entries(run.import_file(path)).items()
        own = {k: contents.tree_of(run, v) for k, v in names if not str(k).startswith("__")}
    if not isinstance(own, dict):
        return None
    tree: Tree = {}
    for name in (name for key in _BASES for name in _names(own.get(key))):
        base = _with_bases(run, normpath(join(dirname(path), name)), call, (*above, path))
        if base is None:
            return None
        tree = trees.merged(tree, base)
    return trees.merged(tree, {key: inner for key, inner in own.items() if key not in _BASES})


def _names(tree: Tree) -> list[str]:
    if isinstance(tree, (list, Seq)):
        items = tree if isinstance(tree, list) else tree.items.placed
        return [name for item in items for name in _names(item)]
    name = tree.value if isinstance(tree, Const) else trees.plain(tree)
    return [name] if isinstance(name, str) and name else []


def _read(run: Run, call: Call, form: Format) -> Tree | None:
    given = call.value(0, "cfg_filename", "filename")
    path = given and loading.file(run, given, form, call.site)
    return _with_bases(run, path, call) if path else None


@table.function(f"{CONFIG}.fromfile")
def _from_file(run: Run, call: Call) -> Value:
    tree = _read(run, call, Format.PYTHON)
    if tree is None:
        return Unknown(run.clock, call.site, free=True)
    return Contents(run, call, CONFIG).value(tree)


@table.function(f"{NODE}.merge_from_file")
def _merge_file(run: Run, call: Call) -> Value:
    return _merged(run, call, _read(run, call, Format.YAML))


@table.function(f"{NODE}.merge_from_other_cfg", f"{CONFIG}.merge_from_dict")
def _merge_other(run: Run, call: Call) -> Value:
    tree: Tree = {}
    for key, inner in (contents.table_of(run, call.value(0)) or {}).items():
        tree = trees.merged(tree, trees.nested(str(key).split("."), inner))
    return _merged(run, call, tree)


@table.function(f"{NODE}.merge_from_list")
def _merge_list(run: Run, call: Call) -> Value:
    given = arguments.of(run, call.value(0, "cfg_list") or run.seq("list", ()))
    tree: Tree = {}
    for key, value in zip(given[::2], given[1::2], strict=False):
        meant = arguments.literal(run, value.value(run))
        tree = trees.merged(tree, trees.nested(key.head.split("."), meant))
    return _merged(run, call, tree)


def _merged(run: Run, call: Call, tree: Tree | None) -> Value:
    if isinstance(call.receiver, (Made, Instance, Map)):
        contents.pour(run, tree, call.receiver, Contents(run, call, call.name.rpartition(".")[0]))
    return NONE


@table.function(f"{NODE}.clone", f"{CONFIG}.copy")
def _clone(run: Run, call: Call) -> Value:
    return objects.copied(run, call.receiver, contents.DEEPEST)


table.function(f"{NODE}.freeze", f"{NODE}.defrost")(lambda run, call: NONE)
