from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import libcst as cst

from shardlint.analysis import calls, follow, mapped, sizes
from shardlint.analysis.models import naming
from shardlint.analysis.refs import Ref, Step
from shardlint.analysis.values import Array, Const, Count, Value
from shardlint.rule import Report, Rule

_SPLITS = ("jax.random.split", "jax.numpy.split", "numpy.split", "numpy.array_split")


class FixedDeviceAxis(Rule):
    """A number written in the source stands where the device count belongs.

    ## What it finds
    A pmapped argument whose leading axis is a literal, beside arguments that are sized by the
    device count; and a split into as many parts as there are devices that is unpacked into a fixed
    number of names. It is silent on `pmap(..., devices=...)`, a starred target, and code that
    checks the device count first.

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
        is_counted = re.search(r"""split\([^\n"']*,(?! *-?\d+\)| *dim=)""", code)
        return bool(is_counted) or "pmap" in words

    def check(self, origin: Ref) -> Iterator[Report]:
        for name, call in calls.library_calls(origin).items():
            if name == naming.PMAP:
                yield from _beside_device_sized(origin)
            elif parts := call.arg(1, "num", "indices_or_sections"):
                yield from _unpacked(origin, parts)


def _beside_device_sized(origin: Ref) -> Iterator[Report]:
    for use in mapped.uses(origin).calls:
        arrays = [
            (arg, fact, fact.value)
            for _, arg, spec in mapped.arguments(use)
            for fact, _, axis in mapped.leaves(arg, spec)
            if isinstance(fact.value, Array)
            and fact.value.dims
            and axis.constant
            and axis.constant.value == 0
        ]
        sized = [(arg, fact) for arg, fact, array in arrays if mapped.is_device_sized(array)]
        for arg, fact, array in arrays if not use.made.call.arg(None, "devices") else ():
            others = [other for other, known in sized if other is not arg and known.agrees(fact)]
            size = array.dims[0].constant
            if others and size and size.sites and isinstance(size.value, int) and size.value > 0:
                (leading,) = (
                    fact.then(array.dims[0].facts[:1])
                    if fact.agrees(array.dims[0].facts[0])
                    else (fact,)
                )
                counts = origin.session.options.device_counts or sizes.USUAL_COUNTS
                if any(
                    n != size.value and sizes.can_run_on(n, leading, use.call.site) for n in counts
                ):
                    message = (
                        f"`{arg.text}` has {size.value} rows and `{others[0].text}` one for"
                        " each device,"
                        f" so the call needs exactly {size.value}; use jax.local_device_count()"
                    )
                    yield Report(
                        size.sites[0],
                        message,
                        [*leading.trail, Step(use.call.site, "the call fails")],
                    )


def _unpacked(origin: Ref, parts: Ref) -> Iterator[Report]:
    def is_it(value: Value) -> bool:
        return follow.made_by(origin)(value) or getattr(value, "origin", None) is origin

    origin.session.ration(1000)
    is_assigned = isinstance(origin.parent.node, cst.Assign)
    if not is_assigned or not any(isinstance(value, Count) for value in parts.values):
        return
    for use in follow.uses(origin, is_it):
        match use.parent.node:
            case cst.Assign(
                targets=[cst.AssignTarget(target=cst.Tuple(elements) | cst.List(elements))]
            ):
                if any(isinstance(element, cst.StarredElement) for element in elements):
                    continue
                for fact in parts.facts:
                    if isinstance(fact.value, Count) and not any(
                        isinstance(v, Const) for v in parts.values
                    ):
                        samples = dict(zip(origin.session.counts, fact.value.samples, strict=True))
                        counts = origin.session.options.device_counts or sizes.USUAL_COUNTS
                        failing = [
                            n
                            for n in counts
                            if samples[n] != len(elements) and sizes.can_run_on(n, fact, use)
                        ]
                        if failing:
                            message = (
                                f"`{parts.text}` parts are unpacked into {len(elements)}"
                                " names, which fails"
                                f" on {sizes.listed(failing)} devices; use a starred target"
                                " or keep the array"
                            )
                            yield Report(use, message, [*fact.trail, Step(use, "unpacked here")])
                if use is origin:
                    return
