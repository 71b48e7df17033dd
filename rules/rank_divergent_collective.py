from __future__ import annotations

from collections.abc import Iterator, Sequence

import libcst as cst

from shardlint.analysis import collectives, ranks
from shardlint.analysis.collectives import Collective
from shardlint.analysis.ranks import Presence
from shardlint.analysis.refs import Ref, Step, remembered
from shardlint.rule import Report, Rule


class RankDivergentCollective(Rule):
    """Only some ranks reach a collective, so the job hangs.

    ## What it finds
    A collective of torch.distributed, Accelerate or `multihost_utils`, a DDP backward pass, an FSDP
    `state_dict` or an Orbax save, directly or through calls, that is behind a test of the rank or
    the clock, or that some ranks skip by `break`, `continue` or `return`. It is silent where the
    other ranks make the same collective, on "main goes first" barriers, on flags that were
    broadcast, and on sub-groups.

    ## Why it matters
    A collective returns when every rank has joined it. With one rank that is at once; with more the
    job hangs until "Watchdog caught collective operation timeout" or "Connection closed by peer".

    ## Example
    ```python
    if dist.get_rank() == 0:
        save_checkpoint(model)  # calls dist.barrier()
    ```

    ## Remedy
    Make the call on every rank, and guard only the writing or printing. Broadcast a decision that
    one rank takes.
    """

    code = "SHL601"
    name = "rank-divergent-collective"
    origins = (*ranks.ORIGINS, *ranks.CLOCKS)

    def worth_parsing(self, code: str, words: Sequence[str]) -> bool:
        return ranks.worth_parsing(code, words)

    def check(self, origin: Ref) -> Iterator[Report]:
        for test in ranks.tests(origin, _matters):
            yield from _reports(test)


@remembered(False)
def _matters(test: Ref) -> bool:
    tree, branch = test.frame.tree, test.parent.node
    is_left = any(tree.within(leave, branch) for leave in test.frame.scope.exits)
    governed = (site for site in test.frame.calls if is_left or tree.within(site.node, branch))
    return any(collectives.may_wait(site) for site in governed if not tree.within(site.node, test.node))


@remembered(())
def _reports(test: Ref) -> tuple[Report, ...]:
    return (*_guarded(test), *_skipped(test))


def _is_behind(place: Ref, test: Ref) -> bool:
    return any(guard.test is test for guard in place.guards)


def _joined(site: Ref, there: Presence | None = None) -> tuple[Collective, ...]:
    """The collectives of a call, for the first rank that makes it."""
    rank = next((rank for rank, found in enumerate(there or [True]) if found is not False), None)
    return () if rank is None else collectives.reached(site, rank)


def _guarded(test: Ref) -> Iterator[Report]:
    frame, branch = test.frame, test.parent.node
    is_left = any(frame.tree.within(leave, branch) for leave in frame.scope.exits)
    for site in frame.calls:
        # After a `raise` the other ranks do not hang: the job stops.
        if (is_left or frame.tree.within(site.node, branch)) and collectives.may_wait(site) and _is_behind(site, test):
            own = ranks.presence(guard for guard in site.guards if guard.test is test)
            for name, trail in _joined(site, own) if ranks.splits_ranks(own) else ():
                there = ranks.presence(site.guards)
                if ranks.splits_ranks(there) and not _is_matched(site, name, there):
                    who = "ranks whose clocks differ" if ranks.is_clock(test) else ranks.described(there)
                    message = f"{who} reach{'es' * ('ranks' not in who)} `{name}`, which waits for all of them; call it on every rank"
                    if ranks.is_clock(test):
                        message = f"each rank's own clock decides whether it reaches `{name}`; broadcast the decision"
                    yield Report(site, message, [Step(test, "this differs between ranks"), *trail])
                    break


def _is_matched(site: Ref, name: str, there: Presence) -> bool:
    """Whether the ranks that miss this call make the same collective in its place."""
    missing = ranks.absent(there)
    others = site.frame.calls
    if name in ("barrier", "wait_for_everyone", "sync_global_devices") or site.name != name:
        # "Main goes first" may open in one function and close in another.
        units = site.session.index.mentions(site.path, site.name)[:8]
        spellings = (site.name, "." + site.name)
        mentions = [m for unit in units for word in spellings for m in site.session.mentions(unit, word)]
        others += [m.parent for m in mentions if isinstance(m.parent.node, cst.Call) and m.frame.scope is not site.frame.scope]
    for other in others:
        if other.node is not site.node and other.guards and any(found.name == name for rank in missing[:1] for found in collectives.reached(other, rank)):
            theirs = ranks.presence(other.guards)
            is_opposite = any(a.test is b.test and a.holds != b.holds for a in other.guards for b in site.guards)
            if any(theirs[rank] is not False for rank in missing) and (False in theirs or is_opposite):
                return True
    return False


def _skipped(test: Ref) -> Iterator[Report]:
    frame, tree = test.frame, test.frame.tree
    leaves = [frame.ref(node) for node in frame.scope.exits]
    for leave in leaves:
        if not tree.within(leave.node, test.parent.node) or not _is_behind(leave, test):
            continue
        there = ranks.presence(leave.guards)
        staying = ranks.absent(there)
        for site in _passed_over(leave) if ranks.splits_ranks(there) else ():
            if _is_behind(site, test) and tree.order(site.node) > tree.order(leave.node):
                continue  # reported at the call
            for name, trail in collectives.reached(site, staying[0]):
                around = ranks.presence(site.guards)
                twins = [o for o in leaves if o is not leave and type(o.node) is type(leave.node) and tree.within(o.node, test.parent.node)]
                is_mutual = any(ranks.presence(o.guards)[staying[0]] is not False for o in twins)
                before = [c for c in frame.calls if _is_behind(c, test) and set(c.guards) <= set(leave.guards) and tree.within(c.node, test.parent.node)]
                is_made_first = any(found.name == name for call in before for found in _joined(call, there))
                if False not in around and not is_mutual and not is_made_first:
                    word = type(leave.node).__name__.lower()
                    who = "each rank's own clock decides on" if ranks.is_clock(test) else f"{ranks.described(there)} take{'s' * ('ranks' not in ranks.described(there))}"
                    message = f"{who} this `{word}`, and the others wait in `{name}`; broadcast the decision"
                    yield Report(leave, message, [Step(test, "this differs between ranks"), *trail])
                    return


def _passed_over(leave: Ref) -> Iterator[Ref]:
    """The calls that the ranks which stay go on to make."""
    tree, loops = leave.frame.tree, leave.loops
    for site in leave.frame.calls:
        is_later = tree.order(site.node) > tree.order(leave.node)
        if isinstance(leave.node, cst.Return):
            is_skipped = is_later or any(loop in site.loops for loop in loops)
        else:
            is_skipped = bool(loops) and loops[0] in site.loops and (is_later or isinstance(leave.node, cst.Break))
        if is_skipped:
            yield site
