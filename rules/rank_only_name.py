from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import libcst as cst

from shardlint.analysis import flow, guards, ranks, slices, syntax
from shardlint.analysis.refs import Guard, Ref, Step, remembered
from shardlint.analysis.scopes import Binding
from shardlint.analysis.values import is_none
from shardlint.rule import Report, Rule

_RANK_LIKE = re.compile(r"(?i)rank|main|master|primary|chief|locals|globals")


class RankOnlyName(Rule):
    """A name that only some ranks set is used on the others.

    ## What it finds
    A variable that is bound, or is not None, only behind a test of the rank, and is read where
    other ranks run too. It is silent behind an equivalent test, and behind `is not None`.

    ## Why it matters
    A single process is rank 0 and has the name. Every other rank stops with "UnboundLocalError" or
    "'NoneType' object has no attribute", often hours in, and rank 0 then hangs.

    ## Example
    ```python
    if rank == 0:
        writer = SummaryWriter()
    train()
    writer.close()
    ```

    ## Remedy
    Put the use behind the same test, or set the name to None first and test for that.
    """

    code = "SHL602"
    name = "rank-only-name"
    origins = ranks.ORIGINS

    def worth_parsing(self, code: str, words: Sequence[str]) -> bool:
        return ranks.worth_parsing(code, words)

    def check(self, origin: Ref) -> Iterator[Report]:
        for test in ranks.tests(origin):
            yield from _reports(test)


@remembered(())
def _reports(test: Ref) -> tuple[Report, ...]:
    frame, branch = test.frame, test.parent.node
    found = []
    for name, bindings in frame.scope.bindings.items():
        inside = [b for b in bindings if b.kind in ("assign", "define", "import") and (frame.tree.within(b.target, branch) or b.source is branch)]
        if inside and ("." in name or frame.scope.owns(name)) and not ranks.is_clock(test):
            found += list(_misuses(test, name, inside[0]))[:1]
    return tuple(found)


def _misuses(test: Ref, name: str, binding: Binding) -> Iterator[Report]:
    frame, tree = test.frame, test.frame.tree
    word = "." + name.rpartition(".")[2] if "." in name else name
    for node in tree.reads(word):
        read = frame.anywhere(node)
        if read.frame is not frame or syntax.dotted(node) != name or name in frame.scope.looped:
            continue
        if tree.within(node, test.parent.node) or any(isinstance(n, cst.Try) and tree.within(node, n.body) and n.handlers for n in tree.ancestors(node)):
            continue
        reaches = flow.reaching(frame.scope, node, name)
        if all(other is not binding and not (other and tree.within(other.target, test.parent.node)) for other, _ in reaches):
            continue
        there = ranks.presence(read.guards)
        for rank in (rank for rank, found in enumerate(there) if found is not False):
            state = _state(read, name, reaches, rank)
            if state and all(_is_unrelated(guard, binding, name, rank) for guard in read.guards):
                who = "rank 0" if rank == 0 else "the other ranks"
                message = f"`{name}` is set behind `{test.text}` and is {state} here on {who}; guard this use too"
                yield Report(read, message, [Step(test, "this differs between ranks"), Step(frame.ref(binding.target), "set here"), Step(read, "used here")])
                return


def _state(read: Ref, name: str, reaches: list[flow.Reach], rank: int) -> str:
    """`unbound` or `None` if the name is surely that on a rank where its use would raise."""
    frame, world = read.frame, guards.World(rank=rank)
    possible = [b for b, path in reaches if guards.all_hold((*frame.guards(path), *(frame.ref(b.target).guards if b else ())), world) is not False]
    is_local = frame.scope.kind == "function" or not any(read.session.index.global_name(read.path, name)[:2])
    if possible == [None] and "." not in name and name not in frame.scope.parameters and is_local:
        return "unbound"
    parent = read.parent.node
    is_opened = getattr(parent, "func" if isinstance(parent, cst.Call) else "value", None) is read.node
    if is_opened and isinstance(parent, (cst.Attribute, cst.Subscript, cst.Call)) and None not in possible:
        if all(b and b.kind == "assign" for b in possible):
            values = [f.value for f in read.facts if guards.all_hold(f.guards, world) is not False]
            if values and all(map(is_none, values)):
                return "None"
    return ""


def _is_unrelated(guard: Guard, binding: Binding, name: str, rank: int) -> bool:
    """Whether a test around the use is known to let the rank in, or has nothing to do with ranks."""
    if guards.truth(guard.test, guards.World(rank=rank)) is not None:
        return True
    frame = guard.test.frame
    for source in slices.sources(guard.test):
        key = syntax.dotted(source.node)
        if _RANK_LIKE.search(source.name) or key == name:
            return False
        if any(ranks.splits_ranks(ranks.presence(frame.ref(b.target).guards)) for b in frame.scope.bindings.get(key, ())):
            return False
    # A flag may well have been set for one rank by whoever passed it; a step counter has not.
    holder = guard.test.parent.node
    is_around = frame.tree.within(frame.scope.node, holder) or isinstance(holder, cst.Assert) or not guard.holds
    return is_around or frame.tree.within(binding.target, holder) or any(isinstance(n, cst.Comparison) and "None" not in syntax.names_in(n) for n in syntax.walk(guard.test.node)) or any(syntax.code(g.test.node).count(guard.test.text) for g in frame.ref(binding.target).guards) or isinstance(guard.test.node, cst.Attribute)
