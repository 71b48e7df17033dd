"""What each function, class and module binds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import libcst as cst

from shardlint.analysis.concrete.syntax import dotted, last_name, string
from shardlint.project.outline import Import

if TYPE_CHECKING:
    from shardlint.analysis.concrete.trees import Tree

Projection = tuple[Any, ...]  # ("element",), ("item", 0), ("attribute", "x") and so on
Kind = Literal["assign", "augment", "define", "import", "mutate", "opaque", "delete"]

_MUTATORS = frozenset(
    [
        "add",
        "append",
        "appendleft",
        "clear",
        "extend",
        "insert",
        "pop",
        "remove",
        "setdefault",
        "update",
    ]
)


@dataclass(frozen=True, eq=False)
class Binding:
    """`source` is the value assigned, or else the node that makes the change."""

    kind: Kind
    target: cst.CSTNode
    source: cst.CSTNode
    via: tuple[Projection, ...] = ()
    imported: Import | None = None


class Scope:
    """The `outside` of a unit holds its decorators, defaults and bases."""

    def __init__(self, tree: Tree, node: cst.CSTNode, kind: str, parent: Scope | None) -> None:
        self.tree = tree
        self.node = node
        self.kind = kind
        self.parent = parent
        self.name = node.name.value if isinstance(node, (cst.FunctionDef, cst.ClassDef)) else ""
        self.bindings: dict[str, list[Binding]] = {}  # by name or dotted path
        self.declared: set[str] = set()
        self.looped: set[str] = set()  # by a comprehension
        self.parameters: dict[str, cst.Param] = {}
        if isinstance(node, (cst.FunctionDef, cst.Lambda)):
            given = node.params
            positional = (*given.posonly_params, *given.params)
            every = (*positional, given.star_arg, *given.kwonly_params, given.star_kwarg)
            self.parameters = {p.name.value: p for p in every if isinstance(p, cst.Param)}

    @property
    def decorators(self) -> set[str]:
        written = (last_name(entry.decorator) for entry in getattr(self.node, "decorators", ()))
        return {self.tree.aliases.get(name, name) for name in written}

    def owns(self, name: str) -> bool:
        if name in self.parameters:
            return True
        bindings = () if name in self.declared else self.bindings.get(name, ())
        return any(binding.kind not in ("mutate", "opaque") for binding in bindings)

    def sees_local(self, name: str) -> bool:
        """Whether a name belongs to this function or to one around it."""
        is_mine = self.kind == "function" and self.owns(name)
        return is_mine or bool(self.parent and self.parent.sees_local(name))

    def record(self, node: cst.CSTNode) -> None:
        """Notes what a node binds. Called for the types in RECORDED."""
        match node:
            case cst.Call():
                self._call(node)
            case cst.Assign():
                for each in node.targets:
                    self.assign(each.target, node.value)
            case cst.AnnAssign() | cst.NamedExpr() if node.value:
                self.assign(node.target, node.value)
            case cst.AugAssign():
                self._change("augment", node.target, node)
            case cst.For():
                self.assign(node.target, node.iter, (("element",),))
            case cst.CompFor():
                for target, _ in unpacked(node.target):
                    self.looped.add(dotted(target))
                    self.tree.targets.add(id(target))
            case cst.WithItem() if node.asname:
                self.assign(node.asname.name, node.item, (("enter",),))
            case cst.FunctionDef() | cst.ClassDef():
                self._add(node.name.value, Binding("define", node, node))
            case cst.Global() | cst.Nonlocal():
                self.declared.update(item.name.value for item in node.names)
            case cst.Import() | cst.ImportFrom():
                self._import(node)
            case cst.Del():
                for target, _ in unpacked(node.target):
                    self._change("delete", target, node)
            case cst.ExceptHandler() if node.name:
                self.assign(node.name.name, node, (("opaque",),))
            case cst.MatchAs() | cst.MatchStar() if node.name:
                self.assign(node.name, node, (("opaque",),))

    def assign(
        self, target: cst.CSTNode, value: cst.CSTNode, via: tuple[Projection, ...] = ()
    ) -> None:
        for leaf, inner in unpacked(target):
            self._change("assign", leaf, value, via + inner)

    def _change(
        self, kind: Kind, target: cst.CSTNode, source: cst.CSTNode, via: tuple[Projection, ...] = ()
    ) -> None:
        if kind != "augment" and type(target) is not cst.Subscript:
            self.tree.targets.add(id(target))
        if type(target) is cst.Subscript:
            self._add(dotted(target.value), Binding("mutate", target, source, via))
        else:
            self._add(dotted(target), Binding(kind, target, source, via))

    def _add(self, key: str, binding: Binding) -> None:
        if key:
            self.bindings.setdefault(key, []).append(binding)

    def _call(self, node: cst.Call) -> None:
        name = last_name(node.func)
        if name in _MUTATORS and type(node.func) is cst.Attribute:
            self._add(dotted(node.func.value), Binding("mutate", node.func, node))
        elif name in ("setattr", "__setattr__") and len(node.args) == 3:
            holder, key, value = (arg.value for arg in node.args)
            if dotted(holder) and (attribute := string(key)):
                self._add(f"{dotted(holder)}.{attribute}", Binding("assign", node, value))

    def _import(self, node: cst.Import | cst.ImportFrom) -> None:
        for alias in () if isinstance(node.names, cst.ImportStar) else node.names:
            name, local = dotted(alias.name), dotted(alias.asname.name) if alias.asname else ""
            if isinstance(node, cst.Import):
                entry = Import(local, name, 0, "")
            else:
                entry = Import(local or name, dotted(node.module), len(node.relative), name)
            self._add(local or name.partition(".")[0], Binding("import", node, node, (), entry))


RECORDED = frozenset(
    {
        *(cst.Call, cst.Assign, cst.AnnAssign, cst.NamedExpr, cst.AugAssign, cst.For, cst.WithItem),
        *(cst.FunctionDef, cst.ClassDef, cst.Del),
        *(cst.Global, cst.Nonlocal, cst.Import, cst.ImportFrom, cst.ExceptHandler),
        *(cst.MatchAs, cst.MatchStar, cst.CompFor),
    }
)


def unpacked(target: cst.CSTNode) -> list[tuple[cst.CSTNode, tuple[Projection, ...]]]:
    """Each simple target in a pattern, with the way to its part of the value."""
    if not isinstance(target, (cst.Tuple, cst.List)):
        return [(target, ())]
    found = []
    offset = 0
    is_exact = not any(isinstance(element, cst.StarredElement) for element in target.elements)
    count = len(target.elements) if is_exact else None
    for position, element in enumerate(target.elements):
        step: Projection = ("unpack", position - offset, count)
        if isinstance(element, cst.StarredElement):
            step, offset = ("opaque",), len(target.elements)
        found += [(leaf, (step, *via)) for leaf, via in unpacked(element.value)]
    return found
