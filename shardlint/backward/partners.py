"""Whether the ranks that miss a collective join it in some other place, or need not."""

from __future__ import annotations

from itertools import chain

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import callers, collectives, evidence, guards, narrowing, ranks, reach
from shardlint.backward.collectives import Collective
from shardlint.backward.ranks import Presence
from shardlint.backward.refs import Ref
from shardlint.backward.values import is_none

_BARRIERS = ("barrier", "wait_for_everyone", "sync_global_devices")
_END = "destroy_process_group"
_MOST_PARTNERS = 8


def are_missing(site: Ref, test: Ref, collective: Collective, there: Presence) -> bool:
    """Whether the ranks in `there` would wait at a call for ranks that never come."""
    return not (
        _is_in_callback(site, test, collective.name)
        or _needs_unused_default(site)
        or _serves(site, collective, there)
        or _is_matched(site, collective.name, there)
        or _is_awaited(site, collective.name, there)
        or (site.name != collective.name and _has_left_the_job(site))
        or (evidence.is_in_test(site) and guards.is_caught(site, "RuntimeError", "Exception"))
    )


def _is_in_callback(site: Ref, test: Ref, name: str) -> bool:
    """Whether a function that the other branch defines or hands on makes the same collective."""
    tree, choice = test.frame.tree, test.parent.node
    branches = (getattr(choice, "body", None), getattr(choice, "orelse", None))
    others = [branch for branch in branches if branch and not tree.within(site.node, branch)]
    nodes = [node for branch in others for node in syntax.walk(branch)]
    passed = (syntax.dotted(node.value) for node in nodes if isinstance(node, cst.Arg))
    nodes += [b.source for word in passed for b in test.frame.scope.bindings.get(word, ())]
    inner = (node for node in nodes if isinstance(node, (cst.FunctionDef, cst.Lambda)))
    return any(name in syntax.names_in(function) for function in inner)


def _needs_unused_default(site: Ref) -> bool:
    """Whether a call stands in for an argument that every known caller gives."""
    frame = site.frame
    for node, holds in (atom for g in site.guards for atom in narrowing.atoms(*g.condition)):
        tested = narrowing.none_test(node)
        if tested and tested[1] == holds and syntax.dotted(tested[0]) in frame.scope.parameters:
            if callers.of(frame).frames and not any(map(is_none, frame.ref(tested[0]).values)):
                return True
    return False


def _serves(site: Ref, collective: Collective, there: Presence) -> bool:
    """Whether these ranks answer in a loop, while the others run the body of a `with`."""
    if not any(step.at.loops for step in collective.trail[1:]):
        return False
    pauses = (ranks.presence(site.at(node).guards) for node in site.frame.scope.yields)
    return any(False in found and found[ranks.absent(there)[0]] is not False for found in pauses)


def _is_matched(site: Ref, name: str, there: Presence) -> bool:
    """Whether the ranks that miss this call make the same collective in its place."""
    missing = ranks.absent(there)
    # "Main goes first" may open in one function and close in another.
    elsewhere = _namesakes(site) if name in _BARRIERS or name != site.name else []
    unpaired = (other for other in elsewhere if not _is_paired(other, there))
    around = site.frame.closure if site.frame.closure and site.frame.closure.scope.name else None
    for other in chain(site.frame.calls, around.calls if around else (), unpaired):
        is_skipped = _is_left_before(site, other)
        if other.node is site.node or not (other.guards or is_skipped):
            continue
        if any(found.name == name for found in collectives.reached(other, missing[0])):
            theirs = ranks.presence(other.guards)
            is_opposite = any((test, not holds) in site.guards for test, holds in other.guards)
            is_there = any(theirs[rank] is not False for rank in missing)
            if is_there and (False in theirs or is_opposite or is_skipped):
                return True
    return False


def _is_left_before(site: Ref, later: Ref) -> bool:
    """Whether whoever makes a call returns before another."""
    frame, order = site.frame, site.frame.tree.order
    returns = (node for node in frame.scope.exits if isinstance(node, cst.Return))
    return later.frame is frame and any(
        order(site.node) < order(node) < order(later.node) and frame.ref(node).guards == site.guards
        for node in returns
    )


def _is_paired(site: Ref, there: Presence) -> bool:
    """Whether a function's own calls of this name add up alike for both sides of a split."""
    twins = [other for other in site.frame.calls if other.name == site.name and other.guards]
    found = [ranks.presence(twin.guards) for twin in twins]
    present = next(rank for rank, entry in enumerate(there) if entry is not False)
    counts = {
        sum(p[rank] is not False for p in found) for rank in (present, ranks.absent(there)[0])
    }
    return len(counts) == 1


def _namesakes(site: Ref) -> list[Ref]:
    """Calls of the same name in the file's other functions."""
    session = site.session
    units = session.index.mentions(site.path, site.name)[:_MOST_PARTNERS]
    words = (site.name, "." + site.name)
    holders = (m.parent for unit in units for word in words for m in session.mentions(unit, word))
    others = (ref for ref in holders if ref.frame.scope is not site.frame.scope)
    return [ref for ref in others if isinstance(ref.node, cst.Call)]


def _is_awaited(site: Ref, name: str, there: Presence) -> bool:
    """Whether the other ranks wait for orders in a loop of their own."""
    session, index = site.session, site.session.index
    leader = next(rank for rank, found in enumerate(there) if found is not False)
    for unit in index.mentions(site.path, "True"):
        if unit != site.frame.tree.id and "while True" in index.code(unit):
            frame = session.top_frame(unit)
            repeated = (call for call in frame.calls if call.loops)
            made = (
                c for call in repeated for c in collectives.reached(call, ranks.absent(there)[0])
            )
            if any(c.name == name for c in made) and reach.is_only_called_elsewhere(frame, leader):
                return True
    return False


def _has_left_the_job(site: Ref) -> bool:
    """Whether the function has ended the job or cleared its flag, so that helpers work alone."""
    frame, index = site.frame, site.session.index
    cleared = [
        frame.ref(binding.target)
        for key, bindings in frame.scope.bindings.items()
        if "." in key and collectives.JOB_FLAG.fullmatch(key.rpartition(".")[2])
        for binding in bindings
        if syntax.dotted(binding.source) == "False"
    ]
    enders = {_END, *(index.unit(unit).name for unit in index.mentions_near(site.path, _END))}
    ended = (call for call in frame.calls if call.name in enders and call.name != frame.scope.name)
    return any(
        frame.tree.order(step.node) < frame.tree.order(site.node)
        and {*step.guards} <= {*site.guards}
        for step in (*cleared, *ended)
    )
