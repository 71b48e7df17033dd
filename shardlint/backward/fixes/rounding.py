"""SHL401's unsafe codemod: rounding a size up to a multiple of the device count."""

from __future__ import annotations

import math

import libcst as cst
from libcst.helpers import parse_template_statement

from shardlint.analysis.concrete import syntax
from shardlint.backward import classes, configs, evidence, flow
from shardlint.backward.fixes import backend, edits
from shardlint.backward.fixes.imports import Namer
from shardlint.backward.refs import Frame, Ref
from shardlint.backward.sizes import FixedSize
from shardlint.backward.values import Class, Const, Function, Unknown, is_number
from shardlint.findings import Edit, Fix

_DECLARES_DEFAULT = ("add_argument", "DEFINE", "option", "field")
_PYTREE_MAKERS = ("struct", "chex", "register")


def rounded(found: FixedSize) -> Fix | None:
    literal = found.sites[0]
    # A test expects results for the size that it sets.
    if evidence.is_in_test(literal) or (found.size == 1 and _takes_first_row(literal)):
        return None
    caution = "; look for code that expects one row" * (found.size == 1)
    if number := _for_stated_counts(found):
        summary = f"Round {literal.text} up to {number}, which divides on the stated device counts"
        change = edits.replace(literal, cst.Integer(str(number)))
        return edits.fix(summary + caution, change, safe=False)
    at_literal = (_at_assignment, _at_default, _at_field, _at_option, _in_place) * _is_factor(found)
    for attempt in (*at_literal, _at_only_use, _at_first_name) * _device_count_suffices(found):
        if change := attempt(found, literal):
            summary = "Round the size up to a multiple of the device count"
            return edits.fix(summary + caution, change, safe=False)
    return _rounded_share(found)


def _written(literal: Ref) -> int:
    return literal.node.evaluated_value if isinstance(literal.node, cst.Integer) else 0


def _is_factor(found: FixedSize) -> bool:
    """Whether the size is its first literal times something, so that rounding that one helps."""
    numbers = list(map(_written, found.sites))
    return found.size in (numbers[0], math.prod(numbers))


def _device_count_suffices(found: FixedSize) -> bool:
    """Whether every multiple of JAX's device count divides into the split's parts."""
    parts = found.split.parts
    samples = zip(parts.source.session.counts, parts.samples, strict=True)
    is_jax = backend.is_jax(parts) or backend.is_of_hosts(parts)
    return is_jax and all(devices % each == 0 for devices, each in samples if each)


def _takes_first_row(literal: Ref) -> bool:
    """Whether a loop beside a size of 1 reads `batch[0]`, and would skip the other rows."""
    scope = literal.frame.scope
    looped = {
        name
        for name, bindings in scope.bindings.items()
        if any(("element",) in binding.via for binding in bindings)
    }
    return any(
        isinstance(node, cst.Subscript)
        and isinstance(row := syntax.index(node), cst.Integer)
        and row.evaluated_value == 0
        and not looped.isdisjoint(syntax.names_in(node.value))
        and syntax.last_name(node.value) != "shape"
        for node in syntax.walk(scope.node)
    )


def _for_stated_counts(found: FixedSize) -> int | None:
    """The next number that divides on all of `device-counts`, which needs no device query."""
    literal = found.sites[0]
    session, written = literal.session, _written(literal)
    if not (session.options.device_counts and _is_factor(found)):
        return None
    parts = dict(zip(session.counts, found.split.parts.samples, strict=True))
    multiple = math.lcm(*(int(parts[count] or 1) for count in session.options.device_counts))
    step = multiple // math.gcd(multiple, found.size // written)
    return math.ceil(written / step) * step


def _rounded_share(found: FixedSize) -> Fix | None:
    """Not for a host's share, which is split again, nor where the total still sizes the data."""
    site, parts = found.split.site, found.split.parts
    match site.node:
        case cst.BinaryOperation(left, cst.FloorDivide(), right) if not backend.is_of_hosts(parts):
            reads = [n for n in syntax.walk(site.frame.scope.node) if n.deep_equals(left)]
            if (
                backend.is_jax(parts)
                and sum(id(n) not in site.frame.tree.targets for n in reads) > 1
            ):
                return None
            name = Namer(site)
            total, count = (edits.expression(site.at(side)) for side in (left, right))
            change = edits.replace(site, _ceiling(total, count, name))
            return edits.fix("Round each share up", change, name.edits, safe=False)
    return None


def _ceiling(total: cst.BaseExpression, count: cst.BaseExpression, name: Namer) -> cst.Call:
    quotient = cst.BinaryOperation(total, cst.Divide(), count)
    return cst.Call(name.node("math.ceil"), [cst.Arg(quotient)])


def _multiple(
    size: cst.BaseExpression, count: cst.BaseExpression, name: Namer
) -> cst.BaseExpression:
    return cst.BinaryOperation(_ceiling(size, count, name), cst.Multiply(), count)


def _query(found: FixedSize, name: Namer) -> cst.BaseExpression:
    """A size that is first shared out between the hosts must divide over all of their devices."""
    names = {word for step in found.fact.trail for word in syntax.names_in(step.at.node)}
    is_global = not names.isdisjoint(("process_count", "host_count"))
    return backend.query(found.split.parts.per_host and not is_global, name)


def _imports(found: FixedSize, at: Ref, name: Namer) -> list[Edit] | None:
    """None if no device query may stand at this place."""
    return name.edits if backend.may_query(found.split.parts, at) else None


def _replaced(found: FixedSize, literal: Ref) -> list[Edit] | None:
    name = Namer(literal)
    count = _query(found, name)
    new = count if literal.text == "1" else _multiple(edits.expression(literal), count, name)
    return edits.joined(edits.replace(literal, new), _imports(found, literal, name))


def _rebinding(
    found: FixedSize, at: Ref, variable: str, is_frozen: bool = False
) -> tuple[list[cst.BaseStatement], list[Edit] | None]:
    """Statements that round a variable in place, and their imports."""
    name, devices = Namer(at), cst.Name(edits.fresh_name(at, *backend.NAMES))
    size = cst.parse_expression(variable)
    value = _multiple(size, devices, name)
    counting = parse_template_statement("{n} = {count}", n=devices, count=_query(found, name))
    rounding = parse_template_statement("{size} = {value}", size=size, value=value)
    if is_frozen and isinstance(size, cst.Attribute):
        field = cst.SimpleString(edits.quoted(at, size.attr.value))
        template = "object.__setattr__({holder}, {field}, {value})"
        rounding = parse_template_statement(template, holder=size.value, field=field, value=value)
    return [counting, rounding], _imports(found, at, name)


def _on_entry(
    found: FixedSize, function: Frame, variable: str, is_frozen: bool = False
) -> list[Edit] | None:
    if not (statements := edits.body(function)):
        return None
    lines, imports = _rebinding(found, statements[0], variable, is_frozen)
    return edits.joined(edits.insert_before(statements[0], lines), imports)


def _at_assignment(found: FixedSize, literal: Ref) -> list[Edit] | None:
    is_field = literal.frame.scope.kind == "class" and isinstance(
        literal.parent.node, cst.AnnAssign
    )
    return _replaced(found, literal) if literal.assigned_to and not is_field else None


def _at_default(found: FixedSize, literal: Ref) -> list[Edit] | None:
    if not isinstance(parameter := literal.parent.node, cst.Param):
        return None
    scope = literal.frame.tree.inner(literal.parent.parent.parent.node)
    frame, variable = literal.session.frame_of(scope, None, literal.frame), parameter.name.value
    values = (value for node in frame.tree.reads(variable) for value in frame.anywhere(node).values)
    is_numeric = all(is_number(value) or isinstance(value, Unknown) for value in values)
    may_be_none = parameter.annotation and {"None", "Optional"} & syntax.names_in(
        parameter.annotation
    )
    return _on_entry(found, frame, variable) if is_numeric and not may_be_none else None


def _at_field(found: FixedSize, literal: Ref) -> list[Edit] | None:
    """In the `__post_init__` of a dataclass that is no pytree, which JAX would make anew."""
    body, field = literal.frame, literal.parent.node
    if isinstance(field, cst.Arg) and literal.parent.parent.name == "field":
        field = literal.parent.parent.parent.node
    if not isinstance(body.scope.node, cst.ClassDef) or not isinstance(field, cst.AnnAssign):
        return None
    decorators = [entry.decorator for entry in body.scope.node.decorators]
    names = {name for decorator in decorators for name in syntax.names_in(decorator)}
    if "dataclass" not in body.scope.decorators or any(n.startswith(_PYTREE_MAKERS) for n in names):
        return None
    variable = syntax.dotted(field.target)
    is_frozen = any(isinstance(d, cst.Call) and syntax.keyword(d, "frozen") for d in decorators)
    for existing, *_ in classes.member(Class(body), "__post_init__"):
        if not isinstance(existing, Function) or classes.owner(existing.frame) != Class(body):
            return None
        return _on_entry(
            found, existing.frame, f"{classes.self_name(existing.frame)}.{variable}", is_frozen
        )
    lines, imports = _rebinding(found, literal, f"self.{variable}", is_frozen)
    parameters = cst.Parameters([cst.Param(cst.Name("self"))])
    method = cst.FunctionDef(cst.Name("__post_init__"), parameters, cst.IndentedBlock(lines))
    return edits.joined(edits.add_method(body, [method]), imports)


def _at_option(found: FixedSize, literal: Ref) -> list[Edit] | None:
    """Where the parsed options arrive in the function that reads the size."""
    read = next((step.at for step in found.fact.trail if step.note.startswith(configs.READ)), None)
    if (
        not read
        or not isinstance(read.node, cst.Attribute)
        or not (variable := syntax.dotted(read.node))
    ):
        return None
    frame, options = read.frame, read.node.value
    reaches = flow.reaching(frame.scope, options, syntax.dotted(options))
    if len(reaches) != 1 or _is_read_elsewhere_first(read):
        return None
    if (binding := reaches[0][0]) is None:
        return _on_entry(found, frame, variable) if frame.scope.kind == "function" else None
    if not (place := frame.ref(binding.source)).assigned_to:
        return None
    lines, imports = _rebinding(found, place, variable)
    return edits.joined(edits.insert_after(place, lines), imports)


def _is_read_elsewhere_first(read: Ref) -> bool:
    """Whether other functions read the option too, and the options were not parsed in this one."""
    options = syntax.dotted(cst.ensure_type(read.node, cst.Attribute).value)
    if options in read.frame.scope.bindings or read.frame.scope.name == "main":
        return False
    index = read.session.index
    readers = (
        u for u in index.mentions_near(read.path, read.name) if "." + read.name in index.code(u)
    )
    return any(unit != read.frame.tree.id for unit in readers)


def _in_place(found: FixedSize, literal: Ref) -> list[Edit] | None:
    holder = literal.parent
    is_default = isinstance(holder.node, (cst.Param, cst.AnnAssign))
    is_default |= isinstance(holder.node, cst.Arg) and holder.parent.name.startswith(
        _DECLARES_DEFAULT
    )
    is_on_import = literal.frame.scope.kind != "function"
    return None if is_default and is_on_import else _replaced(found, literal)


def _at_only_use(found: FixedSize, literal: Ref) -> list[Edit] | None:
    """Where an attribute is read just once, so that nothing is left with the old size."""
    use = found.used_as
    if use.via or not isinstance(use.node, cst.Attribute):
        return None
    units = use.session.index.mentions_near(use.path, use.name)[:12]
    reads = [read for unit in units for read in use.session.mentions(unit, "." + use.name)]
    return _replaced(found, use.for_any_caller) if len(reads) == 1 and len(units) < 12 else None


def _at_first_name(found: FixedSize, literal: Ref) -> list[Edit] | None:
    """After the first assignment of the whole size, for one that is computed or parsed."""
    for step in found.fact.trail:
        target, scope = step.at, step.at.frame.scope
        bindings = scope.bindings.get(variable := syntax.dotted(target.node), ())
        binding = next((b for b in bindings if b.target is target.node), None)
        if not binding or binding.kind != "assign" or scope.kind == "class":
            continue
        source = target.frame.ref(binding.source, binding.via).for_any_caller
        is_size = any(isinstance(v, Const) and v.value == found.size for v in source.values)
        is_numeric = all(is_number(v) or isinstance(v, Unknown) for v in source.values)
        if is_size and is_numeric and source.assigned_to:
            lines, imports = _rebinding(found, source, variable)
            if change := edits.joined(edits.insert_after(source, lines), imports):
                return change
    return None
