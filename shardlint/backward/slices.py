"""All the expressions that a value is computed from, whatever is done with them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import calls, flow, names, parameters
from shardlint.backward.refs import Frame, Ref

_MOST = 400


def sources(
    start: Ref, *, into_calls: bool = False, stop: Callable[[Ref], bool] | None = None
) -> Iterator[Ref]:
    """Nearest first, through the variables and the known arguments of `start`'s frame.

    An expression for which `stop` holds comes out, and what it is computed from does not.
    """
    queue, seen = deque([start]), {start}
    while queue and len(seen) < _MOST:
        ref = queue.popleft()
        yield ref
        if not (stop and stop(ref)):
            for source in _direct(ref, into_calls):
                if source not in seen:
                    seen.add(source)
                    queue.append(source)


def _direct(ref: Ref, into_calls: bool) -> Iterator[Ref]:
    node, frame = ref.node, ref.frame
    if key := syntax.dotted(node):
        yield from assigned(frame, node, key)
    if into_calls and isinstance(node, cst.Call):
        for callee in calls.entered(frame.ref(node)):
            leaving = (leave.value for leave in callee.scope.exits if isinstance(leave, cst.Return))
            yield from map(callee.ref, filter(None, leaving))
    if not isinstance(node, (cst.FunctionDef, cst.ClassDef)):
        yield from map(frame.anywhere, syntax.children(node))


def assigned(frame: Frame, node: cst.CSTNode, key: str) -> Iterator[Ref]:
    """The expressions last assigned or passed to a variable, as seen from `node`."""
    scope = frame.scope
    if key in scope.looped and (source := names.loop_source(frame, node, key)):
        yield source
    elif key in scope.bindings or key in scope.parameters:
        for binding, _ in flow.reaching(scope, node, key):
            if binding is None:
                if key in scope.parameters and (given := parameters.argument(frame, key)):
                    yield given
            elif binding.kind != "import":
                yield frame.ref(binding.source, binding.via)
                if binding.kind == "mutate":
                    yield frame.ref(binding.target)
    elif frame.closure and frame.closure.scope.kind in ("function", "module"):
        yield from assigned(frame.closure, scope.node, key)
