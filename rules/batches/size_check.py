"""The codemod that SHL401 and SHL403 share: a divisibility check at a split.

A safe check must stop exactly the runs that the split stopped, with the same type of exception.
Where the code shows both, the check stands before the split. Elsewhere they depend on what callers
pass: one reshape raises ValueError, TypeError or RuntimeError, or accepts the rows after all. There
the split goes first, and the check adds its message to the split's own exception.
"""

from __future__ import annotations

from dataclasses import replace

import libcst as cst
from libcst.helpers import parse_template_expression, parse_template_statement

from shardlint.analysis import calls
from shardlint.analysis.concrete import syntax
from shardlint.analysis.refs import Ref
from shardlint.analysis.values import Array, Made, Seq, possible
from shardlint.findings import Edit, Fix
from shardlint.fixes import edits
from shardlint.fixes.imports import Namer
from shardlint.libraries.jax import trees
from shardlint.libraries.splits import Placed

from . import backend, remainders, split_safety
from .split_safety import Failure
from .splits import Split

_SUMMARY = "Check the size at the split; this explains the failure, and the program still stops"
_NEW_STOP = "Check the size at the split; the program then stops where a remainder was left"
_BEFORE = """\
if {condition}:
    raise {error}(
        {message}
    )
"""
_AFTER = """\
try:
    {split}
except {errors} as {error}:
    with {suppress}(Exception):
        pass
    raise
"""
_EXPLAIN = """\
if {rows} % {parts}:
    {error}.args = (
        {message},
    )
"""


def checked(split: Split) -> Fix | None:
    """Unsafe for a split that does not raise by itself, since runs that worked then stop."""
    if split.axis or split_safety.may_be_compiled(split.site):
        return None
    if not split.strict:
        fix = edits.fix(_NEW_STOP, _before(split, Failure("ValueError")), safe=False)
    else:
        fix = edits.fix(_SUMMARY, _before_if_certain(split) or _on_failure(split), safe=True)
    return fix and replace(fix, repairs=False)


def _before_if_certain(split: Split) -> list[Edit] | None:
    statement, failure = edits.statement(split.site), split_safety.certain_failure(split)
    if statement and failure and split_safety.comes_first(split.site, statement):
        return _before(split, failure)
    return None


def _before(split: Split, failure: Failure) -> list[Edit] | None:
    site, data = split.site, split.subject
    if not (edits.always_runs(site) and _is_written_in(data, site) and edits.is_pure(data)):
        return None
    name = Namer(site)
    if not (count := _count(split, site, name)) or not _has_builtins(site, failure.error):
        return None
    rows, parts = _variables(site, count)
    written = edits.expression(data)
    size = written if split.of_size else _length(written)
    condition = parse_template_expression("{rows} % {parts}", rows=rows, parts=parts)
    if failure.row_shape:
        shape = cst.Tuple([cst.Element(each) for each in failure.row_shape])
        is_same = parse_template_expression("{x}.shape[1:] == {shape}", x=written, shape=shape)
        condition = cst.BooleanOperation(condition, cst.And(), is_same)
    message = _message(site, rows, parts, "")
    check = parse_template_statement(
        _BEFORE, condition=condition, error=cst.Name(failure.error), message=message
    )
    lines = [*_measured(rows, parts, size, count), check]
    return edits.joined(edits.insert_before(site, lines), name.edits)


def _on_failure(split: Split) -> list[Edit] | None:
    """What the handler measures may fail, as on an empty tree, and must not replace the error."""
    site, data, is_tree = _outermost(split)
    statement = edits.statement(site)
    if not statement or not split_safety.may_be_wrapped(statement):
        return None
    if remainders.is_explained(split.site) or not data or not _has_builtins(site, "Exception"):
        return None
    name = Namer(site)
    line = cst.ensure_type(statement.node, cst.SimpleStatementLine).with_changes(leading_lines=())
    if split_safety.is_repeatable(data):
        held = edits.expression(data)
    elif site is split.site or isinstance(site.node, cst.Call):
        held = cst.Name(edits.fresh_name(site, "batch", "unsplit"))
        line = cst.ensure_type(line.deep_replace(data.node, _kept(data, held)), type(line))
    else:
        return None  # what a comprehension iterates over may hold no `:=`
    if is_tree:
        leaves = name.node("jax.tree.leaves")
        held = parse_template_expression("{leaves}({tree})[0]", leaves=leaves, tree=held)
    size = parse_template_expression("{shape}[0]", shape=held) if split.of_size else _length(held)
    lines, count = _axis_size(split, site, name) or ([], _count(split, site, name))
    if not count:
        return None
    rows, parts = _variables(site, count)
    error = cst.Name(edits.fresh_name(site, "error", "split_error"))
    message = _message(site, rows, parts, f"{{{error.value}}}; ")
    explain = parse_template_statement(
        _EXPLAIN, rows=rows, parts=parts, error=error, message=message
    )
    attempt = parse_template_statement(
        _AFTER,
        split=line,
        errors=cst.parse_expression(_errors(split)),
        error=error,
        suppress=name.node("contextlib.suppress"),
    )
    assert isinstance(attempt, cst.Try)
    guarded = cst.ensure_type(attempt.handlers[0].body.body[0], cst.With).body
    body = [*lines, *_measured(rows, parts, size, count), explain]
    attempt = attempt.with_deep_changes(guarded, body=body)
    return edits.joined(edits.replace_statement(statement, attempt), name.edits)


def _outermost(split: Split) -> tuple[Ref, Ref | None, bool]:
    """The split, its data and whether that is a tree; for a split of each leaf, of the whole."""
    site, data = split.site, split.subject
    function, is_jax = site.frame.definition, split.is_jax
    if isinstance(function.node, cst.Lambda):
        around = calls.passed_to(function)
        call = calls.library_calls(around).get(trees.MAP) if around else None
        tree = call.arg(1) if call else None
        whole = around or site
        return whole, tree if tree and _is_written_in(tree, whole) else None, True
    for node in site.frame.tree.ancestors(site.node):
        if isinstance(node, syntax.COMPREHENSIONS):
            return site.at(node), _iterated(site.at(node)) if is_jax else None, True
    if data.site == site.site or not _is_written_in(data, site):
        return site, None, False
    values = data.for_any_caller.values
    is_array = site.name in ("reshape", "view", "split", "rearrange") or all(
        isinstance(value, Array) and not value.tree for value in values
    )
    return site, data, not (is_array or split.of_size)


def _iterated(comprehension: Ref) -> Ref | None:
    assert isinstance(comprehension.node, syntax.COMPREHENSIONS)
    match comprehension.node.for_in:
        case cst.CompFor(inner_for_in=cst.CompFor()):
            return None
        case cst.CompFor(iter=cst.Call(cst.Attribute(whole, cst.Name("items" | "values")))):
            return comprehension.at(whole)
    return comprehension.at(comprehension.node.for_in.iter)


def _is_written_in(part: Ref, whole: Ref) -> bool:
    is_own = isinstance(part.node, cst.BaseExpression) and part.frame.scope is whole.frame.scope
    is_spread = isinstance(part.parent.node, cst.Arg) and part.parent.node.star
    return is_own and not is_spread and part.site != whole.site and _is_inside(part, whole)


def _is_inside(part: Ref, whole: Ref) -> bool:
    return part.frame.tree is whole.frame.tree and whole.frame.tree.within(part.node, whole.node)


def _kept(data: Ref, name: cst.Name) -> cst.NamedExpr:
    """`:=` keeps a value without changing when it is computed."""
    kept, holder = cst.NamedExpr(name, edits.expression(data)), data.parent.node
    if isinstance(holder, cst.Arg) and not holder.keyword:
        return kept
    return kept.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])


def _own_divisor(split: Split, site: Ref) -> Ref | None:
    """The count or sharding as the split writes it, if that can be evaluated again beside it."""
    by = split.by
    if not by or not _is_written_in(by, split.site) or not split_safety.is_repeatable(by):
        return None
    inner = split.site.frame.scope
    bound = inner.looped | (set(inner.parameters) if inner is not site.frame.scope else set())
    return by if site is split.site or bound.isdisjoint(syntax.names_in(by.node)) else None


def _is_placement(split: Split) -> bool:
    return bool(split.by and any(isinstance(value, Made) for value in split.by.values))


def _count(split: Split, site: Ref, name: Namer) -> cst.BaseExpression | None:
    if not _is_placement(split) and (by := _own_divisor(split, site)):
        return edits.expression(by)
    if split.is_jax:
        worlds = site.session.run.worlds.each
        if split.parts == tuple(world.per_host for world in worlds):
            return backend.query(True, name)
        if split.parts == tuple(world.devices for world in worlds):
            return backend.query(False, name)
    return None


def _axis_size(
    split: Split, site: Ref, name: Namer
) -> tuple[list[cst.BaseStatement], cst.BaseExpression] | None:
    """Read from the sharding itself, which each caller may choose; after any lines that name it."""
    if not _is_placement(split) or not (by := _own_divisor(split, site)):
        return None
    sharding = edits.expression(by)
    lines: list[cst.BaseStatement] = []
    if not syntax.dotted(sharding):
        held = cst.Name(edits.fresh_name(site, "sharding", "placement"))
        lines = [parse_template_statement("{held} = {value}", held=held, value=sharding)]
        sharding = held
    is_local = isinstance(split.site.event, Placed) and split.site.event.is_local
    mesh = "{sharding}.mesh.local_mesh" if is_local else "{sharding}.mesh"
    if _spans_several_axes(by):
        # Another caller's spec may name one axis, or none.
        axes = cst.Name(edits.fresh_name(site, "axes", "mesh_axes"))
        prod, leaves = name.node("math.prod"), name.node("jax.tree.leaves")
        listing = "{axes} = {leaves}({sharding}.spec[0])"
        lines.append(parse_template_statement(listing, axes=axes, leaves=leaves, sharding=sharding))
        axis = edits.fresh_name(site, "axis")
        product = "{prod}(" + mesh + f".shape[{axis}] for {axis} in {axes.value})"
        return lines, parse_template_expression(product, prod=prod, sharding=sharding)
    return lines, parse_template_expression(mesh + ".shape[{sharding}.spec[0]]", sharding=sharding)


def _spans_several_axes(sharding: Ref) -> bool:
    specs = (v.call.value(1, "spec") for v in sharding.values if isinstance(v, Made))
    made = (v for spec in specs if spec for v in possible(spec) if isinstance(v, Made))
    leading = (v for spec in made if (first := spec.call.value(0)) for v in possible(first))
    return any(isinstance(value, Seq) for value in leading)


def _errors(split: Split) -> str:
    if _is_placement(split):
        return "ValueError"
    return "(TypeError, ValueError)" if split.is_jax else "(RuntimeError, ValueError)"


def _has_builtins(site: Ref, error: str) -> bool:
    return edits.is_builtin(site, "len") and edits.is_builtin(site, error)


def _variables(site: Ref, count: cst.BaseExpression) -> tuple[cst.Name, cst.Name]:
    rows = cst.Name(edits.fresh_name(site, "n_rows"))
    if isinstance(count, cst.Name):
        return rows, count
    return rows, cst.Name(edits.fresh_name(site, *backend.NAMES))


def _length(array: cst.BaseExpression) -> cst.BaseExpression:
    return cst.Call(cst.Name("len"), [cst.Arg(array)])


def _measured(
    rows: cst.Name, parts: cst.Name, size: cst.BaseExpression, count: cst.BaseExpression
) -> list[cst.BaseStatement]:
    pairs = ((rows, size), (parts, count))
    return [parse_template_statement("{n} = {x}", n=n, x=x) for n, x in pairs if n is not x]


def _message(site: Ref, rows: cst.Name, parts: cst.Name, start: str) -> cst.BaseExpression:
    """On two lines, inside a bracket that opens a line above."""
    size, count = f"{{{rows.value}}}", f"{{{parts.value}}}"
    pieces = (
        f"{start}batch size {size} does not divide over {count} devices; ",
        f"make it a multiple of {count}",
    )
    first, second = (cst.parse_expression("f" + edits.quoted(site, piece)) for piece in pieces)
    assert isinstance(first, cst.FormattedString) and isinstance(second, cst.FormattedString)
    gap = cst.ParenthesizedWhitespace(indent=True, last_line=cst.SimpleWhitespace("    "))
    return cst.ConcatenatedString(first, second, whitespace_between=gap)
