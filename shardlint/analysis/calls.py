"""What a call passes, and what it runs."""

from __future__ import annotations

import ast
from collections import defaultdict
from typing import NamedTuple

import libcst as cst

from shardlint.analysis import values
from shardlint.analysis.contexts import Site, Way
from shardlint.analysis.events import Called
from shardlint.analysis.refs import Frame, Ref, Session


class Call(NamedTuple):
    """The arguments of a call after `partial`, `*` and `**`, as far as they are known."""

    site: Ref
    given: values.Call

    def arg(self, position: int | None, *names: str) -> Ref | None:
        found = self.given.arg(position, *names)
        return self.site.holding(found) if found else None

    @property
    def args(self) -> tuple[Ref, ...]:
        return tuple(map(self.site.holding, self.given.args))

    @property
    def keywords(self) -> tuple[tuple[str, Ref], ...]:
        return tuple((name, self.site.holding(arg)) for name, arg in self.given.keywords.items())

    @property
    def is_open(self) -> bool:
        return self.given.is_open


def _by_site(session: Session) -> dict[Site | None, list[Called]]:
    found: dict[Site | None, list[Called]] = defaultdict(list)
    for event in session.events(Called):
        found[event.site].append(event)
    return found


def library_calls(site: Ref) -> dict[str, Call]:
    """The library functions that a call runs, by their canonical names."""
    is_own = isinstance(site.event, Called)
    events = [site.event] if is_own else site.session.once(_by_site).get(site.site, [])
    return {e.call.name: Call(site.session.of(e), e.call) for e in events if isinstance(e, Called)}


def arguments(site: Ref) -> Call:
    if found := next(iter(library_calls(site).values()), None):
        return found
    given = next((frame.call for frame in _frames(site) if frame.call), None)
    return Call(site, given or values.Call(site.site or site.session.run.site))


def _entries(session: Session) -> dict[Site | None, list[values.Frame]]:
    found: dict[Site | None, list[values.Frame]] = defaultdict(list)
    contexts = dict.fromkeys(context for _, _, context, _ in session.run.seen)
    links = dict.fromkeys(next(context.links(Way.CALL), None) for context in contexts)
    for link in filter(None, links):
        found[link.site].append(link.detail)
    return found


def _frames(site: Ref) -> list[values.Frame]:
    return site.session.once(_entries).get(site.site, [])


def entered(site: Ref) -> list[Frame]:
    """The bodies of the project's functions that a call runs."""
    functions = dict.fromkeys(frame.function.site for frame in _frames(site) if frame.function)
    return [site.session.at(function).inside for function in functions]


def called_at(callee: Ref) -> Ref | None:
    """The call, or the decorator, that an expression is the function of."""
    match callee.parent.node:
        case cst.Call(func=written) | cst.Decorator(decorator=written) if written is callee.node:
            return callee.parent
    return None


def passed_to(argument: Ref) -> Ref | None:
    """The call that an expression is an argument of."""
    is_argument = isinstance(argument.parent.node, cst.Arg)
    call = argument.parent.parent
    return call if is_argument and isinstance(call.node, cst.Call) else None


def is_written_in(argument: Ref, call: Ref) -> bool:
    """Whether an argument stands in the call itself, and came through no `partial` or `*args`."""
    node = call.site.node if call.site else None
    written = (
        [*node.args, *(k.value for k in node.keywords if k.arg)]
        if isinstance(node, ast.Call)
        else []
    )
    return bool(argument.site) and any(
        argument.site and argument.site.node is each and not isinstance(each, ast.Starred)
        for each in written
    )
