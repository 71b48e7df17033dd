"""click, and Hydra's entry point: decorators that call a function with what the user gives."""

from __future__ import annotations

from functools import partial

from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    Arg,
    Call,
    Const,
    Holder,
    Made,
    Native,
    Unknown,
    Value,
    constant,
)
from shardlint.libraries.argparse import setting
from shardlint.libraries.registry import table

_COMMAND, _OPTIONS = "click.Command", ("options",)


@table.function("click.option", "click.argument")
def _option(run: Run, declared: Call) -> Value:
    def decorate(run: Run, call: Call) -> Value | None:
        if isinstance(function := call.value(0), Holder):
            function.cells.setdefault(_OPTIONS, []).append(declared)
        return function

    return Native(decorate)


@table.function("click.command")
def _command(run: Run, call: Call) -> Value:
    if isinstance(call.value(0), Holder):
        return Made(run.clock, _COMMAND, call)
    return Native(lambda run, inner: Made(run.clock, _COMMAND, inner))


@table.function(f"{_COMMAND}.__call__", f"{_COMMAND}.main")
def _invoke(run: Run, call: Call) -> Value:
    assert isinstance(call.receiver, Made)
    function = call.receiver.call.args[0].value
    keywords = {}
    for declared in getattr(function, "cells", {}).get(_OPTIONS, ()):
        flags = [flag for arg in declared.args if isinstance(flag := constant(arg.value), str)]
        chosen = min(flags, key=lambda f: (f.startswith("-"), not f.startswith("--")), default="")
        name = chosen.partition("/")[0].lstrip("-").replace("-", "_").lower()
        is_flag = "/" in chosen or constant(declared.value(None, "is_flag")) is True
        default = declared.value(None, "default") or (Const(False) if is_flag else None)
        value = setting(run, name, default, declared.site, declared.value(None, "type"))
        keywords[name] = Arg(value, declared.site)
    return run.call(function, Call(call.site, (), keywords))


@table.function("hydra.main")
def _hydra(run: Run, call: Call) -> Value:
    def start(function: Value, run: Run, call: Call) -> Value:
        return run.apply(
            function, call.site, call.value(0) or Unknown(run.clock, call.site, free=True)
        )

    return Native(lambda run, inner: Native(partial(start, inner.args[0].value)))
