"""click: decorators that call a function with what the user gives."""

from __future__ import annotations

from collections import deque
from functools import partial

from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    Arg,
    Call,
    Const,
    Holder,
    Lib,
    Made,
    Native,
    Unknown,
    Value,
    constant,
)
from shardlint.libraries.configs import arguments, options
from shardlint.libraries.configs.arguments import Argument
from shardlint.libraries.registry import table

_COMMAND = "click.Command"
_OPTIONS, _COMMANDS, _CONTEXT = ("options",), ("commands",), ("context",)
_TYPES = {"click.INT": "int", "click.IntRange": "int", "click.FLOAT": "float"}

table.objects("click.IntRange")


@table.function("click.option", "click.argument")
def _option(run: Run, declared: Call) -> Value:
    def decorate(run: Run, call: Call) -> Value | None:
        if isinstance(function := call.value(0), Holder):
            function.cells.setdefault(_OPTIONS, []).insert(0, declared)
        return function

    return Native(decorate)


@table.function("click.pass_context", "click.pass_obj")
def _with_context(run: Run, call: Call) -> Value | None:
    if isinstance(function := call.value(0), Holder):
        function.cells[_CONTEXT] = True
    return function


@table.function("click.command", "click.group", f"{_COMMAND}.command", f"{_COMMAND}.group")
def _command(run: Run, declared: Call) -> Value:
    def decorate(name: object, run: Run, call: Call) -> Value:
        made = Made(run.clock, _COMMAND, call)
        own = getattr(call.value(0), "name", "").lower().replace("_", "-")
        if isinstance(declared.receiver, Made):
            declared.receiver.cells.setdefault(_COMMANDS, {})[name if name is not ... else own] = (
                made
            )
        return made

    if isinstance(declared.value(0), Holder):
        return decorate(..., run, declared)
    return Native(partial(decorate, constant(declared.value(0, "name"))))


@table.function(f"{_COMMAND}.__call__", f"{_COMMAND}.main")
def _invoke(run: Run, call: Call) -> Value:
    assert isinstance(call.receiver, Made)
    return _invoked(run, call.receiver, call, deque(arguments.of(run, call.value(0, "args"))))


def _invoked(run: Run, command: Made, call: Call, words: deque[Argument]) -> Value:
    function = command.call.args[0].value
    cells, inner = getattr(function, "cells", {}), command.cells.get(_COMMANDS, {})
    declared = cells.get(_OPTIONS, [])
    given = _read(run, declared, words, is_group=bool(inner))
    keywords = {}
    for each in declared:
        name = _name(each)
        default = each.value(None, "default") or _implied(each)
        if name in given:
            value = options.given(run, name, given[name], each.site)
        else:
            value = options.setting(run, name, default, each.site, _type(run, each))
        keywords[name] = Arg(value, each.site)
    context = (Arg(Unknown(run.clock, call.site, free=True), call.site),) * (_CONTEXT in cells)
    result = run.call(function, Call(call.site, context, keywords))
    chosen = inner.get(words.popleft().text) if words else None
    return _invoked(run, chosen, call, words) if chosen else result


def _flags(declared: Call) -> list[str]:
    return [flag for arg in declared.args if isinstance(flag := constant(arg.value), str)]


def _name(declared: Call) -> str:
    flags = _flags(declared)
    chosen = min(flags, key=lambda f: (f.startswith("-"), not f.startswith("--")), default="")
    return chosen.partition("/")[0].strip(" -").replace("-", "_").lower()


def _is_switch(declared: Call) -> bool:
    is_pair = any("/" in flag for flag in _flags(declared))
    return is_pair or constant(declared.value(None, "is_flag")) is True


def _implied(declared: Call) -> Value | None:
    """The value of an option that declares no default; None if the user has to give one."""
    if _is_switch(declared):
        return Const(False)
    is_asked = declared.arg(None, "required", "prompt", "multiple", "count", "envvar")
    return None if is_asked or declared.name == "click.argument" else Const(None, (declared.site,))


def _type(run: Run, declared: Call) -> Value | None:
    """Without one, that of the default."""
    kind, default = declared.value(None, "type"), constant(declared.value(None, "default"))
    if isinstance(kind, (Lib, Made)):
        return run.lib(_TYPES.get(kind.name, kind.name))
    return run.lib(type(default).__name__) if isinstance(default, (int, float)) else kind


def _read(
    run: Run, declared: list[Call], words: deque[Argument], *, is_group: bool
) -> dict[str, Value]:
    """It stops before the name of a group's command."""
    given: dict[str, Value] = {}
    waiting = [each for each in declared if each.name == "click.argument"]
    by_flag = {
        flag.strip(): (each, place == 0)
        for each in declared
        for written in _flags(each)
        for place, flag in enumerate(written.split("/"))
    }
    while words and (words[0].is_flag or waiting or not is_group):
        word = words.popleft()
        flag, value = word.option() if word.is_flag else ("", word)
        each, is_on = by_flag.get(flag, (None, True))
        each = waiting.pop(0) if waiting and not flag else each
        if each and _is_switch(each):
            given[_name(each)] = Const(is_on, (each.site,))
        elif each and (value := value or (words.popleft() if words else None)):
            given[_name(each)] = _converted(run, each, value.value(run))
    return given


def _converted(run: Run, declared: Call, text: Value) -> Value:
    kind = _type(run, declared)
    if declared.arg(None, "multiple", "nargs", "callback"):
        return Unknown(run.clock, declared.site, free=True)
    is_literal = isinstance(kind, Lib) and kind.name in ("bool", "float", "int")
    return arguments.literal(run, text) if is_literal else text
