"""SHL604's codemod, and the calls that must not go around the wrapper."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst
from libcst.helpers import parse_template_expression as template

from shardlint.analysis.concrete import syntax
from shardlint.analysis.concrete.scopes import unpacked
from shardlint.backward import calls, classes
from shardlint.backward.fixes import edits, other_users
from shardlint.backward.models import naming
from shardlint.backward.refs import Ref
from shardlint.backward.values import Class, Const, Instance, Made, Value, is_number
from shardlint.findings import Fix

_NO_GRADIENTS = frozenset({"inference_mode", "no_grad"})
_CUTS_THE_GRAPH = frozenset({"detach", "item", "numpy", "tolist"})
_RUNS_NO_LAYER = frozenset(
    {"buffers", "children", "modules", "named_parameters", "parameters", "state_dict"}
)
_OPERATORS = (cst.Comparison, cst.ComparisonTarget, cst.FormattedStringExpression)


def fix(model: Ref) -> Fix | None:
    wrapper = edits.expression(model)
    if all(isinstance(v, Made) and v.name in naming.MODEL_WRAPPERS for v in model.values):
        change = edits.replace(model, cst.Attribute(wrapper, cst.Name("module")))
        safe = other_users.proved(model, lambda: _is_safe(model))
        return edits.fix("Read it from `.module`", change, safe=safe)
    around = model.frame.tree.ancestors(model.node)
    if not syntax.dotted(model.node) or any(isinstance(n, cst.FormattedString) for n in around):
        return None
    key = cst.SimpleString(edits.quoted(model, "module"))
    unwrapped = template("getattr({model}, {key}, {model})", model=wrapper, key=key)
    return edits.fix("Unwrap the model", edits.replace(model, unwrapped), safe=False)


def _is_safe(model: Ref) -> bool:
    """Another caller or an heir may have a bare model there, on which the read worked."""
    is_own = isinstance(model.node, cst.Name) and not other_users.rests_on_callers(model)
    return is_own and _is_data(model) and not other_users.is_handled(model, "AttributeError")


def _is_data(model: Ref) -> bool:
    """Whether what is read is no layer or method, which could be called around the wrapper."""
    read = _whole_read(model)
    if isinstance(read.parent.node, _OPERATORS):
        return True
    bare = [v.call.arg(0, "module") for v in model.values if isinstance(v, Made)]
    values = [v for ref in bare if ref for v in ref.part("attribute", model.parent.name).values]
    return bool(values) and all(isinstance(v, Const) or is_number(v) for v in values)


def _whole_read(model: Ref) -> Ref:
    """`model.a[0].b`, for `model`."""
    read = model
    while isinstance(node := read.parent.node, (cst.Attribute, cst.Subscript)):
        if node.value is not read.node:
            break
        read = read.parent
    return read


def model_classes(wrapper: Value) -> list[Class]:
    given = wrapper.call.arg(0, "module") if isinstance(wrapper, Made) else None
    return [value.cls for value in (given.values if given else ()) if isinstance(value, Instance)]


def may_train(model: Ref, wrapper: Value) -> bool:
    """Whether what is read is then called in a way that may make gradients."""
    read = _whole_read(model)
    methods = (classes.method(Instance(cls), model.parent.name) for cls in model_classes(wrapper))
    bodies = [frame for method in methods if method for frame in classes.with_helpers(method)]
    if any(site.name == "backward" for frame in bodies for site in frame.calls):
        return True
    if bodies and bodies[0].scope.decorators & _NO_GRADIENTS:
        return False
    aliases = [read, *_later_reads(read)]
    sites = filter(None, map(calls.called_at, aliases))
    return any(_has_gradients(site) and _may_get_to_backward(site) for site in sites)


def _has_gradients(site: Ref) -> bool:
    frame, order = site.frame, site.frame.tree.order
    blocks = (node for node in frame.tree.ancestors(site.node) if isinstance(node, cst.With))
    modes = frame.scope.decorators.union(*(syntax.names_in(i) for b in blocks for i in b.items))
    names = {other.name for other in frame.calls}
    is_evaluation = names.isdisjoint({"backward", "train"}) and any(
        other.name == "eval" and order(other.node) < order(site.node) for other in frame.calls
    )
    return not (modes & _NO_GRADIENTS or is_evaluation or site.name in _RUNS_NO_LAYER)


def _may_get_to_backward(result: Ref) -> bool:
    """Whether a value, or one computed from it, is differentiated or goes out of sight."""
    queue, seen = [result], {result}
    while queue:
        part = queue.pop()
        for node in part.frame.tree.ancestors(part.node):
            holder = part.frame.anywhere(node)
            if isinstance(node, cst.Call) and holder.name in (*_CUTS_THE_GRAPH, *naming.PRINTERS):
                if holder.name != "log":  # also a function of tensors
                    break
            if isinstance(node, (cst.Return, cst.Yield, cst.Lambda)):
                return True
            if isinstance(node, cst.Call) and holder.name == "backward":
                return True
            if isinstance(node, cst.Expr) and node.value is not result.node:
                return True  # handed to a function or a container
            if isinstance(node, (cst.BaseSmallStatement, cst.BaseCompoundStatement)):
                break
        else:
            continue
        if any(not isinstance(target, cst.Name) for target in _targets(node)):
            return True
        fresh = [read for read in _reads_of(part, node) if read not in seen]
        seen.update(fresh)
        queue += fresh
    return False


def _targets(statement: cst.CSTNode) -> list[cst.CSTNode]:
    match statement:
        case cst.Assign(targets=targets):
            return [leaf for each in targets for leaf, _ in unpacked(each.target)]
        case cst.AnnAssign(target=target) | cst.AugAssign(target=target) | cst.For(target=target):
            return [leaf for leaf, _ in unpacked(target)]
    return []


def _reads_of(near: Ref, statement: cst.CSTNode) -> Iterator[Ref]:
    """The reads of the variables that a statement sets."""
    for target in _targets(statement):
        yield from map(near.frame.anywhere, near.frame.tree.reads(syntax.dotted(target)))


def _later_reads(read: Ref) -> Iterator[Ref]:
    return _reads_of(read, read.parent.node)
