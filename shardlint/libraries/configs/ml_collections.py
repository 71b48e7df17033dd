"""ml_collections: its `ConfigDict`, and the flags that name one or set its fields."""

from __future__ import annotations

from functools import partial
from posixpath import dirname

from shardlint.analysis import limits
from shardlint.analysis.run import Run
from shardlint.analysis.state import Lazy
from shardlint.analysis.values import NONE, Call, Const, Made, Unknown, Value, constant, part_of
from shardlint.jobs.configs import files, trees
from shardlint.jobs.configs.files import Format
from shardlint.jobs.configs.trees import Tree
from shardlint.libraries.configs import absl, arguments, choices, contents, loading, options, paths
from shardlint.libraries.configs.arguments import Argument
from shardlint.libraries.configs.contents import Contents
from shardlint.libraries.python import objects
from shardlint.libraries.registry import table
from shardlint.project.mentions import DEFINES

CONFIG = "ml_collections.ConfigDict"
_FLAGS = "ml_collections.config_flags"
_CONFIG_FILE = f"{_FLAGS}.DEFINE_config_file"

table.packages |= {"ml_collections"}
table.aliases |= {
    "ml_collections.config_dict.ConfigDict": CONFIG,
    "ml_collections.config_dict.FrozenConfigDict": CONFIG,
    "ml_collections.config_dict.config_dict": "ml_collections.config_dict",
    "ml_collections.config_dict.create": CONFIG,
    "ml_collections.config_dict.FieldReference": "ml_collections.FieldReference",
    "ml_collections.FrozenConfigDict": CONFIG,
    f"{_FLAGS}.config_flags": _FLAGS,
    "mlxu.config_dict": CONFIG,
}
table.passing("ml_collections.FieldReference", keyword="default")


@table.function(_CONFIG_FILE)
def _file_flag(run: Run, call: Call) -> Value:
    run.libraries.cells.setdefault(_CONFIG_FILE, []).append(call)
    return absl.define(run, call, lambda: _overridden(run, call, _from_file(run, call)))


@table.function(f"{_FLAGS}.DEFINE_config_dict", f"{_FLAGS}.DEFINE_config_dataclass")
def _config_flag(run: Run, call: Call) -> Value:
    config = call.value(1, "config") or run.unknown(call.site)
    return absl.define(run, call, lambda: _overridden(run, call, _with_switches(run, call, config)))


def _with_switches(run: Run, call: Call, config: Value) -> Value:
    """Each field is a flag, so with no launch a test on a switch goes both ways."""
    if isinstance(config, Made) and not contents.is_fixed(run):
        with run.beforehand(call.site):
            _open_switches(run, call, config, contents.DEEPEST)
    return config


def _open_switches(run: Run, call: Call, config: Made, depth: int) -> None:
    for key, value in run.entries(config).items():
        if isinstance(constant(value), bool):
            run.store(config, key, run.option(value, call.site))
        elif isinstance(value, Made) and value.name == CONFIG and depth:
            _open_switches(run, call, value, depth - 1)


def _from_file(run: Run, call: Call) -> Value:
    """A script's only flag is run with each of its files. Several take their defaults."""
    launched = [word.value(run) for word in absl.given(run, constant(call.value(0, "name")))]
    named = launched[-1] if launched else call.value(1, "default") or NONE
    name, colon, variant = (paths.spelling(run, named).default or "").partition(":")
    name, folders = paths.folders(run, name)
    path = name and files.find(run.index, name, [dirname(call.site.path), *folders])
    if not launched and len(run.libraries.cells[_CONFIG_FILE]) == 1:
        if run.config_file:
            path, colon = run.config_file, ""
        if run.is_program and not (run.launch.at or run.index.config_files(run.site.path)):
            choices.want(run, partial(_shared, run), is_blind=not path)
    if path and path.endswith(".py"):
        loading.read(run, path, Format.PYTHON, call.site)
        given: list[Value] = [Const(variant)] * bool(colon)
        if given and isinstance(named, Const):
            given = [part_of(named, len(named.value) - len(variant), len(named.value))]
        with (
            run.allowance(limits.IMPORT_STEPS, limits.PROGRAM_DEPTH, call.site),
            run.beforehand(call.site),
        ):
            make = run.attribute(run.import_file(path), "get_config", call.site)
            return run.apply(make, call.site, *given)
    return Unknown(0, call.site, free=True)


def _shared(run: Run) -> list[choices.Candidate]:
    """The files that fit a script which is not the only one of its folder to take them."""
    found = choices.fitting(run, paths.Spelling(None, paths.ANY), None, Format.PYTHON)
    return [each for each in found if run.index.has_name(each.name, DEFINES + "get_config")]


def _overridden(run: Run, call: Call, config: Value) -> Value:
    """With each `--config.a.b=value` of the launch."""
    prefix = f"{constant(call.value(0, 'name'))}."
    tree: Tree = {}
    for flag, words in arguments.flags(arguments.of(run)).every:
        if flag.startswith(prefix):
            keys = flag.removeprefix(prefix).split(".")
            value = Lazy(partial(_meaning, run, call, keys[-1], words))
            tree = trees.merged(tree, trees.nested(keys, value))
    if tree and isinstance(config, Unknown):
        config = Contents(run, call, CONFIG, born=0).value({})
    with run.beforehand(call.site):
        contents.pour(run, tree, config, Contents(run, call, CONFIG))
    return config


def _meaning(run: Run, call: Call, name: str, words: list[Argument]) -> Value:
    meant = arguments.literal(run, words[0].value(run)) if words else Const(True)
    return options.given(run, name, meant, call.site)


@table.function(f"{CONFIG}.lock", f"{CONFIG}.unlock")
def _same(run: Run, call: Call) -> Value:
    return call.receiver


@table.function(f"{CONFIG}.copy_and_resolve_references")
def _copy(run: Run, call: Call) -> Value:
    return objects.copied(run, call.receiver, contents.DEEPEST)


@table.function(f"{CONFIG}.get_ref", f"{CONFIG}.get_oneway_ref")
def _reference(run: Run, call: Call) -> Value | None:
    """It has the value of the moment, and does not follow a later one."""
    key = call.value(0, "key")
    return key and run.item(call.receiver, key, call.site)


@table.function(f"{CONFIG}.update")
def _update(run: Run, call: Call) -> Value | None:
    """Unlike a dictionary's, it goes into the configs inside."""
    tree = contents.table_of(run, call.value(0))
    if tree is None or call.keywords:
        return None
    contents.pour(run, tree, call.receiver, Contents(run, call, CONFIG))
    return NONE


@table.function("mlxu.update_config_dict")
def _updated(run: Run, call: Call) -> Value | None:
    config, updates = call.value(0, "config"), call.value(1, "updates") or NONE
    if not isinstance(config, Made):
        return None

    def of(given: Value) -> Value:
        made = objects.copied(run, config, contents.DEEPEST)
        contents.pour(run, contents.tree_of(run, given), made, Contents(run, call, CONFIG))
        return given if isinstance(given, Unknown) else made

    return run.each(updates, call.site, of)
