"""absl's flags, and mlxu's short way to define them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from shardlint.analysis.run import Run
from shardlint.analysis.state import Lazy
from shardlint.analysis.values import (
    NONE,
    Arg,
    Call,
    Const,
    Lib,
    Made,
    Seq,
    Text,
    Unknown,
    Value,
    constant,
)
from shardlint.libraries.configs import arguments, options
from shardlint.libraries.configs.arguments import Argument
from shardlint.libraries.registry import table

FLAGS = "absl.flags.FLAGS"
_KINDS = """
    bool boolean enum float integer list multi_float multi_integer multi_string spaceseplist string
"""
_BY_TYPE = {"bool": "bool", "float": "float", "int": "integer", "str": "string"}

table.packages |= {"absl"}
table.aliases |= {
    "tensorflow.app.flags": "absl.flags",
    "tensorflow.flags": "absl.flags",
    "tensorflow.app.run": "absl.app.run",
    "mlxu.run": "absl.app.run",
}


def given(run: Run, name: object) -> list[Argument]:
    """The launch's value for a flag, each time that it gives one."""
    every = arguments.flags(arguments.of(run)).every
    return [words[0] for flag, words in every if flag == name and words]


def define(run: Run, call: Call, value: Callable[[], Value]) -> Value:
    cell = Lazy(value)
    if isinstance(name := constant(call.value(0, "name")), str):
        run.lib(FLAGS).cells[name] = cell
    return Made(run.clock, "absl.flags.FlagHolder", call, cells={"value": cell})


@table.function(*(f"absl.flags.DEFINE_{kind}" for kind in _KINDS.split()))
def _flag(run: Run, call: Call) -> Value:
    return define(run, call, partial(_value, run, call))


def _value(run: Run, call: Call) -> Value:
    name, default = str(constant(call.value(0, "name"))), call.value(1, "default")
    kind = call.name.removeprefix("absl.flags.DEFINE_")
    number = run.lib("float" if "float" in kind else "int")
    is_number = kind.endswith(("integer", "float"))
    values = [word.value(run) for word in given(run, name)]
    if kind.startswith("bool"):
        named = arguments.flags(arguments.of(run)).named
        switches = [Const(flag == name) for flag in (name, f"no{name}") if flag in named]
        meant = (arguments.literal(run, value) for value in values)
        values = [*switches, *(each for each in meant if not isinstance(constant(each), str))]
    elif is_number:
        values = [run.apply(number, call.site, value) for value in values]
    if not values:
        is_required = constant(default) is None  # mostly marked so in a later line
        default = None if is_required else default
        return options.setting(run, name, default, call.site, number if is_number else None)
    if kind.startswith("multi"):
        return run.seq("list", values, call.site)
    if kind.endswith("list"):
        split = run.attribute(values[-1], "split", call.site)
        return run.apply(split, call.site, *[Const(",")] * (kind == "list"))
    return options.given(run, name, values[-1], call.site)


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


@table.function("absl.app.run")
def _run(run: Run, call: Call) -> Value:
    if main := call.value(0, "main"):
        rest = arguments.flags(arguments.of(run)).positional
        run.apply(main, call.site, arguments.as_list(run, rest, call, Text(0, free=True)))
    return NONE


@table.function("mlxu.define_flags_with_default")
def _defined_by_defaults(run: Run, call: Call) -> Value:
    for name, (default, site) in call.keywords.items():
        if isinstance(default, Seq) and default.items.placed:  # with its help
            default = default.items.placed[0]
        kind = _BY_TYPE.get(type(constant(default)).__name__, "string")
        if isinstance(default, Lib):  # only a type
            kind, default = _BY_TYPE.get(default.name, "string"), NONE
        definer = f"absl.flags.DEFINE_{kind}"
        if isinstance(default, Made):
            definer = "ml_collections.config_flags.DEFINE_config_dict"
        run.call(run.lib(definer), Call(site, (Arg(Const(name), site), Arg(default, site))))
    defaults = run.map({name: arg.value for name, arg in call.keywords.items()})
    return run.seq("tuple", (run.lib(FLAGS), defaults))
