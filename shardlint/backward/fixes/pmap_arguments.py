"""SHL301's codemods: giving a scalar the device axis, or keeping it from being mapped."""

from __future__ import annotations

from collections.abc import Callable

import libcst as cst
from libcst.helpers import parse_template_expression as template

from shardlint.analysis.concrete import syntax
from shardlint.backward import callers, calls, classes, mapped, slices
from shardlint.backward.fixes import edits, other_users
from shardlint.backward.fixes.imports import Namer
from shardlint.backward.mapped import MappedScalar, Use
from shardlint.backward.models import naming
from shardlint.backward.refs import Ref
from shardlint.backward.values import Array, Made, Map, Scalar, Unknown
from shardlint.findings import Edit, Fix
from shardlint.project.outline import FOREIGN, OWN

Change = Callable[[cst.BaseExpression], cst.BaseExpression]

_ERRORS = ("ValueError", "IndexError")
_MOST_HEIRS = 24


def fix(origin: Ref, use: Use, found: MappedScalar) -> Fix | None:
    arg = found.arg
    if use.made.name == naming.SHARD_MAP:
        return _unsharded(origin, use, found)
    if arg.via:
        return None
    if state := next((value for value in arg.values if isinstance(value, Made)), None):
        return _replicated(arg, state)
    if mapped.is_key(found.fact.value):
        return None if found.keys else _split(use, arg)
    if (role := mapped.role(use, found.where)) == "static":
        return None  # a tracer would not do, and a static argument recompiles for each value
    unmapped = {where for where in _own_scalars(origin) if not mapped.role(use, where)}
    if found.where in unmapped and (axes := _with_axes(use, unmapped)):
        summary = "Pass it to every device with `in_axes=None`"
        return edits.fix(summary, axes, safe=_is_unhandled(use))
    return _broadcast(use, found, is_seed=role == "seed")


# What makes a fix safe


def _is_unhandled(use: Use) -> bool:
    site = use.call.site
    return other_users.proved(site, lambda: not other_users.is_handled(site, *_ERRORS))


def _all_calls(made: Ref) -> list[Ref]:
    """Every call of a mapped function, if no other code can get hold of it; else none."""
    if site := calls.called_at(made):
        return [site]
    frame, statement = made.frame, made.parent.node
    name = syntax.dotted(made.assigned_to)
    if frame.scope.kind != "function" or not frame.scope.owns(name) or not name.isidentifier():
        return []
    if len(getattr(statement, "targets", ())) > 1 or frame.tree.reads("locals"):
        return []
    sites = [calls.called_at(frame.anywhere(read)) for read in frame.tree.reads(name)]
    return list(filter(None, sites)) if all(sites) else []


def _own_scalars(origin: Ref) -> set[int]:
    """The positions at which all calls pass a number that no caller has a say in."""
    sites, (known, _) = _all_calls(origin), mapped.uses(origin)
    if not sites or {site.node for site in sites} != {use.call.site.node for use in known}:
        return set()
    positions = mapped.always_scalar(origin)
    return {i for i in positions if all(_is_own_scalar(use.call.args[i]) for use in known)}


def _is_own_scalar(arg: Ref) -> bool:
    """Whether it is a scalar whoever calls. An attribute or a global may be set from outside."""
    arg = arg.for_any_caller
    if not all(map(mapped.is_scalar, arg.values)) or other_users.rests_on_callers(arg):
        return False
    for source in slices.sources(arg, stop=lambda ref: isinstance(ref.node, cst.Call)):
        if isinstance(source.node, (cst.Attribute, cst.Subscript)):
            return False
    return True


def _always_maps(use: Use, arg: Ref) -> bool:
    """Whether the argument goes straight into a `pmap`, and never into a `jit` or plain code."""
    site = use.call.site.for_any_caller
    if not isinstance(site.node, cst.Call) or not _is_written_in(arg, use.call.site):
        return False
    callees = [target.callee.value for target in calls.targets(site) if target.direct]
    is_pmap = all(isinstance(callee, Made) and callee.name == naming.PMAP for callee in callees)
    callee = site.at(site.node.func)
    is_fixed = not other_users.rests_on_importers(callee) and not _is_set_elsewhere(callee, use)
    return is_pmap and is_fixed


def _is_set_elsewhere(callee: Ref, use: Use) -> bool:
    """Whether an heir, or other code, may put another function in the attribute that is called."""
    if not isinstance(callee.node, cst.Attribute):
        return False
    index, name = callee.session.index, callee.name
    stores = {
        unit for mark in (OWN, FOREIGN) for unit in index.mentions_near(callee.path, mark + name)
    }
    owner = classes.owner(callee.frame)
    heirs = callers.subclasses(owner, _MOST_HEIRS)[1:] if owner else []
    is_overridden = any(name in heir.frame.scope.bindings for heir in heirs)
    return is_overridden or len(stores) > 1 or (bool(stores) and _is_decorated(use))


def _is_decorated(use: Use) -> bool:
    return isinstance(use.made.call.site.node, cst.Decorator)


def _is_written_in(part: Ref, whole: Ref) -> bool:
    return part.frame is whole.frame and part.frame.tree.within(part.node, whole.node)


def _is_along_first_axis(use: Use, found: MappedScalar) -> bool:
    axes = (
        axis.constant
        for where, arg, spec in mapped.arguments(use)
        if where == found.where
        for _, keys, axis in mapped.leaves(arg, spec)
        if keys == found.keys
    )
    return all(axis and axis.value in (0, -1) for axis in axes)


# The edits


def _unsharded(origin: Ref, use: Use, found: MappedScalar) -> Fix | None:
    specs, site = mapped.specification(use.made), use.made.call.site
    if not (specs and isinstance(specs.node, cst.Tuple) and isinstance(found.where, int)):
        return None
    spec, is_own = mapped.part_of(specs, found.where), specs.frame is site.frame and not specs.via
    is_always = found.where in mapped.always_scalar(origin)
    if not (spec and is_own and (is_always or len(mapped.uses(origin).calls) == 1)) or found.keys:
        return None
    name = Namer(spec)
    change = edits.replace(spec, cst.Call(name.node("jax.sharding.PartitionSpec")))
    is_private = found.where in _own_scalars(origin) and _is_written_in(spec, site)
    safe = is_private and not mapped.role(use, found.where) and _is_unhandled(use)
    return edits.fix("Pass it to every device with `P()`", change, name.edits, safe=safe)


def _with_axes(use: Use, unmapped: set[int]) -> list[Edit] | None:
    site, given = use.made.call.site, mapped.specification(use.made)
    if given and (given.via or not _is_written_in(given, site)):
        return None  # other pmaps may share it
    makers = {calls.library_name(t.callee.value) for t in calls.targets(site) if t.direct}
    if makers != {naming.PMAP} or not isinstance(site.node, cst.Call):
        return None  # the same call makes a `jit` on another path
    if given and isinstance(given.node, cst.Tuple):
        elements = given.node.elements
        if any(isinstance(element, cst.StarredElement) for element in elements):
            return None
        axes = (given.at(elements[position].value) for position in unmapped)
        return edits.joined(*(edits.replace(axis, cst.Name("None")) for axis in axes))
    if given and not (isinstance(given.node, cst.Integer) and given.node.evaluated_value == 0):
        return None
    whole = unmapped | (mapped.static_positions(use.made) or set())
    each = (cst.Name("None") if i in whole else cst.Integer("0") for i in range(len(use.call.args)))
    return edits.set_keyword(site, "in_axes", cst.Tuple([cst.Element(axis) for axis in each]))


def _broadcast(use: Use, found: MappedScalar, *, is_seed: bool) -> Fix | None:
    arg, keys, name = found.arg, found.keys, Namer(found.arg)
    rows, is_known = _rows(use, arg, name)
    if (not is_known and use.made.call.arg(None, "devices")) or not _is_along_first_axis(
        use, found
    ):
        return None

    def spread(scalar: cst.BaseExpression) -> cst.BaseExpression:
        value = found.fact.value
        if isinstance(value, Scalar) and value.library in ("jax", ""):
            # What comes of pmap's results lies on every device, and pmap refuses that layout.
            scalar = cst.Call(name.node("jax.device_get"), [cst.Arg(scalar)])
        function = name.node("jax.numpy.broadcast_to")
        return template("{f}({x}, ({rows},))", f=function, x=scalar, rows=rows)

    def if_scalar(value: cst.BaseExpression) -> cst.BaseExpression:
        test = cst.Call(name.node("jax.numpy.isscalar"), [cst.Arg(value)])
        return cst.IfExp(test, spread(value), value)

    def each_leaf(tree: cst.BaseExpression) -> cst.BaseExpression:
        leaf = cst.Name(edits.fresh_name(arg, "leaf"))
        test = cst.Call(name.node("jax.numpy.ndim"), [cst.Arg(leaf)])
        return _tree_map(leaf, cst.IfExp(test, leaf, spread(leaf)), tree, name)

    whole = arg.values[0]
    entries = dict(whole.entries) if keys and isinstance(whole, Map) and not keys[1:] else {}
    leaf = entries.get(keys[0]) if keys else arg
    is_exact = True
    if leaf and _is_written_in(leaf, arg):
        is_repeatable = syntax.dotted(leaf.node)
        form = spread if _is_own_scalar(leaf) else if_scalar if is_repeatable else each_leaf
        change = edits.replace(leaf, form(_bare(leaf)))
    elif leaf and ... not in entries and isinstance(keys[0], str) and syntax.dotted(arg.node):
        key = cst.SimpleString(edits.quoted(arg, keys[0]))
        item = template("{d}[{key}]", d=_bare(arg), key=key)
        copy = cst.Dict([cst.StarredDictElement(_bare(arg)), cst.DictElement(key, spread(item))])
        change = edits.replace(arg, copy)
        is_exact = len(arg.for_any_caller.values) == 1 and not other_users.rests_on_callers(arg)
        is_exact = is_exact and _is_own_scalar(leaf)
    elif any(isinstance(key, str) for key in keys):
        change, is_exact = edits.replace(arg, each_leaf(_bare(arg))), False  # a leaf may be a key
    else:
        return None  # a list of numbers may be meant as one array
    safe = is_known and is_exact and not is_seed
    safe = safe and other_users.proved(arg, lambda: _always_maps(use, arg)) and _is_unhandled(use)
    return edits.fix("Broadcast it over the devices", change, name.edits, safe=safe)


def _bare(ref: Ref) -> cst.BaseExpression:
    """The expression, fit to be an argument."""
    node = edits.expression(ref)
    keeps_brackets = isinstance(node, (cst.Tuple, cst.GeneratorExp, cst.Yield))
    return node if keeps_brackets else node.with_changes(lpar=(), rpar=())


def _tree_map(
    leaf: cst.Name, result: cst.BaseExpression, tree: cst.BaseExpression, name: Namer
) -> cst.BaseExpression:
    function = cst.Lambda(cst.Parameters([cst.Param(leaf)]), result)
    return cst.Call(name.node("jax.tree.map"), [cst.Arg(function), cst.Arg(tree)])


def _devices(name: Namer) -> cst.BaseExpression:
    return cst.Call(name.node("jax.local_device_count"))


def _rows(use: Use, scalar: Ref, name: Namer) -> tuple[cst.BaseExpression, bool]:
    """The length of the mapped axis as code, and whether the other arguments show it."""
    others = list(mapped.along_first_axis(use))
    is_device_sized = any(mapped.is_device_sized(fact.value) for _, fact, _ in others)
    can_measure = _is_written_in(scalar, use.call.site) and edits.is_builtin(scalar, "len")
    for arg, fact, keys in others if can_measure and not is_device_sized else ():
        if arg.via or not _is_written_in(arg, use.call.site) or not edits.is_pure(arg):
            continue
        if arg.node is scalar.node or any(map(mapped.is_scalar, arg.values)):
            continue
        if all(isinstance(value, Array) and not value.tree for value in arg.values):
            return template("len({x})", x=_bare(arg)), True
        if not keys and isinstance(fact.value, (Array, Unknown)):
            leaves = name.node("jax.tree.leaves")
            return template("len({leaves}({x})[0])", leaves=leaves, x=_bare(arg)), True
    return _devices(name), is_device_sized


def _split(use: Use, key: Ref) -> Fix | None:
    name = Namer(key)
    rows = _devices(name) if _loop(key) else _rows(use, key, name)[0]
    split = name.node("jax.random.split")
    change = _once(key, lambda one: cst.Call(split, [cst.Arg(one), cst.Arg(rows)]))
    return edits.fix("Split the key, one for each device", change, name.edits, safe=False)


def _replicated(arg: Ref, state: Made) -> Fix | None:
    made, params = state.call.site, state.call.arg(0, "params")
    if params and any(map(mapped.is_device_sized, params.values)):
        if made.name != "init" or not isinstance(made.node, cst.Call):
            return None
        name, init = Namer(made), made.at(made.node.func)
        change = edits.replace(init, cst.Call(name.node("jax.pmap"), [cst.Arg(_bare(init))]))
        return edits.fix("Make the state on each device", change, name.edits, safe=False)
    name = Namer(arg)

    def replicate(tree: cst.BaseExpression) -> cst.BaseExpression:
        if arg.session.index.imports_package(arg.path, "flax") or state.name == naming.TRAIN_STATE:
            return cst.Call(name.node("flax.jax_utils.replicate"), [cst.Arg(tree)])
        stack = template("{f}([leaf] * {n})", f=name.node("jax.numpy.stack"), n=_devices(name))
        return _tree_map(cst.Name("leaf"), stack, tree, name)

    change = _once(arg, replicate) if _loop(arg) or len(arg.values) == 1 else None
    return edits.fix("Replicate the state", change, name.edits, safe=False)


def _loop(arg: Ref) -> Ref | None:
    """The outermost loop in which the call's own result comes round again as this argument."""
    tree, bindings = arg.frame.tree, arg.frame.scope.bindings.get(syntax.dotted(arg.node), ())
    results = [binding.target for binding in bindings if tree.within(arg.node, binding.source)]
    others = [binding.target for binding in bindings if binding.target not in results]
    loops = [loop for loop in arg.loops if not any(tree.within(other, loop) for other in others)]
    return arg.at(loops[-1]) if results and loops else None


def _once(arg: Ref, change: Change) -> list[Edit] | None:
    """Gives an argument its device axis, which a result of the call has already."""
    if (loop := _loop(arg)) and isinstance(variable := _bare(arg), (cst.Name, cst.Attribute)):
        return edits.insert_before(
            loop, [cst.Assign([cst.AssignTarget(variable)], change(variable))]
        )
    return edits.replace(arg, change(_bare(arg)))
