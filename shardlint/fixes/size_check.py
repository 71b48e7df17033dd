"""The codemod that SHL401 and SHL403 share: a divisibility check just before a split."""

from __future__ import annotations

import libcst as cst

from shardlint.analysis import calls, guards, mapped
from shardlint.analysis.refs import Ref
from shardlint.analysis.splits import Split
from shardlint.analysis.values import Array
from shardlint.findings import Fix
from shardlint.fixes import backend, edits
from shardlint.fixes.imports import Namer


def before(split: Split, *, safe: bool) -> Fix | None:
    site, subject = _outside_lambda(split)
    is_simple = edits.is_pure(subject) and not subject.via and subject.frame is site.frame
    if not (is_simple and edits.always_runs(site) and mapped.is_device_count(split.parts)):
        return None
    name = Namer(site)
    if backend.is_jax(split.parts):
        count = backend.query(split.parts, name)
    elif isinstance(site.node, cst.BinaryOperation):
        count = edits.operand(site.at(site.node.right))
    else:
        return None
    rows, devices = edits.fresh_name(site, "n_rows"), edits.fresh_name(site, *backend.NAMES)
    message = [
        f"batch size {{{rows}}} does not divide over {{{devices}}} devices; ",
        f"make it a multiple of {{{devices}}}",
    ]
    lines = [
        f"{rows}, {devices} = {_size(split, site, subject, name)}, {count}",
        *edits.raising(site, f"{rows} % {devices}", message),
    ]
    summary = "Check the size before the split; this explains the failure and does not repair it"
    safe = safe and split.strict and split.always and not guards.is_caught(site, "Exception")
    return edits.fix(summary, edits.insert_before(site, lines), name.edits, safe=safe)


def _outside_lambda(split: Split) -> tuple[Ref, Ref]:
    """The split and its data; inside `tree.map(lambda x: ..., tree)`, that call and its tree."""
    function = split.site.frame.definition
    around = calls.passed_to(function) if isinstance(function.node, cst.Lambda) else None
    call = calls.library_calls(around).get("jax.tree.map") if around else None
    return (
        (call.site, call.args[1]) if call and len(call.args) == 2 else (split.site, split.subject)
    )


def _size(split: Split, site: Ref, subject: Ref, name: Namer) -> str:
    if split.of_size:
        return edits.operand(subject)
    is_array = all(
        isinstance(value, Array) and not value.tree for value in subject.for_any_caller.values
    )
    if is_array or site.name in ("reshape", "view", "split"):
        return f"len({edits.source(subject)})"
    return f"len({name('jax.tree.leaves')}({edits.source(subject)})[0])"
