"""Configs that are Python files, loaded by their path."""

from __future__ import annotations

from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    MISSING,
    NONE,
    Call,
    Const,
    Frame,
    Made,
    Map,
    Module,
    Unknown,
    Value,
    constant,
)
from shardlint.jobs.configs.files import Format
from shardlint.libraries.configs import loading
from shardlint.libraries.python import objects
from shardlint.libraries.registry import table

_SPEC = "importlib.util.spec_from_file_location"
_LOADER = "importlib.machinery.SourceFileLoader"
_GLOBALS, _FRAME, _EXECUTING = "globals", ("frame",), ("executing",)

table.objects(_SPEC, _LOADER)


def _path(run: Run, value: Value | None, call: Call) -> str | None:
    path = value and loading.file(run, value, Format.PYTHON, call.site)
    if not path or not path.endswith(".py"):
        return None
    return None if loading.read(run, path, Format.PYTHON, call.site) is None else path


def module(run: Run, value: Value | None, call: Call) -> Module | None:
    path = _path(run, value, call)
    return run.import_file(path) if path else None


@table.function("runpy.run_path")
def _run_path(run: Run, call: Call) -> Value:
    found = module(run, call.value(0, "path_name"), call)
    return run.map(run.entries(found), call.site) if found else _unknown(run, call)


def _unknown(run: Run, call: Call) -> Value:
    return Unknown(run.clock, call.site, call.values, free=True)


@table.function("importlib.util.module_from_spec", f"{_LOADER}.load_module", "imp.load_source")
def _from_loader(run: Run, call: Call) -> Value:
    made = call.value(0, "spec") if call.name.endswith("spec") else call.receiver
    path = (made.call if isinstance(made, Made) else call).value(1, "location", "path")
    return module(run, path, call) or _unknown(run, call)


@table.function("exec")
def _exec(run: Run, call: Call) -> Value | None:
    """The text of a file, in the names of a module or of a dictionary."""
    code, into = call.value(0), call.value(2) or call.value(1) or run.frame
    into = into.cells[_FRAME] if isinstance(into, Made) and into.name == _GLOBALS else into
    is_a_file = code is not None and not isinstance(code, Const) and isinstance(into, (Module, Map))
    executing = run.libraries.cells.setdefault(_EXECUTING, set())
    if not is_a_file or not (path := _path(run, code, call)) or path in executing:
        return None
    assert isinstance(into, (Module, Map))
    caller, run.frame = run.frame, Module(into.born, path, cells=into.cells)
    into.cells.setdefault("__name__", Const("builtins"))
    executing.add(path)
    try:
        run.block(run.index.syntax(path).body)
    finally:
        run.frame = caller
        executing.remove(path)
    return NONE


@table.function(_GLOBALS)
def _globals(run: Run, call: Call) -> Value:
    frame = objects.module(run)
    objects.expose(run, frame)
    return Made(run.clock, _GLOBALS, call, cells={_FRAME: frame})


def _global(call: Call) -> tuple[Frame, str] | None:
    name = constant(call.value(0))
    assert isinstance(call.receiver, Made)
    return (call.receiver.cells[_FRAME], name) if isinstance(name, str) else None


@table.function(f"{_GLOBALS}.__getitem__")
def _read_global(run: Run, call: Call) -> Value:
    found = run.load(*place) if (place := _global(call)) else MISSING
    return Unknown(run.clock, call.site, free=True) if found is MISSING else run.present(found)


@table.function(f"{_GLOBALS}.__contains__")
def _has_global(run: Run, call: Call) -> Value | None:
    place = _global(call)
    return Const(True) if place and run.load(*place) is not MISSING else None


@table.function(f"{_GLOBALS}.__setitem__")
def _set_global(run: Run, call: Call) -> Value:
    if place := _global(call):
        run.store(*place, call.args[1].value)
    return NONE
