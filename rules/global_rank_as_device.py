from __future__ import annotations

from collections.abc import Iterator, Sequence

from shardlint.backward import calls, devices, guards
from shardlint.backward.refs import Ref, Step
from shardlint.backward.rule import Report, Rule
from shardlint.backward.values import Rank

_SECOND_HOST = guards.World(rank=3)


class GlobalRankAsDevice(Rule):
    """A device is picked by its place in the whole job, not on this host.

    ## What it finds
    The global rank as a CUDA index, and `jax.devices()[0]` as a placement target in a project that
    uses JAX's multi-host functions. It is silent on the local rank, on `rank % device_count`, and
    on code that spawns its own ranks or refuses several hosts.

    It is off by default, because the source seldom shows whether a job ever spans hosts. If yours
    do, add it to `extend-select`.

    ## Why it matters
    On one host the two numberings agree. On the second, CUDA raises "invalid device ordinal", and
    JAX "Cannot copy array to non-addressable device".

    ## Example
    ```python
    torch.cuda.set_device(int(os.environ["RANK"]))
    ```

    ## Remedy
    Use `LOCAL_RANK`, or `jax.local_devices()`.
    """

    code = "SHL603"
    name = "global-rank-as-device"
    default = False
    origins = (*devices.CUDA_ORIGINS, "jax.devices")

    def worth_parsing(self, code: str, words: Sequence[str]) -> bool:
        return bool(devices.PICKS_A_DEVICE.search(code))

    def check(self, origin: Ref) -> Iterator[Report]:
        if "jax.devices" in calls.library_calls(origin):
            yield from _first_global_device(origin)
        elif index := devices.cuda_index(origin):
            origin.session.ration(1500)
            yield from _global_index(index)


def _global_index(index: Ref) -> Iterator[Report]:
    ranks = [fact for fact in index.facts if isinstance(fact.value, Rank)]
    if not ranks or any(fact.value != Rank((0, 1, 2, 3), "global") for fact in ranks):
        return
    fact = ranks[0]
    is_one_host = any(map(devices.stays_on_one_host, [index, *(step.at for step in fact.trail)]))
    if is_one_host or devices.is_idle(index):
        return
    if guards.feasible(fact, index, world=_SECOND_HOST):
        message = (
            f"`{index.text}` is the global rank, too high on a second host; use the local rank"
        )
        yield Report(index, message, [*fact.trail, Step(index, "used as a CUDA index")])


def _first_global_device(origin: Ref) -> Iterator[Report]:
    for first, site in devices.placements_on_first(origin) if devices.spans_hosts(origin) else ():
        if guards.feasible(first.unknown, first, site, world=_SECOND_HOST):
            message = f"only the first host can address `{first.text}`; use jax.local_devices()"
            yield Report(first, message, [Step(site, "used as a placement target")])
