from __future__ import annotations

from collections.abc import Iterator, Sequence

import libcst as cst

from shardlint.analysis import calls, follow, iteration, zero_dim
from shardlint.analysis.models import arrays
from shardlint.analysis.refs import Fact, Ref, Step
from shardlint.analysis.values import Array, Scalar, Seq, Unknown, Value, library_of
from shardlint.findings import Fix
from shardlint.fixes import edits
from shardlint.fixes.imports import Namer
from shardlint.rule import Report, Rule

_MODULES = {"numpy": "numpy", "jax": "jax.numpy", "torch": "torch"}


class ZeroDimIteration(Rule):
    """A value that may be 0-d is iterated, measured or unpacked.

    ## What it finds
    `accumulate`, a loop, `len`, `zip`, unpacking and the like over: an array of a number, of
    `itemgetter(*ids)`, of None, of an iterator, of a dictionary view or of a set; a reduction over
    all axes; a bare `squeeze()` of a batch, also through `.tolist()`; or `loadtxt`. It is silent on
    `atleast_1d`, `ndmin`, `reshape(-1)`, `squeeze(dim)`, and behind a test of `ndim` or of None.

    ## Why it matters
    More devices mean smaller shards, until one holds a single item. Then the run stops with
    "iteration over a 0-d array", "iteration over a 0-d tensor", "len() of unsized object" or
    "'float' object is not iterable".

    ## Example
    ```python
    lens = np.array(itemgetter(*indices)(all_lens))
    offsets = list(accumulate(lens))
    ```

    ## Remedy
    Keep the axis: use `atleast_1d`, name the axis to squeeze, or make a list of the iterator.

    ## Fix safety
    Safe: the value's own library's `atleast_1d` at the consumer, or `list(...)` around an iterator
    or a view. Unsafe: the same around a full reduction, where an axis was probably meant; before a
    `.tolist()` or around an iterator whose result has other uses too. None gets no fix, since
    `atleast_1d(None)` turns a crash into garbage.
    """

    code = "SHL201"
    name = "zero-dim-iteration"
    origins = (
        *(*iteration.ACCUMULATORS, *arrays.CONVERSIONS, *arrays.TEXT_READERS),
        *(f".{name}" for name in ("squeeze", *arrays.REDUCTIONS)),
    )
    fixable = True

    def worth_parsing(self, code: str, words: Sequence[str]) -> bool:
        return zero_dim.worth_parsing(code, words)

    def check(self, origin: Ref) -> Iterator[Report]:
        site = origin if isinstance(origin.node, cst.Call) else calls.called_at(origin)
        if site is None or not isinstance(site.node, cst.Call):
            return
        if set(iteration.ACCUMULATORS) & set(calls.library_calls(site) if site is origin else ()):
            for use in calls.arguments(site).args[:1]:
                yield from _reports(use, "`accumulate`", None)
        elif site is origin or not calls.arguments(site).arg(1, "axis", "dim"):
            site.session.ration(1500)
            is_zero_dim = any(_is_from(value, site) for value in site.values)
            for use in (
                follow.uses(site, lambda value: _is_from(value, site)) if is_zero_dim else ()
            ):
                if consumer := iteration.consumer(use):
                    yield from _reports(use, consumer, site)


def _is_from(value: Value, origin: Ref | None) -> bool:
    made = value.origin if isinstance(value, Scalar) else None
    return made is not None and (origin is None or made.node is origin.node)


def _reports(use: Ref, consumer: str, origin: Ref | None) -> Iterator[Report]:
    for fact in use.facts:
        value = fact.value
        if (
            isinstance(value, Scalar)
            and _is_from(value, origin)
            and zero_dim.can_happen(fact, use, consumer)
        ):
            verb = "is" if value.certain and len(use.facts) == 1 else "may be"
            remedy = {"none": "handle None first", "iterable": "make a list of it first"}.get(
                value.content, "keep an axis, as atleast_1d does"
            )
            shape = "a bare number" if value.library == "python" else "0-d"
            message = (
                f"`{use.text}` {verb} {shape} ({value.cause}), and {consumer} fails on that;"
                f" {remedy}"
            )
            yield Report(
                use,
                message,
                [*fact.trail, Step(use, f"{consumer} needs an axis")],
                _fix(use, fact, value),
            )
            return


def _fix(use: Ref, fact: Fact, value: Scalar) -> Fix | None:
    assert value.origin
    contents = {getattr(v, "content", "number") for v in use.values}
    if "none" in contents:
        return None
    if value.content == "iterable":
        given = calls.arguments(value.origin).arg(0, "object", "a")
        if not given:
            return None
        is_sure = all(isinstance(v, Seq) for v in given.values)
        if isinstance(given.node, cst.GeneratorExp) and not given.node.lpar:
            change = edits.wrap(given, "[", "]")
        else:
            change = edits.wrap(given, "list(", ")")
        return edits.fix(
            "Make a list of it first", change, safe=is_sure and _only_iterated(value.origin, value)
        )
    place, safe = use, value.origin.name not in arrays.REDUCTIONS
    library = value.library
    if library == "python":
        listing = next(
            (
                step.at
                for step in fact.trail
                if step.at.name == "tolist" and isinstance(step.at.node, cst.Call)
            ),
            None,
        )
        if not listing or not (base := calls.receiver(listing)):
            return None
        place, library = base, next(filter(None, map(library_of, base.values)), "")
        safe &= _only_iterated(listing, value)
    library = library or _sole_library(place)
    others = {
        library_of(v) or (library if isinstance(v, (Unknown, Array, Scalar)) else "python")
        for v in place.values
    }
    if library not in _MODULES:
        return None
    name = Namer(place)
    change = edits.wrap(place, name(_MODULES[library] + ".atleast_1d") + "(", ")")
    safe &= others == {library} and bool(value.library or library == _sole_library(place))
    return edits.fix("Give it an axis with `atleast_1d`", change, name.edits, safe=safe)


def _sole_library(at: Ref) -> str:
    """For an array from an unknown call: torch or jax if the file uses one of them, else numpy."""
    used = [name for name in _MODULES if at.session.index.imports_package(at.path, name)]
    frameworks = [name for name in used if name != "numpy"]
    return "".join(frameworks if len(frameworks) == 1 else used if len(used) == 1 else [])


def _only_iterated(start: Ref, scalar: Scalar) -> bool:
    passing = (cst.Assign, cst.AnnAssign, cst.Return)
    uses = follow.uses(start, lambda value: _is_from(value, scalar.origin))
    return all(
        iteration.consumer(use)
        or isinstance(use.parent.node, passing)
        or ((site := calls.passed_to(use)) and calls.entered(site))
        for use in uses
    )
