from __future__ import annotations

from collections.abc import Iterator

from shardlint.backward import copies, pickling
from shardlint.backward.fixes import shard_state
from shardlint.backward.refs import Ref, Step
from shardlint.backward.rule import Report, Rule
from shardlint.findings import Payload


class ShardStateInReduce(Rule):
    """`__reduce__` carries private shard state, which goes stale on another rank.

    ## What it finds
    A `__reduce__` or `__reduce_ex__` that carries an underscore attribute such as `_rank` or
    `_num_shards`, where the source shows no harm. Where it does, SHL101 reports an error instead.

    ## Why it matters
    A copy in the same rank's loader workers is right. One that is loaded on another rank, or in a
    job of another size, silently reads the old shard.

    ## Example
    ```python
    def __reduce__(self):
        return Reader, (self.path,), {"_rank": self._rank}
    ```

    ## Remedy
    Have the copy work its shard out again. If copies never leave their rank, suppress the warning.

    ## Fix safety
    Unsafe: the copy takes the rank of the process that loads it, and a spawned worker may not know
    one. There is no fix where the copy would silently fall back on shard 0.
    """

    code = "SHL102"
    name = "shard-state-in-reduce"
    severity = "warning"
    origins = tuple(f"def {hook}" for hook in pickling.REDUCERS)
    fixable = True

    def check(self, origin: Ref) -> Iterator[Report]:
        trips = list(pickling.round_trips(origin))
        for trip in () if any(map(copies.harm, trips)) else trips:
            private = [
                e
                for e in trip.shard
                if e.attribute.startswith("_") and not copies.is_renewed(trip, e)
            ]
            for entry in private[:1]:
                message = (
                    f"`{trip.frames[0].scope.name}` carries `{entry.attribute}`, which goes"
                    " stale on"
                    " another rank or world size; have the copy work it out again"
                )
                trail = [Step(entry.written or trip.hook, f"`{entry.attribute}` is pickled")]
                fix = shard_state.left_out(trip, None)
                yield Report(trip.hook, message, trail, fix, Payload(entry.attribute))
                return
