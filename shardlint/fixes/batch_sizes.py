"""The codemods that SHL401 and SHL403 share: rounding a size up, and checking it."""

from __future__ import annotations

import re

import libcst as cst

from shardlint.analysis import calls, classes, flow, mapped, remainders, syntax
from shardlint.analysis.refs import Ref
from shardlint.analysis.sizes import FixedSize
from shardlint.analysis.values import Array, Class, Unknown, is_number
from shardlint.findings import Edit, Fix
from shardlint.fixes import edits
from shardlint.fixes.imports import Namer

_DEVICES = ("n_devices", "num_devices", "devices_here")
# Each takes effect only until the first device query starts the backend.
_SET_UP = (
    *("XLA_FLAGS", "JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES", "XLA_PYTHON_CLIENT_PREALLOCATE"),
    *(
        "XLA_PYTHON_CLIENT_MEM_FRACTION",
        "jax_num_cpu_devices",
        "jax_platforms",
        "jax_platform_name",
    ),
    *("set_host_device_count", "set_n_cpu_devices", "set_platform", "initialize"),
)


def _count(found: FixedSize, name: Namer) -> str:
    return (
        name("jax.local_device_count" if found.split.parts.per_host else "jax.device_count") + "()"
    )


def _uses_jax(found: FixedSize) -> bool:
    source = found.split.parts.source
    is_torch = any(name.startswith("torch") for name in calls.library_calls(source))
    is_named = not isinstance(source.node, cst.Call) or source.name in ("get", "getenv")
    return (
        not is_torch
        and not is_named
        and any(
            source.session.index.imports_package(source.path, package)
            for package in ("jax", "flax")
        )
    )


def rounded(found: FixedSize) -> Fix | None:
    literal = found.sites[0]
    if _uses_jax(found) and isinstance(literal.node, cst.Integer):
        for attempt in (_at_assignment, _at_default, _at_field, _at_option, _in_place):
            if change := attempt(found, literal):
                is_plain = len(found.sites) == 1 and mapped.is_device_count(found.split.parts)
                is_named = attempt is not _in_place and not _is_repeated(found)
                safe = (
                    found.split.strict
                    and found.split.always
                    and is_plain
                    and is_named
                    and found.size > 1
                )
                return edits.fix(
                    "Round the size up to a multiple of the device count", change, safe=safe
                )
    division = found.split.site
    if isinstance(division.node, cst.BinaryOperation) and isinstance(
        division.node.operator, cst.FloorDivide
    ):
        name = Namer(division)
        left, right = (
            edits.operand(division.at(n)) for n in (division.node.left, division.node.right)
        )
        change = edits.replace(division, f"{name('math.ceil')}({left} / {right})")
        return edits.fix("Round each share up", change, name.edits, safe=False)
    return None


def _is_repeated(found: FixedSize) -> bool:
    """Whether the same number is written elsewhere on the way, and would be left behind."""
    index = found.sites[0].session.index
    units = {
        *remainders.units_on_the_way(found.fact, found.split.site),
        found.sites[0].frame.tree.id,
    }
    return (
        sum(len(re.findall(rf"(?<![\w.]){found.size}(?![\w.])", index.code(u))) for u in units) > 1
    )


def _may_query(at: Ref) -> bool:
    """Whether asking for the devices here cannot come before the backend is configured."""
    session, tree = at.session, at.frame.tree
    for word in _SET_UP:
        for unit in session.index.mentions_near(at.path, word):
            if word == "initialize" and not re.search(
                r"distributed\.initialize|(?<![\w.])initialize\(", session.index.code(unit)
            ):
                continue
            is_above = (
                at.frame.scope.kind == "function"
                and unit.path == at.path
                and session.index.unit(unit).kind == "module"
                and word != "initialize"
            )
            if unit == tree.id:
                nodes = [
                    n for form in (word, "." + word, "'" + word) for n in tree.words.get(form, ())
                ]
                is_above = all(
                    tree.order(node) < tree.order(at.node) and tree.scope(node) is at.frame.scope
                    for node in nodes
                )
            if not is_above:
                return False
    return True


def _formula(found: FixedSize, at: Ref, size: str) -> tuple[str, list[Edit] | None]:
    name = Namer(at)
    count = _count(found, name)
    text = count if size == "1" else f"{name('math.ceil')}({size} / {count}) * {count}"
    return text, name.edits if _may_query(at) else None


def _rebinding(found: FixedSize, at: Ref, variable: str) -> tuple[list[str], list[Edit] | None]:
    """Statements that round a variable in place."""
    name = Namer(at)
    devices = edits.fresh_name(at, *_DEVICES)
    lines = [
        f"{devices} = {_count(found, name)}",
        f"{variable} = {name('math.ceil')}({variable} / {devices}) * {devices}",
    ]
    return lines, name.edits if _may_query(at) else None


def _at_assignment(found: FixedSize, literal: Ref) -> list[Edit] | None:
    is_assigned = isinstance(literal.parent.node, (cst.Assign, cst.AnnAssign))
    if not is_assigned or (
        literal.frame.scope.kind == "class" and isinstance(literal.parent.node, cst.AnnAssign)
    ):
        return None
    text, imports = _formula(found, literal, edits.source(literal))
    return edits.joined(edits.replace(literal, text), imports)


def _at_default(found: FixedSize, literal: Ref) -> list[Edit] | None:
    parameter = literal.parent.node
    if not isinstance(parameter, cst.Param):
        return None
    scope = literal.frame.tree.inner(literal.parent.parent.parent.node)
    frame = literal.session.frame_of(scope, None, literal.frame)
    reads = (frame.anywhere(node) for node in frame.tree.reads(parameter.name.value))
    is_numeric = all(is_number(v) or isinstance(v, Unknown) for read in reads for v in read.values)
    if not (statements := edits.body(frame)) or not is_numeric:
        return None
    lines, imports = _rebinding(found, statements[0], parameter.name.value)
    return edits.joined(edits.insert_before(statements[0], lines), imports)


def _at_field(found: FixedSize, literal: Ref) -> list[Edit] | None:
    """In the `__post_init__` of a dataclass that may be changed."""
    frame, field = literal.frame, literal.parent.node
    if frame.scope.kind != "class" or not isinstance(field, cst.AnnAssign):
        return None
    decorators = cst.ensure_type(frame.scope.node, cst.ClassDef).decorators
    words = {word for decorator in decorators for word in syntax.names_in(decorator)}
    if (
        "dataclass" not in words
        or words & {"struct", "chex"}
        or "frozen" in "".join(map(syntax.code, decorators))
    ):
        return None
    variable = syntax.dotted(field.target)
    for fact in classes.member(Class(frame), "__post_init__"):
        existing = getattr(fact.value, "frame", None)
        if (
            not existing
            or classes.owner(existing) != Class(frame)
            or not (statements := edits.body(existing))
        ):
            return None
        lines, imports = _rebinding(
            found, statements[0], f"{classes.self_name(existing)}.{variable}"
        )
        return edits.joined(edits.insert_before(statements[0], lines), imports)
    lines, imports = _rebinding(found, literal, f"self.{variable}")
    method = ["def __post_init__(self):", *("\t" + line for line in lines)]
    return edits.joined(edits.add_method(frame, method), imports)


def _at_option(found: FixedSize, literal: Ref) -> list[Edit] | None:
    """Where the parsed options arrive in the function that reads the size."""
    read = next((step.at for step in found.fact.trail if step.note.startswith("read as")), None)
    if not read or not isinstance(read.node, cst.Attribute) or not syntax.dotted(read.node):
        return None
    holder = read.at(read.node.value)
    while True:
        reaches = flow.reaching(holder.frame.scope, holder.node, syntax.dotted(holder.node))
        if len(reaches) != 1:
            return None
        binding = reaches[0][0]
        passed = holder.frame.call and next(
            (
                a
                for a in holder.frame.call.everything
                if a.values == holder.values and syntax.dotted(a.node)
            ),
            None,
        )
        if binding or not passed:
            break
        holder = passed
    variable = f"{syntax.dotted(holder.node)}.{read.name}"
    if (
        binding
        and binding.kind == "assign"
        and isinstance(holder.at(binding.source).parent.node, cst.Assign)
    ):
        place = holder.at(binding.source)
        lines, imports = _rebinding(found, place, variable)
        return edits.joined(edits.insert_after(place, lines), imports)
    if (
        binding
        or holder.frame.scope.kind != "function"
        or not (statements := edits.body(holder.frame))
    ):
        return None
    lines, imports = _rebinding(found, statements[0], variable)
    return edits.joined(edits.insert_before(statements[0], lines), imports)


def _in_place(found: FixedSize, literal: Ref) -> list[Edit] | None:
    parent = literal.parent.node
    is_default = isinstance(parent, (cst.Param, cst.AnnAssign)) or (
        isinstance(parent, cst.Arg)
        and literal.parent.parent.name.startswith(("add_argument", "DEFINE", "option", "field"))
    )
    if is_default and literal.frame.scope.kind != "function":
        return None  # it would be evaluated on import
    text, imports = _formula(found, literal, edits.source(literal))
    is_operand = isinstance(parent, (cst.BinaryOperation, cst.UnaryOperation)) and found.size > 1
    return edits.joined(edits.replace(literal, f"({text})" if is_operand else text), imports)


def checked(found: FixedSize, *, safe: bool) -> Fix | None:
    """A check just before the split, on the very value that is split."""
    split = found.split
    site, subject, is_tree = split.site, split.subject, False
    if isinstance(site.frame.scope.node, cst.Lambda) and site.frame.closure:
        around = calls.passed_to(site.frame.closure.ref(site.frame.scope.node))
        call = calls.library_calls(around).get("jax.tree.map") if around else None
        if not call or len(call.args) != 2:
            return None
        site, subject, is_tree = call.site, call.args[1], True
    is_simple = edits.is_pure(subject) and not subject.via and subject.frame is site.frame
    if not (is_simple and edits.always_runs(site) and mapped.is_device_count(split.parts)):
        return None
    name = Namer(site)
    size = edits.operand(subject)
    if not split.of_size:
        is_array = site.name in ("reshape", "view", "split") or all(
            isinstance(v, Array) and not v.tree for v in subject.values
        )
        size = (
            f"len({edits.source(subject)})"
            if is_array and not is_tree
            else f"len({name('jax.tree.leaves')}({edits.source(subject)})[0])"
        )
    if _uses_jax(found):
        count = _count(found, name)
    elif isinstance(site.node, cst.BinaryOperation):
        count = edits.operand(site.at(site.node.right))
    else:
        return None
    rows, devices = edits.fresh_name(site, "n_rows"), edits.fresh_name(site, *_DEVICES)
    message = [
        f"batch size {{{rows}}} does not divide over {{{devices}}} devices; ",
        f"make it a multiple of {{{devices}}}",
    ]
    lines = [
        f"{rows}, {devices} = {size}, {count}",
        *edits.raising(site, f"{rows} % {devices}", message),
    ]
    summary = "Check the size before the split; this explains the failure and does not repair it"
    return edits.fix(
        summary,
        edits.insert_before(site, lines),
        name.edits,
        safe=safe and split.strict and split.always,
    )
