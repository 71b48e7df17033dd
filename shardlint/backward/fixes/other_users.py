"""Who else uses the code that a fix edits: callers, importers and handlers of the old error."""

from __future__ import annotations

import os
from collections.abc import Callable

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.analysis.concrete.scopes import Scope
from shardlint.backward import callers, classes, guards
from shardlint.backward.refs import Frame, OutOfBudget, Ref

_CATCH_ALL = ("Exception", "BaseException")
_CALLS_DEEP = 5
_MANY_CALLERS = 12  # the search for callers stops here


def proved(at: Ref, question: Callable[[], object]) -> bool:
    """A proof has a budget of its own. One that runs out fails, and the finding stays."""
    at.session.refill()
    try:
        return bool(question())
    except OutOfBudget:
        return False
    finally:
        at.session.refill()


def is_handled(place: Ref, *errors: str) -> bool:
    """Whether a handler, here or in a caller, may carry on after an error: that run worked."""
    places, seen = [place], {id(place.node)}
    for _ in range(_CALLS_DEEP):
        above: list[Ref] = []
        for at in places:
            if _is_caught_here(at, (*errors, *_CATCH_ALL)):
                return True
            function = at.for_any_caller.frame
            known = callers.of(function).frames if function.scope.kind == "function" else ()
            if len(known) >= _MANY_CALLERS:
                return True
            above += [caller.call.site for caller in known if caller.call]
        places = [site for site in above if id(site.node) not in seen]
        seen.update(id(site.node) for site in places)
    return False


def _is_caught_here(place: Ref, errors: tuple[str, ...]) -> bool:
    blocks = (n for n in place.frame.tree.ancestors(place.node) if isinstance(n, cst.With))
    managers = (syntax.names_in(item.item) for block in blocks for item in block.items)
    is_suppressed = any("suppress" in words and not words.isdisjoint(errors) for words in managers)
    return is_suppressed or guards.is_caught(place, *errors)


def is_importable(definition: Frame) -> bool:
    """Whether a function or class is a library's, as opposed to a script's own."""
    index, path = definition.session.index, definition.tree.path
    outermost = (classes.owner(definition) or definition.definition).frame
    name = outermost.scope.name or definition.scope.name
    is_packaged = index.is_offered(path) or index.module_file(os.path.dirname(path)) is not None
    return is_packaged or len(index.exports(path, name)) > 1


def _assumed_callees(value: Ref) -> list[Scope]:
    picks = (scope for fact in value.for_any_caller.facts for scope, _ in fact.picks)
    return [scope for scope in picks if isinstance(scope, Scope)]


def rests_on_callers(value: Ref) -> bool:
    """Whether what is known of a value holds only for the callers that were seen."""
    return bool(_assumed_callees(value)) or any(f.loose for f in value.for_any_caller.facts)


def rests_on_importers(value: Ref) -> bool:
    """The same, where code outside the project may be one more caller."""
    functions = map(value.session.frame_of, _assumed_callees(value))
    return any(map(is_importable, functions)) or any(f.loose for f in value.for_any_caller.facts)
