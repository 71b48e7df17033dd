"""Whether a value that may be 0-d is so in a run that can really happen."""

from __future__ import annotations

import re

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import callers, calls, classes, follow, guards, mapped, slices
from shardlint.backward.models import arrays
from shardlint.backward.refs import Fact, Ref
from shardlint.backward.values import Array, Scalar

REDUCERS = (*arrays.REDUCTIONS, *(n.rpartition(".")[2] for n in (*arrays.NORMS, *arrays.LOSSES)))
_SHARES_OUT = re.compile(r"(?:all_)?gather(?:_for_metrics)?|\w*allgather|(?:array|tensor)_split")
_MEASURES = frozenset({"dim", "len", "ndim", "numel", "shape", "size"})
_FILE_NAME = re.compile(r"\w\.[a-z]\w*$")
_OF_A_SHARD = re.compile(r"(?i)rank|shard|process|worker")
_WRITERS = ("savetxt", "tofile", "write", "write_text", "writelines", "writer")
_MAKES_A_TABLE = re.compile(r"stack\(|eye\(|\.c_\[|\[\[")
_RESHAPE_IN_PLACE = ("resize", "resize_", "unsqueeze_")
_JOINS = ("cat", "concat", "concatenate")
_KEEP_THE_SHAPE = ("cpu", "detach", "float", "numpy", "squeeze", "to")
_PER_EXAMPLE = ("`zip`", "`extend`", "`accumulate`")


def budget(origin: Ref) -> int:
    """Conversions and reductions are everywhere, and seldom lead to a loop."""
    return 2500 if origin.name in ("genfromtxt", "loadtxt", "squeeze") else 800


def can_happen(fact: Fact, use: Ref, consumer: str) -> bool:
    value = fact.value
    assert isinstance(value, Scalar) and value.origin
    origin = value.origin
    if guards.is_caught(use, "TypeError") or not guards.feasible(fact, use, origin):
        return False
    if any(map(_is_reshaped_in_place, (use, *(step.at for step in fact.trail)))):
        return False
    if value.certain:
        return not fact.loose and not _is_optional_reduction(fact, origin, use)
    if any(_measures(test, use) for test, _ in (*fact.guards, *use.guards, *origin.guards)):
        return False
    if origin.name == "squeeze":
        return _squeezes_a_batch(origin, consumer) and not _has_columns(origin, use)
    if origin.name not in ("loadtxt", "genfromtxt"):
        return True
    is_asserted = any(isinstance(node, cst.Assert) for node in use.frame.tree.ancestors(use.node))
    return not (is_asserted or _is_table(origin)) and _may_be_short(origin, use, consumer)


def _is_reshaped_in_place(variable: Ref) -> bool:
    frame, name = variable.frame, syntax.dotted(variable.node)
    changed = (calls.receiver(site) for site in frame.calls if site.name in _RESHAPE_IN_PLACE)
    return f"{name}.shape" in frame.scope.bindings or any(b and b.text == name for b in changed)


def _measures(test: Ref, use: Ref) -> bool:
    """Whether a test may keep a batch of one away. Two shapes that must agree do not."""
    words = syntax.names_in(test.node)
    is_asserted = isinstance(test.parent.node, cst.Assert) and use.name not in words
    return bool(_MEASURES & words) and not (is_asserted and " == " in test.text)


def _is_optional_reduction(fact: Fact, origin: Ref, use: Ref) -> bool:
    """A loss with a `reduction` setting is a scalar only for the callers that ask for one."""
    if origin.name not in REDUCERS or origin.frame.scope is use.frame.scope:
        return False
    branches = [guard for guard in origin.guards if isinstance(guard.test.parent.node, cst.If)]
    return guards.all_hold(branches, guards.World(picks=fact.picks)) is not True


def _is_table(read: Ref) -> bool:
    """Whether the code treats what it reads as having columns."""
    for use in follow.uses(read, follow.made_by(read)):
        node = use.parent.node
        site = calls.passed_to(use)
        has_columns = isinstance(node, cst.Subscript) and len(node.slice) > 1
        has_columns |= bool(site and calls.arguments(site).arg(None, "axis"))
        is_unpacked = isinstance(use.assigned_to, (cst.Tuple, cst.List))
        if has_columns or is_unpacked or use.parent.name in ("T", "shape") or _has_rows(use):
            return True
    return False


def _has_rows(use: Ref) -> bool:
    """Whether an item that a loop or an index takes from it is taken apart in turn."""
    taken, tree = use.parent, use.frame.tree
    if isinstance(taken.node, (cst.For, cst.CompFor)):
        item: cst.CSTNode | None = taken.node.target
    elif isinstance(taken.node, cst.Subscript) and syntax.index(taken.node):
        item = taken.assigned_to
    else:
        return False
    holders = map(tree.parent, tree.reads(syntax.dotted(item)) if item else [taken.node])
    return isinstance(item, cst.Tuple) or any(isinstance(n, cst.Subscript) for n in holders)


def _may_be_short(read: Ref, use: Ref, consumer: str) -> bool:
    """Whether a file is one shard's, or one that the code writes, and no published list."""
    index, given = read.session.index, calls.arguments(read).arg(0, "fname")
    if given is None:
        return False
    frames = [given.frame]
    if given.name in given.frame.scope.parameters and not given.frame.call:
        frames += callers.of(given.frame).frames
    parts = [part for frame in frames for part in slices.sources(frame.ref(given.node))]
    if cls := classes.owner(read.frame):
        setters = classes.storing(cls, given.name)
        stored = ((s, b) for s in setters for b in s.scope.bindings.get(given.text, ()))
        parts += [part for setter, b in stored for part in slices.sources(setter.ref(b.source))]
    if any(_OF_A_SHARD.search(name) for name in (read.frame.scope.name, *(p.name for p in parts))):
        return True
    writers = {unit for word in _WRITERS for unit in index.mentions_near(read.path, word)}
    texts = (syntax.string(part.node) for part in parts)
    if name := next((text for text in texts if text and _FILE_NAME.search(text)), None):
        codes = [index.code(unit) for unit in sorted({*writers, read.frame.tree.id})]
        naming = [code for code in codes for _ in range(code.count(name.rpartition("/")[2]))]
        return len(naming) > 1 and not any(map(_MAKES_A_TABLE.search, naming))
    way = {read.path, use.path, *(part.path for part in parts)}
    nearby = (index.code(unit) for unit in writers if unit.path in way)
    return consumer == "`accumulate`" or any("savetxt" in code or "\\n" in code for code in nearby)


def _squeezes_a_batch(squeeze: Ref, consumer: str) -> bool:
    """With a batch size of 1, dropping that axis is the very purpose."""
    operand = arrays.operand(squeeze)
    for source in slices.sources(operand) if operand and not _unwraps_fields(operand) else ():
        is_looped = source.via[:1] == (("element",),)
        loop = source.parent.node if is_looped and source.frame is squeeze.frame else None
        if isinstance(loop, cst.For) and loop not in squeeze.loops:
            return False  # what a finished loop has collected
        is_passed = (
            isinstance(source.node, cst.Name) and source.name in source.frame.scope.parameters
        )
        if is_looped or is_passed or isinstance(source.node, cst.Subscript):
            batches = [
                v for v in source.values if isinstance(v, Array) and v.kind in ("batch", "ragged")
            ]
            if batches:
                return any(map(_may_end_in_one, batches))
        whole = source.frame.ref(source.node).values if is_looped else ()
        if any(map(mapped.is_device_sized, whole)):
            return True
        if _is_a_share(source) or (
            consumer in _PER_EXAMPLE and _is_called_a_batch(source, is_looped, is_passed)
        ):
            return True
    return False


def _has_columns(squeeze: Ref, use: Ref) -> bool:
    """Whether an example is several numbers: it was joined along axis 1, or goes into a product."""
    sources = slices.sources(squeeze, stop=_calls_a_function)
    joins = (s for s in sources if isinstance(s.node, cst.Call) and s.name in _JOINS)
    axes = (calls.arguments(join).arg(1, "dim", "axis") for join in joins)
    products = (site for site in use.frame.calls if site.name in ("mm", "linear"))
    factors = (arg.text for site in products for arg in calls.arguments(site).args)
    return any(axis and axis.text != "0" for axis in axes) or use.text in factors


def _calls_a_function(source: Ref) -> bool:
    """A model may make one number of many. These methods leave the shape as it is."""
    return isinstance(source.node, cst.Call) and source.name not in _KEEP_THE_SHAPE


def _unwraps_fields(operand: Ref) -> bool:
    """Whether several fields of a loop's item are squeezed as they come: it is a batch of one."""
    targets = (loop.target for loop in operand.loops if isinstance(loop, cst.For))
    fields = next((found for t in targets if operand.text in (found := syntax.names_in(t))), set())
    squeezes = (site for site in operand.frame.calls if site.name == "squeeze")
    return len(fields & {given.text for given in map(arrays.operand, squeezes) if given}) > 1


def _may_end_in_one(batch: Array) -> bool:
    sizes = [getattr(value, "value", None) for value in batch.dims[0].values]
    return batch.kind == "ragged" and sizes[:1] != [1] and batch.dims[0].name != "len"


def _is_called_a_batch(source: Ref, is_looped: bool, is_passed: bool) -> bool:
    if not is_looped:
        return is_passed and source.name == "batch"
    target = getattr(source.parent.node, "target", source.node)
    names = syntax.names_in(source.node) | syntax.names_in(target)
    return any(re.search("(?i)loader|batch", name) for name in names)


def _is_a_share(source: Ref) -> bool:
    """Whether an expression gathers from the ranks, or takes one rank's part."""
    match source.node:
        case cst.Call(args=args) if _SHARES_OUT.fullmatch(source.name):
            by_index = source.name == "gather" and len(args) > 1
            return not by_index and "torch.gather" not in calls.library_calls(source)
        case cst.Subscript(slice=[cst.SubscriptElement(cst.Slice(lower=lower, step=step)), *_]):
            return bool(lower and step) and not isinstance(step, (cst.Integer, cst.UnaryOperation))
    return False
