"""draccus and its kin: a dataclass that is filled from a config file and the command line."""

from __future__ import annotations

from functools import partial

from shardlint.analysis.run import Run
from shardlint.analysis.values import Call, Class, Function, Native, Value, constant, is_none
from shardlint.jobs.configs.files import Format
from shardlint.libraries.configs import arguments, contents, loading, signatures
from shardlint.libraries.registry import table

_CHOICES = ("draccus.ChoiceRegistry", "draccus.PluginRegistry")

table.aliases |= {"pyrallis": "draccus", "draccus.argparsing": "draccus"}


@table.function("draccus.parse", "simple_parsing.parse")
def _parse(run: Run, call: Call) -> Value | None:
    target, default = call.value(0, "config_class"), call.value(1, "config_path")
    if not isinstance(target, Class):
        return None
    # A program that passes on a filtered `sys.argv` passes on what it does not know itself.
    words = arguments.of(run, call.value(2, "args")) or arguments.of(run)
    named = arguments.flags(words).named
    given = named.pop("config_path", None)
    default = None if default is None or is_none(default) else default
    tree = loading.chosen(run, given, default, call)
    return signatures.called(run, target, signatures.flagged(named, tree), call)


@table.function("draccus.wrap")
def _wrap(run: Run, declared: Call) -> Value:
    def start(function: Value, run: Run, call: Call) -> Value:
        first = next(iter(signatures.parameters(run, function).values()), None)
        if call.values or not first or not isinstance(function, Function):
            return run.call(function, call)
        path = declared.value(0, "config_path")
        given = [*signatures.kinds(run, first)[:1], *filter(None, [path])]
        return run.apply(
            function, call.site, run.apply(run.lib("draccus.parse"), call.site, *given)
        )

    return Native(lambda run, inner: Native(partial(start, inner.args[0].value)))


@table.function("draccus.load", "draccus.decode", "dacite.from_dict")
def _from_data(run: Run, call: Call) -> Value | None:
    target, data = call.value(0, "t", "cls", "data_class"), call.value(1, "stream", "data")
    if call.name == "draccus.load":
        tree = loading.load(run, data, Format.OMEGACONF, call.site)
    else:
        tree = contents.table_of(run, data)
    if not isinstance(target, Class):
        return None
    return signatures.called(run, target, tree, call, outside=tree is None)


@table.function(*(f"{base}.register_subclass" for base in _CHOICES))
def _choice(run: Run, declared: Call) -> Value:
    def register(run: Run, call: Call) -> Value | None:
        if isinstance(declared.receiver, Class):
            heirs = declared.receiver.cells.setdefault(signatures.SUBCLASSES, {})
            heirs[constant(declared.value(0, "name"))] = call.value(0)
        return call.value(0)

    return Native(register)
