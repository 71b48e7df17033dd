"""argparse: an option's default is a size that users run with, and a test of it goes both ways."""

from __future__ import annotations

from functools import partial

from shardlint.analysis.contexts import Site
from shardlint.analysis.run import Run
from shardlint.analysis.state import Lazy
from shardlint.analysis.values import (
    MISSING,
    NONE,
    REST,
    Call,
    Const,
    Instance,
    Items,
    Lib,
    Made,
    Move,
    Number,
    Unknown,
    Value,
    constant,
    noted,
)
from shardlint.libraries.python import containers, records
from shardlint.libraries.registry import table

PARSER = "argparse.ArgumentParser"
_DECLARED, _DEFAULTS = ("declared",), ("defaults",)

table.aliases |= {"configargparse.ArgumentParser": PARSER, "configargparse.ArgParser": PARSER}


def setting(
    run: Run, name: str, default: Value | None, site: Site, kind: Value | None = None
) -> Value:
    """What an option may be, where None for a default means that it has to be given."""
    other = run.by_convention(name, site)
    if other and name.lower().endswith("local_rank"):  # the launcher gives it
        other = noted(other, site, name, Move.OPTION)
        return run.choice(run.where(lambda world: world.devices > 1), other, default or other)
    if name == "rank" and constant(default) not in (None, -1, 0):
        other = None  # of an adapter
    if other is None and isinstance(kind, Lib) and kind.name in ("int", "float"):
        other = Number(0, site, free=True, type_name=kind.name)
    if default is None:
        return noted(other or Unknown(0, site, free=True), site, name, Move.OPTION)
    if (
        isinstance(constant(default), str)
        and isinstance(kind, Lib)
        and kind.name in ("int", "float")
    ):
        default = run.apply(kind, site, default)
    return noted(run.option(default, site, other), site, name, Move.OPTION)


def _cells(parser: Value, key: tuple[str]) -> dict[str, object]:
    assert isinstance(parser, (Made, Instance))
    found: dict[str, object] = parser.cells.setdefault(key, {})
    return found


@table.function(PARSER)
def _parser(run: Run, call: Call) -> Value:
    made = Made(run.clock, PARSER, call)
    parents = call.arg(None, "parents")
    for parent in run.items(*parents).placed if parents else ():
        if isinstance(parent, Made):
            _cells(made, _DECLARED).update(_cells(parent, _DECLARED))
    return made


_PARTS = ("add_argument_group", "add_mutually_exclusive_group", "add_subparsers", "add_parser")


@table.function(*(f"{PARSER}.{name}" for name in _PARTS))
def _part(run: Run, call: Call) -> Value:
    return call.receiver


@table.function(f"{PARSER}.add_argument")
def _add_argument(run: Run, call: Call) -> Value:
    flags = [flag for arg in call.args if isinstance(flag := constant(arg.value), str)]
    longest = next((flag for flag in flags if flag.startswith("--")), flags[0] if flags else "")
    name = constant(call.value(None, "dest"))
    name = name if isinstance(name, str) else longest.lstrip("-").replace("-", "_")
    _cells(call.receiver, _DECLARED).setdefault(name, call)
    return NONE


@table.function(f"{PARSER}.set_defaults")
def _set_defaults(run: Run, call: Call) -> Value:
    defaults = _cells(call.receiver, _DEFAULTS)
    defaults.update({name: arg.value for name, arg in call.keywords.items()})
    if call.more_keywords:  # as from a config file
        defaults[""] = MISSING
    return NONE


def _value(
    run: Run, name: str, declared: Call, default: Value | None, is_overridden: bool
) -> Value:
    action, site = constant(declared.value(None, "action")), declared.site
    default = default or declared.value(None, "default")
    if action in ("store_true", "store_false"):
        return setting(run, name, default or Const(action == "store_false", (site,)), site)
    is_positional = not str(constant(declared.value(0))).startswith("-")
    is_required = is_positional or constant(declared.value(None, "required")) is True
    if is_overridden or declared.more_keywords or (is_required and default is None):
        default = None
    elif default is None:
        default = Const(None, (site,))
    nargs = constant(declared.value(None, "nargs") or Const("?"))
    if nargs == "?" and action != "append":
        return setting(run, name, default, site, declared.value(None, "type"))
    several = run.seq("list", Items((), Unknown(0, site, free=True)), site)
    return several if default is None else run.option(default, site, several)


@table.function(f"{PARSER}.parse_args", f"{PARSER}.parse_known_args")
def _parse(run: Run, call: Call) -> Value:
    made = records.namespace(run, Call(call.site, name="argparse.Namespace"))
    containers.as_record(made)
    defaults = _cells(call.receiver, _DEFAULTS)
    made.cells.update({name: Unknown(0, call.site, free=True) for name in defaults if name})
    for name, declared in _cells(call.receiver, _DECLARED).items():
        default = defaults.get(name)
        assert isinstance(declared, Call) and (default is None or isinstance(default, Value))
        made.cells[name or REST] = Lazy(
            partial(_value, run, name, declared, default, "" in defaults)
        )
    if call.name.endswith("parse_args"):
        return made
    return run.seq("tuple", (made, Unknown(run.clock, call.site, free=True)))


@table.function(f"{PARSER}.error", f"{PARSER}.exit")
def _error(run: Run, call: Call) -> Value:
    run.stop(call.site, "SystemExit")
    return NONE


@table.function("transformers.HfArgumentParser")
def _of_dataclasses(run: Run, call: Call) -> Value:
    return Made(run.clock, call.name, call)


@table.function("transformers.HfArgumentParser.parse_args_into_dataclasses")
def _into_dataclasses(run: Run, call: Call) -> Value | None:
    assert isinstance(call.receiver, Made)
    given = call.receiver.call.value(0, "dataclass_types")
    classes = getattr(getattr(given, "items", None), "placed", [given] if given else [])
    made = [run.apply(run.lib("tyro.cli"), call.site, cls) for cls in classes]
    return run.seq("tuple", made) if made and not call.keywords else None
