from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import libcst as cst

from shardlint.analysis import calls, follow, guards, syntax
from shardlint.analysis.models import naming
from shardlint.analysis.refs import Ref, Step
from shardlint.analysis.values import Array, Rank
from shardlint.rule import Report, Rule

_INDEXED = re.compile(
    r"""set_device\(|cuda:(?!\d)|cuda["'], *\w|device_ids"""
    r"""|\.(?:to|cuda)\((?:device=)?[\w.]*(?:rank|RANK|gpu|_id)[,)]"""
    r"""|\bdevices\([^)]*\)(?:\[0\]| *$)""",
    re.MULTILINE,
)
_ONE_HOST = re.compile(
    r"\bspawn\(|start_processes\(|\bProcess\(|localhost|127\.0\.0\.1"
    r"|(?:assert|if) .*(?:(?:world_size|WORLD_SIZE).*(?:device_count|LOCAL_WORLD_SIZE"
    r"|local_world_size)"
    r"|device_count.*(?:world_size|WORLD_SIZE)|n_?nodes|num_nodes|local_rank [!=]= \w*rank"
    r"|rank [!=]= local_rank)"
)
_MULTI_HOST = ("process_index", "process_count", "host_id", "host_count", "multihost_utils")


class GlobalRankAsDevice(Rule):
    """A device is picked by its place in the whole job, not on this host.

    ## What it finds
    The global rank as a CUDA index, and `jax.devices()[0]` as a placement target in a project that
    uses JAX's multi-host functions. It is silent on the local rank, on `rank % device_count`, and
    on code that spawns its own ranks or refuses several hosts.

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
    origins = ("torch.cuda.set_device", naming.DDP, "'cuda'", ".cuda", ".to", "jax.devices")

    def worth_parsing(self, code: str, words: Sequence[str]) -> bool:
        return bool(_INDEXED.search(code))

    def check(self, origin: Ref) -> Iterator[Report]:
        if origin.name not in ("to", "cuda") and "jax.devices" in calls.library_calls(origin):
            yield from _first_global_device(origin)
            return
        origin.session.ration(1500)
        for index in _cuda_indexes(origin):
            found = [fact for fact in index.facts if isinstance(fact.value, Rank)]
            is_global = all(
                getattr(fact.value, "kind", "") == "global"
                and getattr(fact.value, "samples", ()) == (0, 1, 2, 3)
                for fact in found
            )
            for fact in found[:1] if is_global else ():
                files = {index.path, *(step.at.path for step in fact.trail)}
                is_one_host = any(
                    _ONE_HOST.search("\n".join(index.session.index.lines(path)))
                    for path in sorted(files)
                )
                if not is_one_host and guards.feasible(fact, index, world=guards.World(rank=3)):
                    message = (
                        f"`{index.text}` is the global rank, which is no device on a second"
                        " host; use the local rank"
                    )
                    yield Report(index, message, [*fact.trail, Step(index, "used as a CUDA index")])


def _cuda_indexes(origin: Ref) -> list[Ref]:
    node, parent = origin.node, origin.parent
    if isinstance(node, cst.FormattedString):
        parts = [
            part.expression
            for part in node.parts[1:2]
            if isinstance(part, cst.FormattedStringExpression)
        ]
        return [origin.at(part) for part in parts]
    if isinstance(node, cst.SimpleString):
        if isinstance(parent.node, cst.BinaryOperation):
            index = origin.at(parent.node.right)
            return (
                list(calls.arguments(index).args[:1])
                if index.name == "str" and isinstance(index.node, cst.Call)
                else [index]
            )
        site = calls.called_at(parent) if parent.name == "format" else calls.passed_to(origin)
        position = {"format": 0, "device": 1}.get(site.name) if site else None
        return (
            list(calls.arguments(site).args[position : position + 1])
            if site and position is not None
            else []
        )
    site = calls.called_at(origin) if isinstance(node, cst.Attribute) else origin
    if not site or not isinstance(site.node, cst.Call):
        return []
    call = calls.arguments(site)
    if isinstance(node, cst.Attribute):
        given = call.arg(0, "device")
        return [given] if given and re.search("(?i)(?:rank|gpu|_id)$", given.text) else []
    if naming.DDP in calls.library_calls(site):
        listed = syntax.keyword(site.node, "device_ids")
        return (
            [site.at(e.value) for e in listed.value.elements]
            if listed and isinstance(listed.value, cst.List)
            else []
        )
    return list(call.everything[:1])


def _first_global_device(origin: Ref) -> Iterator[Report]:
    index = origin.session.index
    initialising = (
        u
        for u in index.mentions_near(origin.path, "initialize")
        if "distributed.initialize" in index.code(u)
    )
    for use in follow.uses(
        origin, lambda value: isinstance(value, Array) and value.origin is origin
    ):
        first = use.parent
        if isinstance(first.node, cst.Subscript) and syntax.code(first.node.slice[0]) == "0":
            for device in follow.uses(first, follow.made_by(first)):
                site = calls.passed_to(device)
                if site and {
                    "jax.device_put",
                    "jax.default_device",
                    "jax.jit",
                    "jax.sharding.SingleDeviceSharding",
                } & set(calls.library_calls(site)):
                    is_multi_host = any(
                        index.mentions_near(origin.path, word) for word in _MULTI_HOST
                    ) or any(initialising)
                    if is_multi_host and guards.feasible(
                        first.unknown, first, site, world=guards.World(rank=1)
                    ):
                        message = (
                            f"`{first.text}` belongs to the first host, and the others cannot"
                            " address it; use jax.local_devices()"
                        )
                        yield Report(first, message, [Step(site, "used as a placement target")])
                        return
