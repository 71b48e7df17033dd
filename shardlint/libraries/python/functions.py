"""`functools`, `itertools`, `contextlib`, and what runs a function later or elsewhere."""

from __future__ import annotations

from dataclasses import replace

from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    NONE,
    Arg,
    Bound,
    Call,
    Const,
    Function,
    Instance,
    Items,
    Lib,
    Made,
    Map,
    Native,
    Unknown,
    Value,
)
from shardlint.libraries.registry import table

PARTIAL = "functools.partial"

table.objects(PARTIAL, "contextlib.suppress", "contextlib.nullcontext", "logging.getLogger")
table.objects("pytest.raises", ".assertRaises", ".assertRaisesRegex")
table.passing("contextlib.contextmanager", "contextlib.closing", "types.MappingProxyType")
table.passing("rich.progress.track", keyword="iterable")


def unchanged(run: Run, call: Call) -> Value | None:
    """A decorator, with or without options, that leaves a function as it is."""
    given = call.value(0)
    is_applied = isinstance(given, (Function, Bound, Made)) and call.name != "functools.wraps"
    return given if is_applied else Native(lambda run, inner: inner.value(0))


table.function("functools.cache", "functools.lru_cache", "functools.wraps")(unchanged)


@table.function(f"{PARTIAL}.__call__")
def _partial(run: Run, call: Call) -> Value | None:
    assert isinstance(call.receiver, Made)
    made = call.receiver.call
    if not made.args:
        return None
    whole = Call(
        call.site,
        made.args[1:] + (() if made.more_args else call.args),
        made.keywords | call.keywords,
        made.more_args or call.more_args,
        made.more_keywords or call.more_keywords,
        call.outside,
    )
    return run.call(made.args[0].value, whole)


@table.attribute(f"{PARTIAL}.func")
def _partial_function(run: Run, call: Call) -> Value | None:
    assert isinstance(call.receiver, Made)
    return call.receiver.call.value(0)


@table.function("itertools.chain", "itertools.cycle", "itertools.islice", "itertools.repeat")
def _same_items(run: Run, call: Call) -> Value | None:
    if call.more_args or not call.args:
        return None
    if call.name == "itertools.repeat":
        return run.seq("iterator", Items((), call.args[0].value), call.site)
    sources = call.args if call.name == "itertools.chain" else call.args[:1]
    each = run.any_of(run.element(run.items(*source)) for source in sources)
    return run.seq("iterator", Items((), each), call.site)


@table.function("itertools.product")
def _product(run: Run, call: Call) -> Value | None:
    if call.is_open or call.keywords:
        return None
    row = run.seq("tuple", [run.element(run.items(*arg)) for arg in call.args])
    return run.seq("iterator", Items((), row), call.site)


@table.function("itertools.count")
def _count(run: Run, call: Call) -> Value:
    return run.apply(run.lib("range"), call.site, run.unknown(call.site))


@table.function("contextlib.suppress.__exit__")
def _suppressed(run: Run, call: Call) -> Value:
    assert isinstance(call.receiver, Made)
    errors = (value for value in call.receiver.call.values if isinstance(value, Lib))
    return Const(frozenset(error.name.rpartition(".")[2] for error in errors))


@table.function(".__exit__")
def _expected(run: Run, call: Call) -> Value | None:
    """Inside a test's `raises`, the failure is the point."""
    name = call.receiver.name if isinstance(call.receiver, Made) else ""
    is_expected = name in ("pytest.raises", ".assertRaises", ".assertRaisesRegex")
    return Const(frozenset({"Exception", "expected"})) if is_expected else None


def spread(run: Run, call: Call, args: Arg | None, keywords: Value | None = None) -> Call:
    """The call `f(*args, **keywords)`, at the place of another."""
    held = run.items(*args) if args else Items()
    sites = (*held.sites, *[None] * len(held.placed))
    placed = tuple(Arg(v, site or call.site) for v, site in zip(held.placed, sites, strict=False))
    entries = run.entries(keywords) if isinstance(keywords, Map) else {}
    named = {key: Arg(value, call.site) for key, value in entries.items() if isinstance(key, str)}
    is_open = keywords is not None and (not isinstance(keywords, Map) or len(named) < len(entries))
    return Call(call.site, placed, named, held.rest is not None, is_open)


@table.function("atexit.register", "weakref.finalize", ".submit")
def _later(run: Run, call: Call) -> Value | None:
    """Nothing that the function does is seen by the code that follows."""
    position = int(call.name == "weakref.finalize")
    function = call.value(position)
    if isinstance(function, (Function, Bound, Made, Instance, Unknown)):
        with run.undone():
            run.call(function, replace(call, args=call.args[position + 1 :], name=""))
    return function if call.name == "atexit.register" else None


@table.function("threading.Thread")
def _thread(run: Run, call: Call) -> Value:
    if target := call.value(1, "target"):
        with run.undone():
            run.call(target, spread(run, call, call.arg(3, "args"), call.value(4, "kwargs")))
    return Made(run.clock, call.name, call)


@table.function(*(f"logging.getLogger.{n}" for n in ("debug", "error", "info", "warning")))
def _logged(run: Run, call: Call) -> Value:
    return NONE
