from __future__ import annotations

from collections.abc import Iterator

from shardlint.analysis.concrete import syntax
from shardlint.backward import calls, guards
from shardlint.backward.models import jax
from shardlint.backward.refs import Fact, Ref, Step
from shardlint.backward.rule import Report, Rule
from shardlint.backward.values import Array


class ReplicatedTwice(Rule):
    """A value that has a device axis is replicated again.

    ## What it finds
    `replicate` of a value that was replicated before or that came out of a `pmap`, also through
    a factory or a restored checkpoint. It is silent after `unreplicate` or `[0]`.

    ## Why it matters
    Every array gets a second device axis. On one device that axis has size 1 and broadcasts away;
    on several the result is "incompatible shapes for broadcasting", or wrong numbers.

    ## Example
    ```python
    state = create_state()  # returns replicate(state)
    state = replicate(restore_checkpoint(folder, state))
    ```

    ## Remedy
    Replicate once, after any restore.
    """

    code = "SHL304"
    name = "replicated-twice"
    origins = jax.REPLICATORS

    def check(self, origin: Ref) -> Iterator[Report]:
        calls_made = calls.library_calls(origin).values()
        for given in filter(None, (call.arg(0, "tree", "x") for call in calls_made)):
            for fact in given.part("leaf").facts:
                if _has_device_axis(fact, given, origin) and guards.feasible(fact, origin):
                    message = f"`{given.text}` has a device axis already; replicate it only once"
                    yield Report(origin, message, [*fact.trail, Step(origin, "replicated again")])
                    break


def _has_device_axis(fact: Fact, given: Ref, origin: Ref) -> bool:
    value = fact.value
    if fact.loose or not isinstance(value, Array) or value.kind not in ("replicated", "mapped"):
        return False
    if not origin.loops:
        return True
    # In a loop, a test picks out the first round, and a subscript picks out another item.
    tests = (guard.test.node for guard in origin.guards)
    is_tested = any(origin.frame.tree.within(test, origin.loops[-1]) for test in tests)
    return not is_tested and (value.origin is not origin or bool(syntax.dotted(given.node)))
