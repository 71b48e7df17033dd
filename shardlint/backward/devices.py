"""The expressions that pick a device, and the devices and hosts that a program is meant for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import islice

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import calls, follow
from shardlint.backward.models import naming
from shardlint.backward.refs import Ref
from shardlint.backward.values import Array

CUDA_ORIGINS = ("torch.cuda.set_device", naming.DDP, "'cuda'", ".cuda", ".to")
# Most arguments of `.to()` are devices or types, so only a name shows that one is an index.
_INDEX_NAME = r"(?:rank|RANK|gpu|_id)"
PICKS_A_DEVICE = re.compile(
    r"""set_device\(|cuda:(?!\d)|cuda["'], *\w|device_ids|\.cuda\([\w.]+[,)]"""
    rf"|\.to\((?:device=)?[\w.]*{_INDEX_NAME}[,)]|\bdevices\([^)]*\)(?:\[0\]| *$)",
    re.MULTILINE,
)
_PLACEMENTS = {
    "jax.device_put",
    "jax.default_device",
    "jax.jit",
    "jax.sharding.SingleDeviceSharding",
}
_MULTI_HOST = ("process_index", "process_count", "host_id", "host_count", "multihost_utils")
_PARALLEL = (
    *("pmap", "filter_pmap", "shard_map", "xmap", "pjit", "pmean", "psum", "multihost_utils"),
    *("sharding", "Mesh", "make_mesh", "NamedSharding", "device_put_sharded", "distributed"),
)
_STARTS_ITS_RANKS = re.compile(r"\bspawn\(|start_processes\(|\bProcess\(|localhost|127\.0\.0\.1")
_ALL_ARE_LOCAL = re.compile(r"assert (?![^\n]*batch)[^\n]*(?:local\w*[()]* == \D|== [\w.(]*local)")
_MEETS_LOCALLY = re.compile(r"""MASTER_ADDR["']\] *= *["'](?:localhost|127\.)""")
_REFUSES_HOSTS = re.compile(
    r"(?i)\b(?:assert|if) .*(?:world_size.*(?:device_count|local_world_size)"
    r"|(?:device_count|local_world_size).*world_size|n(?:um)?_?nodes"
    r"|local_rank [!=]= \w*rank|rank [!=]= local_rank)"
)


def cuda_index(origin: Ref) -> Ref | None:
    """The `i` of `set_device(i)`, `f"cuda:{i}"`, `.to(i)`, `device_ids=[i]` and the like."""
    match origin.node:
        case cst.FormattedString(parts=[_, cst.FormattedStringExpression(expression), *_]):
            return origin.at(expression)
        case cst.SimpleString():
            return _after_prefix(origin)
        case cst.Attribute() if site := calls.called_at(origin):
            given = (
                calls.arguments(site).arg(0, "device") if isinstance(site.node, cst.Call) else None
            )
            is_index = given and (origin.name == "cuda" or re.search(_INDEX_NAME + "$", given.text))
            return given if is_index else None
        case cst.Call() if naming.DDP in calls.library_calls(origin):
            listed = calls.arguments(origin).arg(1, "device_ids")
            elements = getattr(listed and listed.node, "elements", ())
            return listed.at(elements[0].value) if listed and elements else None
        case cst.Call():
            return calls.arguments(origin).arg(0, "device")
    return None


def _after_prefix(prefix: Ref) -> Ref | None:
    parent = prefix.parent
    if isinstance(parent.node, cst.BinaryOperation):
        index = prefix.at(parent.node.right)
        is_converted = isinstance(index.node, cst.Call) and index.name == "str"
        return calls.arguments(index).arg(0) if is_converted else index
    if parent.name == "format" and (site := calls.called_at(parent)):
        return calls.arguments(site).arg(0)
    site = calls.passed_to(prefix)
    return calls.arguments(site).arg(1, "index") if site and site.name == "device" else None


def is_idle(index: Ref) -> bool:
    """Whether the index only goes into a device that is stored and never read."""
    around = (n for n in index.frame.tree.ancestors(index.node) if isinstance(n, cst.Call))
    made = next((index.at(node) for node in around if syntax.last_name(node) == "device"), None)
    if made is None or made.assigned_to is None:
        return False
    return len(list(islice(follow.uses(made, follow.made_by(made)), 2))) == 1


def stays_on_one_host(place: Ref) -> bool:
    """Whether a program starts its own ranks, or refuses a job of several hosts."""
    index = place.session.index
    launchers = map(index.code, index.mentions_above(place.path, "MASTER_ADDR"))
    if any(_MEETS_LOCALLY.search(code) for code in launchers):
        return True
    text = "\n".join(index.lines(place.path))
    return bool(_STARTS_ITS_RANKS.search(text) or _REFUSES_HOSTS.search(text))


def trains_on_one(place: Ref) -> bool:
    """Whether a program takes gradients under `jit`, and has no way to use a second device."""
    index = place.session.index

    def has(words: Sequence[str]) -> bool:
        return any(index.mentions_near(place.path, word) for word in words)

    return not has(_PARALLEL) and has(["jit"]) and has(["grad", "value_and_grad"])


def joins_a_cluster(place: Ref) -> bool:
    index = place.session.index
    starters = index.mentions_near(place.path, "initialize")
    return any("distributed.initialize" in index.code(unit) for unit in starters)


def spans_hosts(place: Ref) -> bool:
    """Whether a program with this file in it uses JAX's multi-host functions."""
    index = place.session.index
    for word in ("local_devices", "local_device_count"):
        if any(
            _ALL_ARE_LOCAL.search(index.code(u)) for u in index.mentions_above(place.path, word)
        ):
            return False
    return joins_a_cluster(place) or any(
        index.mentions_above(place.path, word) for word in _MULTI_HOST
    )


def placements_on_first(listing: Ref) -> Iterator[tuple[Ref, Ref]]:
    """Each `devices[0]` of a list of devices, with a call that places something on it."""
    for use in follow.uses(listing, lambda v: isinstance(v, Array) and v.origin is listing):
        first = use.parent
        if isinstance(first.node, cst.Subscript) and syntax.code(first.node.slice[0]) == "0":
            for site in map(calls.passed_to, follow.uses(first, follow.made_by(first))):
                if site and not _PLACEMENTS.isdisjoint(calls.library_calls(site)):
                    yield first, site
