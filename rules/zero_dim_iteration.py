from __future__ import annotations

from collections.abc import Iterator, Sequence

import libcst as cst

from shardlint.backward import calls, follow, iteration, zero_dim, zero_dim_text
from shardlint.backward.fixes import edits, keep_axis, other_users
from shardlint.backward.models import arrays
from shardlint.backward.refs import Fact, Ref, Step
from shardlint.backward.rule import Report, Rule
from shardlint.backward.values import Scalar, Seq, Value
from shardlint.findings import Fix

_REMEDIES = {"none": "handle None first", "iterable": "make a list of it first"}


class ZeroDimIteration(Rule):
    """A value that may be 0-d is iterated, measured or unpacked.

    ## What it finds
    `accumulate`, a loop, `len`, `zip`, unpacking and the like over: an array of a number, of
    `itemgetter(*ids)`, of None, of an iterator, of a dictionary view or of a set; a reduction over
    all axes, a norm or a mean loss; a bare `squeeze()` of a batch, also through `.tolist()`; or
    `loadtxt` of a file that is one shard's, that the code writes, or that has a computed name and
    is accumulated. It is silent on `atleast_1d`, `ndmin`, `reshape(-1)`, `squeeze(dim)`, behind a
    test of `ndim` or of None, and on a file that has columns. A squeezed `nonzero` is left alone:
    the source does not show that one match occurs.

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
    Safe where the operations that make the value show its library, and that it is a number. The
    file's imports do not show that. The consumer then gets that library's `atleast_1d`, or
    `x[None] if x.ndim == 0 else x` where another caller may pass another library's array. Where
    one may pass None, the fix tests the dtype first. `list(...)` around an iterator or a view is
    safe if the array is only iterated.

    Unsafe: a value whose library is not shown; a full reduction, where an axis was probably meant;
    a change ahead of the consumer to a value that has other uses; and an error that a caller
    catches. None gets no fix: `atleast_1d(None)` turns a crash into garbage.
    """

    code = "SHL201"
    name = "zero-dim-iteration"
    origins = (
        *(*iteration.ACCUMULATORS, *arrays.CONVERSIONS, *arrays.TEXT_READERS),
        *(*arrays.NORMS, *arrays.LOSSES),
        *(f".{name}" for name in ("squeeze", *arrays.REDUCTIONS)),
    )
    fixable = True

    def worth_parsing(self, code: str, words: Sequence[str]) -> bool:
        return zero_dim_text.worth_parsing(code, words)

    def check(self, origin: Ref) -> Iterator[Report]:
        site = origin if isinstance(origin.node, cst.Call) else calls.called_at(origin)
        if site is None or not isinstance(site.node, cst.Call):
            return
        if set(iteration.ACCUMULATORS) & set(calls.library_calls(site) if site is origin else ()):
            for use in calls.arguments(site).args[:1]:
                yield from _reports(use, "`accumulate`", None)
        elif site is origin or not calls.arguments(site).arg(1, "axis", "dim"):
            site.session.ration(zero_dim.budget(site))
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
        if not (isinstance(value, Scalar) and value.origin and _is_from(value, origin)):
            continue
        if zero_dim.can_happen(fact, use, consumer):
            verb = "is" if value.certain and len(use.facts) == 1 else "may be"
            shape = "a bare number" if value.library == "python" else "0-d"
            remedy = _REMEDIES.get(value.content, "keep an axis, as atleast_1d does")
            message = f"`{use.text}` {verb} {shape} ({value.cause}) and {consumer} fails; {remedy}"
            trail = [*fact.trail, Step(use, f"{consumer} needs an axis")]
            yield Report(use, message, trail, _fix(use.for_any_caller, fact, value, value.origin))
            return


def _fix(use: Ref, fact: Fact, value: Scalar, origin: Ref) -> Fix | None:
    if any(isinstance(other, Scalar) and other.content == "none" for other in use.values):
        return None
    if value.content == "iterable":
        return _listed(origin, use)
    place: Ref | None = use
    if value.library == "python":
        listings = (step.at for step in fact.trail if step.at.name == "tolist")
        place = next(filter(None, map(calls.receiver, listings)), None)
    if not place:
        return None
    place = place.for_any_caller
    is_local = place is use or place is calls.receiver(use)
    is_meant = origin.name not in zero_dim.REDUCERS and (is_local or _only_iterated(place, origin))
    return keep_axis.given_axis(place, use, origin, is_meant=is_meant)


def _listed(conversion: Ref, use: Ref) -> Fix | None:
    if not (given := calls.arguments(conversion).arg(0, "object", "a")) or given.via:
        return None
    items = edits.expression(given)
    if isinstance(items, cst.GeneratorExp):
        listed: cst.BaseExpression = cst.ListComp(items.elt, items.for_in)
    elif edits.is_builtin(given, "list"):
        listed = cst.Call(cst.Name("list"), [cst.Arg(items)])
    else:
        listed = cst.List([cst.StarredElement(items)])
    is_sure = all(isinstance(value, Seq) for value in given.for_any_caller.values)
    is_sure = is_sure and not other_users.rests_on_importers(given)
    safe = is_sure and _only_iterated(conversion, conversion) and keep_axis.is_unhandled(use)
    return edits.fix("Make a list of it first", edits.replace(given, listed), safe=safe)


def _only_iterated(start: Ref, origin: Ref) -> bool:
    def is_passed_on(use: Ref) -> bool:
        site = calls.passed_to(use)
        if isinstance(use.parent.node, cst.Return) and other_users.is_importable(use.frame):
            return False
        is_stored = isinstance(use.parent.node, (cst.Assign, cst.AnnAssign, cst.Return, cst.IfExp))
        return is_stored or use.parent.name == "tolist" or bool(site and calls.entered(site))

    uses = follow.uses(start, lambda value: _is_from(value, origin))
    return all(iteration.consumer(use) or is_passed_on(use) for use in uses)
