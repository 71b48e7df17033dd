"""The functions that a library call runs, and what it passes them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from shardlint.backward.models import naming
from shardlint.backward.refs import Call, Ref
from shardlint.backward.values import Lib, Made, Rank, Seq, Value

SPAWNERS = frozenset({"torch.multiprocessing.spawn", "torch.multiprocessing.start_processes"})
_FORWARDING = {"atexit.register": 0, "weakref.finalize": 1}


def run_by(callee: Value, written: Ref, call: Call) -> Iterator[tuple[Ref, Call, bool]]:
    """Each function, its arguments, and whether its result is the call's."""
    site = call.site
    name = callee.name if isinstance(callee, Lib) else ""
    if isinstance(callee, Made):
        inner = callee.call.arg(0, "fun", "f", "model")
        if inner and callee.name in naming.MAPPERS:
            args = tuple(arg.part("mapped") for arg in call.args)
            keywords = tuple((key, arg.part("mapped")) for key, arg in call.keywords)
            yield inner, replace(call, args=args, keywords=keywords), False
        elif inner and callee.name in naming.WRAPPERS:
            yield inner, call, callee.name in naming.COMPILERS
    elif name in ("map", "jax.tree.map") and call.args:
        part = "element" if name == "map" else "leaf"
        args = tuple(arg.part(part) for arg in call.args[1:])
        yield call.args[0], Call(site, args, more_args=call.more_args), False
    elif name == "jax.lax.scan" and (function := call.arg(0, "f")):
        yield function, Call(site, more_args=True), False
    elif name in SPAWNERS and (function := call.arg(0, "fn")):
        rest = spread(site, call.arg(1, "args"))
        index = site.holding(Rank((0, 1, 2, 3), "spawn"))
        yield function, replace(rest, args=(index, *rest.args)), False
    elif written.name in ("Process", "Thread") and (function := call.arg(None, "target")):
        rest = spread(site, call.arg(None, "args"))
        yield function, replace(rest, more_keywords=bool(call.arg(None, "kwargs"))), False
    elif written.name in ("apply", "apply_async") and "pool" in written.text.lower() and call.args:
        yield call.args[0], spread(site, call.arg(1, "args")), False
    elif name in _FORWARDING or written.name == "submit":
        position = _FORWARDING.get(name, 0)
        if function := call.arg(position):
            yield function, replace(call, args=call.args[position + 1 :]), False


def spread(site: Ref, packed: Ref | None) -> Call:
    """The call `f(*packed)`."""
    if packed is None:
        return Call(site)
    if len(packed.values) == 1 and isinstance(whole := packed.values[0], Seq):
        return Call(site, whole.items[: whole.placed], more_args=not whole.closed)
    return Call(site, more_args=True)
