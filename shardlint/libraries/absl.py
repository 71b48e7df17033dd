"""absl's flags, and the config files of ml_collections that a flag names."""

from __future__ import annotations

from functools import partial
from posixpath import dirname, join, normpath

from shardlint.analysis import limits
from shardlint.analysis.run import Run
from shardlint.analysis.state import Lazy
from shardlint.analysis.values import NONE, Call, Made, Unknown, Value, constant
from shardlint.libraries.argparse import setting
from shardlint.libraries.registry import table

FLAGS = "absl.flags.FLAGS"
_CONFIG_FILE = "absl.flags.DEFINE_config_file"
_KINDS = ("bool", "boolean", "enum", "float", "integer", "list", "multi_string", "string")

table.packages |= {"absl", "ml_collections"}
table.aliases |= {
    "ml_collections.config_dict.ConfigDict": "ml_collections.ConfigDict",
    "ml_collections.config_dict.FrozenConfigDict": "ml_collections.ConfigDict",
    "ml_collections.config_dict.config_dict": "ml_collections.config_dict",
    "ml_collections.config_dict.create": "ml_collections.ConfigDict",
    "ml_collections.FrozenConfigDict": "ml_collections.ConfigDict",
    "ml_collections.config_flags.DEFINE_config_file": _CONFIG_FILE,
    "ml_collections.config_flags.config_flags": "ml_collections.config_flags",
    "tensorflow.app.flags": "absl.flags",
    "tensorflow.flags": "absl.flags",
    "tensorflow.app.run": "absl.app.run",
}


def _define(run: Run, call: Call, value: Lazy) -> Value:
    holder = Made(run.clock, "absl.flags.FlagHolder", call, cells={"value": value})
    if isinstance(name := constant(call.value(0, "name")), str):
        run.lib(FLAGS).cells[name] = value
    return holder


@table.function(*(f"absl.flags.DEFINE_{kind}" for kind in _KINDS))
def _flag(run: Run, call: Call) -> Value:
    name, default = str(constant(call.value(0, "name"))), call.value(1, "default")
    kind = run.lib("int") if call.name.endswith(("integer", "float")) else None
    is_required = constant(default) is None  # mostly marked so in a later line
    return _define(
        run,
        call,
        Lazy(partial(setting, run, name, None if is_required else default, call.site, kind)),
    )


@table.attribute(f"{FLAGS}.__getattr__")
def _undeclared(run: Run, call: Call) -> Value:
    """A module that has not been loaded yet may define it."""
    name, flags = constant(call.value(0)), run.lib(FLAGS)
    for path in run.index.imported_with(run.site.path, name):
        if name not in flags.cells:
            run.import_file(path)
    flags.cells.setdefault(
        name, run.by_convention(name, call.site) or Unknown(0, call.site, free=True)
    )
    return run.load(flags, name)


@table.function(_CONFIG_FILE)
def _config_flag(run: Run, call: Call) -> Value:
    run.libraries.cells.setdefault(_CONFIG_FILE, []).append(call)
    return _define(run, call, Lazy(partial(_config, run, call)))


def _config(run: Run, call: Call) -> Value:
    """A script's only flag is run with each of its files. Several take their defaults."""
    path = run.config_file if len(run.libraries.cells[_CONFIG_FILE]) == 1 else ""
    if not path and isinstance(default := constant(call.value(1, "default")), str):
        stem = default.partition(":")[0].removesuffix(".py")
        stems = (normpath(join(folder, stem)) for folder in (dirname(call.site.path), ""))
        path = next(filter(None, map(run.index.module_file, stems)), "")
    if path:
        with (
            run.allowance(limits.IMPORT_STEPS, limits.PROGRAM_DEPTH, call.site),
            run.beforehand(call.site),
        ):
            return run.apply(
                run.attribute(run.import_file(path), "get_config", call.site), call.site
            )
    return Unknown(0, call.site, free=True)


@table.function("ml_collections.ConfigDict.lock", "ml_collections.ConfigDict.unlock")
@table.function("ml_collections.ConfigDict.copy_and_resolve_references")
def _same(run: Run, call: Call) -> Value:
    return call.receiver


@table.function("absl.app.run")
def _run(run: Run, call: Call) -> Value:
    if main := call.value(0, "main"):
        run.apply(main, call.site, Unknown(run.clock, call.site, free=True))
    return NONE
