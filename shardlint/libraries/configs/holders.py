"""Small libraries that load or keep a config, and show its keys as attributes."""

from __future__ import annotations

from functools import reduce

from shardlint.analysis.run import Run
from shardlint.analysis.values import NONE, Call, Unknown, Value
from shardlint.jobs.configs import trees
from shardlint.jobs.configs.files import Format
from shardlint.libraries.configs import arguments, contents, loading, python_files
from shardlint.libraries.configs.contents import Contents
from shardlint.libraries.registry import table

_BOX = "box.Box"
_FORMATS = {"yaml": Format.YAML, "json": Format.JSON, "toml": Format.TOML}


@table.function(*(f"{_BOX}.from_{name}" for name in _FORMATS))
def _box(run: Run, call: Call) -> Value:
    form = _FORMATS[call.name.rpartition("_")[2]]
    tree = loading.load(run, call.value(1, "filename"), form, call.site)
    if not isinstance(tree, dict):
        return Unknown(run.clock, call.site, free=True)
    return Contents(run, call, _BOX, is_from_file=True).value(tree)


@table.function("detectron2.config.LazyConfig.load")
def _lazy(run: Run, call: Call) -> Value:
    module = python_files.module(run, call.value(0, "filename"), call)
    if module is None:
        return Unknown(run.clock, call.site, free=True)
    return run.apply(run.lib(_BOX), call.site, run.map(run.entries(module)))


@table.function("sconf.Config")
def _sconf(run: Run, call: Call) -> Value:
    """A program that calls `argv_update` has its launch's options put in there."""
    given = [*filter(None, [call.value(None, "default")]), *(arg.value for arg in call.args)]
    found = [
        contents.table_of(run, each) or loading.load(run, each, Format.OMEGACONF, call.site)
        for each in given
    ]
    if not found or None in found:
        return Unknown(run.clock, call.site, free=True)
    return Contents(run, call, _BOX).value(reduce(trees.merged, found))


@table.function(f"{_BOX}.argv_update")
def _with_options(run: Run, call: Call) -> Value:
    """An option names the end of a key's path."""
    held = contents.tree_of(run, call.receiver)
    for flag, words in arguments.flags(arguments.of(run, call.value(0, "argv"))).every:
        end = tuple(flag.split("."))
        for keys, _ in trees.leaves(held) if words else ():
            if keys[-len(end) :] == end:
                tree = trees.nested(keys, arguments.literal(run, words[0].value(run)))
                contents.pour(run, tree, call.receiver, Contents(run, call, _BOX))
    return NONE


@table.observer("wandb.init")
def _tracked(run: Run, call: Call) -> None:
    """A program that is made for sweeps reads its settings back from `wandb.config`."""
    given = call.value(None, "config")
    if given and (tree := contents.table_of(run, given)):
        run.store(run.lib("wandb"), "config", Contents(run, call, _BOX).value(tree))
