from __future__ import annotations

from collections.abc import Iterator

from shardlint.analysis import calls, guards
from shardlint.analysis.models import jax
from shardlint.analysis.refs import Ref, Step
from shardlint.analysis.values import Array
from shardlint.rule import Report, Rule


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
        for call in calls.library_calls(origin).values():
            given = call.arg(0, "tree", "x")
            for fact in given.part("leaf").facts if given else ():
                value = fact.value
                if not (
                    given and isinstance(value, Array) and value.kind in ("replicated", "mapped")
                ):
                    continue
                # A guard inside a loop is how code replicates on the first round only.
                is_once = origin.loops and any(
                    origin.frame.tree.within(g.test.node, origin.loops[-1]) for g in origin.guards
                )
                if not (fact.loose or is_once) and guards.feasible(fact, origin):
                    message = (
                        f"`{given.text}` has a device axis already and gets a second;"
                        " replicate it once"
                    )
                    yield Report(origin, message, [*fact.trail, Step(origin, "replicated again")])
                    break
