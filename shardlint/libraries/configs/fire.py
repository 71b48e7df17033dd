"""fire and typer: a function's parameters as its command line."""

from __future__ import annotations

from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    Bound,
    Call,
    Class,
    Const,
    Function,
    Made,
    Native,
    Unknown,
    Value,
    constant,
)
from shardlint.libraries.configs import arguments, signatures
from shardlint.libraries.python import objects
from shardlint.libraries.registry import table

_APP, _COMMANDS = "typer.Typer", ("commands",)

table.objects(_APP)


@table.function("fire.Fire", "typer.run")
def _fire(run: Run, call: Call) -> Value:
    component, words = (
        call.value(0, "component", "function") or objects.module(run),
        arguments.of(run),
    )
    objects.expose(run, component)
    if isinstance(component, Class) and words and not words[0].is_flag:
        tree = signatures.flagged(arguments.flags(words).named, {})
        component = signatures.called(run, component, tree, call)
    found = signatures.commanded(run, component, words, call)
    return found or Unknown(run.clock, call.site, free=True)


@table.function(f"{_APP}.command")
def _command(run: Run, declared: Call) -> Value:
    def decorate(run: Run, call: Call) -> Value | None:
        function, name = call.value(0), constant(declared.value(0, "name"))
        if isinstance(function, (Function, Bound)) and isinstance(declared.receiver, Made):
            name = name if isinstance(name, str) else getattr(function, "name", "")
            declared.receiver.cells.setdefault(_COMMANDS, {})[name] = function
        return function

    return Native(decorate)


@table.function(f"{_APP}.__call__")
def _start(run: Run, call: Call) -> Value | None:
    assert isinstance(call.receiver, Made)
    commands = call.receiver.cells.get(_COMMANDS, {})
    component = next(iter(commands.values())) if len(commands) == 1 else run.map(commands)
    return signatures.commanded(run, component, arguments.of(run), call)


@table.function("typer.Option", "typer.Argument")
def _default(run: Run, call: Call) -> Value | None:
    default = call.value(0, "default")
    return None if isinstance(default, Const) and default.value is ... else default
