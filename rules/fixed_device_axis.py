from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

import libcst as cst

from shardlint.backward import calls, devices, follow, mapped, sizes
from shardlint.backward.models import naming
from shardlint.backward.refs import Fact, Ref, Step
from shardlint.backward.rule import Report, Rule
from shardlint.backward.values import Array, Const, Count, Value

_SPLITS = ("jax.random.split", "jax.numpy.split", "numpy.split", "numpy.array_split")


class FixedDeviceAxis(Rule):
    """A number written in the source stands where the device count belongs.

    ## What it finds
    A pmapped argument whose leading axis is a literal, beside arguments that are sized by the
    device count; and a split into as many parts as there are devices that is unpacked into a fixed
    number of names. It is silent on a `pmap` over a chosen subset of the devices, a starred
    target, and code that checks the device count first.

    ## Why it matters
    The code runs only on the machine that it was written on. Elsewhere JAX raises "pmap got
    inconsistent sizes for array axes to be mapped" or "cannot select an axis to squeeze out", or
    Python raises "too many values to unpack".

    ## Example
    ```python
    keys = jax.random.split(key, 8)
    images = p_sample(replicate(params), keys)
    ```

    ## Remedy
    Use `jax.local_device_count()` for the axis, and `first, *rest = ...` to unpack.
    """

    code = "SHL303"
    name = "fixed-device-axis"
    origins = (naming.PMAP, *_SPLITS)

    def worth_parsing(self, code: str, words: Sequence[str]) -> bool:
        is_counted = re.search(r"""(?<!torch\.)split\((?![^\n]*dim=)[^\n"']*,(?! *-?\d+\))""", code)
        return bool(is_counted) or "pmap" in words

    def check(self, origin: Ref) -> Iterator[Report]:
        for name, call in calls.library_calls(origin).items():
            if name == naming.PMAP:
                for use in mapped.uses(origin).calls:
                    yield from _beside_device_sized(use)
            elif parts := call.arg(1, "num", "indices_or_sections"):
                yield from _unpacked(origin, parts)


def _failing(counts: Iterable[int], fact: Fact, site: Ref) -> list[int]:
    wanted = site.session.options.device_counts or sizes.USUAL_COUNTS
    return [n for n in counts if n in wanted and sizes.can_run_on(n, fact, site)]


def _beside_device_sized(use: mapped.Use) -> Iterator[Report]:
    arrays = [(arg, fact) for arg, fact, _ in mapped.along_first_axis(use)]
    sized = [(arg, fact) for arg, fact in arrays if mapped.is_device_sized(fact.value)]
    site = use.call.site
    chosen = use.made.call.arg(None, "devices")
    is_on_all = not chosen or all(map(mapped.is_device_sized, chosen.values))
    for arg, array in arrays if sized and is_on_all else ():
        others = [other for other, fact in sized if other is not arg and fact.agrees(array)]
        rows = array.value.dims[0] if isinstance(array.value, Array) else None
        if not (others and rows and (size := rows.constant) and size.sites and size.value != -1):
            continue
        if size.value == 1 and devices.joins_a_cluster(site):
            continue  # under Slurm or Open MPI, each process then has one device
        for fact in array.then(rows.facts[:1]):
            if _failing((n for n in site.session.counts if n != size.value), fact, site):
                message = (
                    f"`{arg.text}` has {size.value} rows and `{others[0].text}` one for each"
                    " device; use jax.local_device_count()"
                )
                yield Report(size.sites[0], message, [*fact.trail, Step(site, "the call fails")])


def _unpacked(origin: Ref, parts: Ref) -> Iterator[Report]:
    def is_it(value: Value) -> bool:
        made = getattr(value, "origin", None)
        return follow.made_by(origin)(value) or (made is not None and made.node is origin.node)

    origin.session.ration(1000)
    is_kept = origin.assigned_to or isinstance(origin.parent.node, cst.Return)
    if not is_kept or any(isinstance(value, Const) for value in parts.values):
        return
    counted = [(fact, fact.value) for fact in parts.facts if isinstance(fact.value, Count)]
    for fact, count in counted[:1]:
        is_direct = isinstance(origin.assigned_to, (cst.Tuple, cst.List))
        for use in [origin] if is_direct else follow.uses(origin, is_it):
            names = getattr(use.assigned_to, "elements", ())
            if not names or any(isinstance(name, cst.StarredElement) for name in names):
                continue
            samples = zip(origin.session.counts, count.samples, strict=True)
            if failing := _failing((n for n, made in samples if made != len(names)), fact, use):
                message = (
                    f"`{parts.text}` parts are unpacked into {len(names)} names, which fails on"
                    f" {sizes.listed(failing)} devices; use a starred target or keep the array"
                )
                yield Report(use, message, [*fact.trail, Step(use, "unpacked here")])
