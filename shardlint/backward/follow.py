"""Where a value goes. Candidates are found by name, and each is confirmed by looking backward."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterator

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.analysis.concrete.scopes import unpacked
from shardlint.backward import callers, calls, classes, models, parameters, stores
from shardlint.backward.models import naming, records
from shardlint.backward.refs import Frame, Ref
from shardlint.backward.values import Class, Clock, Instance, Made, Map, Seq, Value
from shardlint.project.index import UnitId
from shardlint.project.outline import MODULE

Holds = Callable[[Value], bool]

_MOST_UNITS = 24  # that read one name
_TRANSPARENT = (cst.Element, cst.StarredElement, cst.DictElement, cst.StarredDictElement, cst.From)
_OPERATIONS = (cst.BinaryOperation, cst.UnaryOperation, cst.ComparisonTarget, cst.Comparison)
_WRAPPING = ("append", "enumerate", "islice", "iter", "list", "tqdm", "zip")
_HARMLESS = naming.PRINTERS | {*_WRAPPING, "hasattr", "isinstance", "len", "repr", "str"}


def made_by(origin: Ref) -> Holds:
    """Recognises the library object or unknown value that an expression gives, for any caller."""

    def holds(value: Value) -> bool:
        at = value.call.site if isinstance(value, Made) else getattr(value, "at", None)
        return at is not None and at.node is origin.node and not at.via

    return holds


def uses(
    start: Ref,
    holds: Holds,
    *,
    skip: re.Pattern[str] | None = None,
    inside: bool = False,
    computed: bool = False,
) -> Iterator[Ref]:
    """Each expression that may have the value of `start`, nearest first.

    Names that match `skip` are not followed. With `inside`, containers of the value come too;
    with `computed`, so do comparisons, remainders and spans of time, if `holds` accepts them.
    """
    queue, seen, forward = deque([start]), {start}, _Forward(holds, skip, computed)
    while queue:
        ref = queue.popleft()
        if ref is start or inside or any(map(holds, ref.values)):
            yield ref
        for candidate in forward.after(ref):
            if candidate not in seen:
                seen.add(candidate)
                if carries(candidate, holds):
                    queue.append(candidate)


def escapes(start: Ref, holds: Holds) -> bool:
    """Whether a value is handed to code that cannot be seen."""
    for use in uses(start, holds, inside=True):
        if site := calls.passed_to(use):
            is_seen = calls.entered(site) or any(isinstance(v, Instance) for v in site.values)
            if not (is_seen or site.name in _HARMLESS or any(map(holds, site.values))):
                return True
        elif isinstance(use.parent.node, (cst.Return, cst.Yield)) and not use.frame.call:
            is_property = classes.is_property(use.frame.scope.decorators)
            if not is_property and not callers.of(use.frame).frames:
                return True
    return False


def carries(ref: Ref, holds: Holds, depth: int = 2) -> bool:
    for value in ref.values:
        if holds(value):
            return True
        parts: tuple[Ref, ...] = ()
        if isinstance(value, Instance) and value.call:
            value = records.plain(value, value.call.site)
        elif isinstance(value, Made) and value.name in naming.NAMESPACES:
            parts = value.call.everything
        if isinstance(value, Seq):
            parts = value.items
        elif isinstance(value, Map):
            parts = tuple(part for _, part in value.entries)
        if depth and any(carries(part, holds, depth - 1) for part in parts[:24]):
            return True
    return False


def is_crowded(definition: Ref) -> bool:
    """Whether a definition's name is read in more places than are followed."""
    unit = definition.frame.tree.unit
    if definition.node is not definition.frame.tree.top.node:
        return False
    if unit.parent == MODULE:
        return len(_global_readers(definition, unit.name)) > _MOST_UNITS
    return len(definition.session.index.mentions_near(definition.path, unit.name)) > _MOST_UNITS


def _global_readers(ref: Ref, name: str) -> list[tuple[UnitId, str]]:
    index = ref.session.index
    places = sorted(index.exports(ref.path, name), key=lambda place: place[0] != ref.path)
    return [(unit, local) for path, local in places for unit in index.mentions(path, local)]


class _Forward:
    def __init__(self, holds: Holds, skip: re.Pattern[str] | None, computed: bool) -> None:
        self._computed = computed
        self._holds = holds
        self._skip = skip

    def _skips(self, name: str) -> bool:
        return bool(self._skip and self._skip.fullmatch(name))

    def after(self, ref: Ref) -> Iterator[Ref]:
        node = ref.node
        if isinstance(node, (cst.FunctionDef, cst.ClassDef, cst.Decorator)):
            yield from self._after_definition(ref)
            return
        if isinstance(node, (cst.Return, cst.BaseSuite)):  # the None of a function with no result
            yield from self._out_of(ref.frame)
            return
        parent = ref.parent
        while isinstance(parent.node, _TRANSPARENT):
            parent = parent.parent
        match holder := parent.node:
            case cst.Assign():
                for target in holder.targets:
                    yield from self._targets(ref.frame, target.target)
            case cst.AnnAssign() | cst.AugAssign() | cst.For() | cst.CompFor():
                yield from self._targets(ref.frame, holder.target)
            case cst.NamedExpr():
                yield parent
                yield from self._targets(ref.frame, holder.target)
            case cst.WithItem() if holder.asname:
                yield from self._targets(ref.frame, holder.asname.name)
            case cst.Arg() if isinstance(parent.parent.node, cst.Call):
                yield from self._into(parent.parent, ref)
            case cst.Param():
                function = ref.frame.tree.inner(parent.parent.parent.node)
                inner = ref.session.frame_of(function, None, ref.frame)
                yield from self._reads(inner, holder.name.value)
            case cst.Return() | cst.Yield() | cst.Lambda():
                yield from self._out_of(ref.frame)
            case cst.Attribute():
                site = calls.called_at(parent)
                kinds = (Made, Instance) if calls.passed_to(parent) else (Made,)  # a bound method
                if site and models.has_method(parent.name):
                    yield site
                is_its_own = any(isinstance(v, kinds) and self._holds(v) for v in ref.values)
                is_field = any(records.may_have_field(value, parent.name) for value in ref.values)
                if is_field or (is_its_own and not site):
                    yield parent
            case _ if isinstance(holder, _OPERATIONS):
                if self._survives(ref, holder):
                    yield parent.parent if isinstance(holder, cst.ComparisonTarget) else parent
            case cst.IfExp() if holder.test is node:
                return
            case cst.BaseExpression() if not isinstance(holder, cst.Call):
                yield parent

    def _survives(self, ref: Ref, operation: cst.CSTNode) -> bool:
        if any(isinstance(value, (Seq, Map)) for value in ref.values):
            return True
        symbol = operation.operator if isinstance(operation, cst.BinaryOperation) else None
        is_offset = symbol and not isinstance(symbol, cst.Modulo) and Clock() not in ref.values
        return self._computed and not is_offset

    def _after_definition(self, ref: Ref) -> Iterator[Ref]:
        statement = ref.parent if isinstance(ref.node, cst.Decorator) else ref
        node = statement.node
        assert isinstance(node, (cst.FunctionDef, cst.ClassDef))
        if isinstance(node, cst.FunctionDef):
            chain = [*node.decorators, node]
            if position := chain.index(ref.node):
                yield ref.at(chain[position - 1])
                return
        if ref.frame.scope.kind == "outside" and ref.frame.tree.unit.parent != MODULE:
            yield from self._attribute_reads(ref, node.name.value)
        else:
            yield from self._variable(ref.frame, node.name.value)

    def _targets(self, frame: Frame, pattern: cst.CSTNode) -> Iterator[Ref]:
        for target, _ in unpacked(pattern):
            while isinstance(target, cst.Subscript):
                target = target.value
            if isinstance(target, cst.Name):
                yield from self._variable(frame, target.value)
            elif isinstance(target, cst.Attribute):
                yield from self._reads(frame, "." + target.attr.value)
                yield from self._attribute_reads(frame.ref(target), target.attr.value)

    def _variable(self, frame: Frame, name: str) -> Iterator[Ref]:
        if self._skips(name):
            return
        scope = frame.scope
        while scope.kind == "function" and not scope.owns(name) and name not in scope.looped:
            assert frame.closure
            frame = frame.closure
            scope = frame.scope
        here = frame.ref(scope.node)
        if scope.kind == "function":
            yield from self._reads(frame, name)
        elif scope.kind == "class":
            yield from self._attribute_reads(here, name)
        else:
            for unit, local in _global_readers(here, name)[:_MOST_UNITS]:
                yield from frame.session.mentions(unit, local)
                if unit.path != here.path:
                    yield from frame.session.mentions(unit, "." + local)

    def _reads(self, frame: Frame, word: str) -> Iterator[Ref]:
        if not self._skips(word.lstrip(".")):
            tree = frame.tree
            nodes = (node for node in tree.reads(word) if tree.within(node, frame.scope.node))
            yield from map(frame.anywhere, nodes)

    def _attribute_reads(self, ref: Ref, name: str) -> Iterator[Ref]:
        if self._skips(name):
            return
        session = ref.session
        spelled = re.compile(rf"\.\s*{name}\b")
        units = stores.nearest(ref, name, 4 * _MOST_UNITS) or ()
        for unit in _few(ref, [u for u in units if spelled.search(session.index.code(u))]):
            yield from session.mentions(unit, "." + name)

    def _into(self, site: Ref, argument: Ref) -> Iterator[Ref]:
        node = cst.ensure_type(site.node, cst.Call)
        if isinstance(node.func, cst.Attribute):
            changes = site.frame.scope.bindings.get(syntax.dotted(node.func.value), ())
            if any(binding.source is node for binding in changes):
                yield from self._targets(site.frame, node.func.value)
        for target in calls.targets(site):
            if frame := calls.frame_for(target):
                for name, declared in frame.scope.parameters.items():
                    given = parameters.argument(frame, name)
                    if declared.star in ("*", "**") or (given and _may_hold(given, argument, site)):
                        yield from self._reads(frame, name)
            elif isinstance(cls := target.callee.value, Class):
                for position, name in enumerate(classes.fields(cls)):
                    if target.call.arg(position, name) is argument:
                        yield from (*self._attribute_reads(site, name), site)
            elif models.passes_on(target.callee.value):
                yield site

    def _out_of(self, frame: Frame) -> Iterator[Ref]:
        scope = frame.scope
        if frame.call:
            yield frame.call.site
        elif classes.is_property(scope.decorators):
            yield from self._attribute_reads(frame.ref(scope.node), scope.name)
        elif not self._skips(scope.name):
            yield from (caller.call.site for caller in callers.of(frame).frames if caller.call)


def _may_hold(given: Ref, argument: Ref, site: Ref) -> bool:
    """Whether what a parameter is given is this argument, a part of it, or came by `*` or `**`."""
    tree = site.frame.tree
    if given.frame.tree is not tree or not tree.within(given.node, site.node):
        return True
    return tree.within(argument.node, given.node) or tree.within(given.node, argument.node)


def _few(ref: Ref, units: list[UnitId]) -> list[UnitId]:
    return sorted(units, key=lambda unit: unit.path != ref.path)[:_MOST_UNITS]
