"""Attributes assigned from outside their object's class, and the classes that define a name."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.analysis.concrete.scopes import Binding
from shardlint.backward import classes, liveness, names
from shardlint.backward.models import naming
from shardlint.backward.refs import Fact, Frame, Ref
from shardlint.backward.values import Class, Const, Instance, Made, Unknown, Value
from shardlint.project.index import UnitId
from shardlint.project.outline import FOREIGN, MODULE, OWN

_MOST_UNITS = 5


def nearest(ref: Ref, word: str, most: int) -> tuple[UnitId, ...] | None:
    """The units that have a word: in connected files, else in this file; None if too many."""
    index = ref.session.index
    units = index.mentions_near(ref.path, word)
    if len(units) > most:
        units = index.mentions(ref.path, word)
        return units if 0 < len(units) <= most else None
    return units


def foreign(ref: Ref, name: str) -> Iterator[tuple[Frame, Binding]]:
    """The assignments to `<anything but self>.<name>` that a program with `ref` in it can make."""
    session = ref.session
    for unit in nearest(ref, FOREIGN + name, _MOST_UNITS) or ():
        tree = session.tree(unit)
        for node in tree.words.get("." + name, ()):
            frame = session.frame_of(tree.scope(node))
            key = syntax.dotted(node)
            if key != f"{classes.self_name(frame)}.{name}":
                made = [b for b in frame.scope.bindings.get(key, ()) if b.target is node]
                if made and (frame.tree is ref.frame.tree or not liveness.is_dead(frame.ref(node))):
                    yield from ((frame, binding) for binding in made)


def overlaid(facts: Sequence[Fact], holder: Value, name: str, asker: Ref) -> list[Fact]:
    """Adds what other code assigns to the attribute. A rewrite of the value replaces it."""
    if nearest(asker, FOREIGN + name, _MOST_UNITS) is None:
        if (made := list(_set_by_maker(holder, name))) and not _is_rewritten_near(asker, name):
            facts = [*facts, *made]
        return [*(fact._replace(loose=True) for fact in facts), asker.unknown]
    added: list[Fact] = []
    found = list(foreign(asker, name))
    if type(holder) is Unknown and len({frame.scope for frame, _ in found}) > 1:
        # Several objects have the name, or one is overwritten: the store that counts is unknown.
        return [] if any(_is_rewrite(binding) for _, binding in found) else list(facts)
    for frame, binding in sorted(found, key=lambda store: _is_rewrite(store[1])):
        if isinstance(holder, Made) and holder.call.site.frame.scope is frame.scope:
            frame = holder.call.site.frame  # a factory fills in the object that it made
        if frame.scope is asker.frame.scope:
            continue  # the flow within one function has accounted for it
        target = frame.ref(binding.target)
        receivers = frame.ref(cst.ensure_type(binding.target, cst.Attribute).value).values
        if type(holder) is Unknown and not any(isinstance(value, Made) for value in receivers):
            is_same = _holder_name(binding.target) == _holder_name(asker.node)
        else:
            is_same = any(_may_be(receiver, holder) for receiver in receivers)
        if is_same:
            if _is_rewrite(binding):
                facts, added = (), []
            if _is_replaced_by_key(frame, binding):
                added.append(target.unknown)
                continue
            is_sure = holder in receivers and not isinstance(holder, Instance)
            known = (value for value in receivers if type(value) is not Unknown)
            is_stranger = not any(_may_be(value, holder) for value in known) and (
                _holder_name(binding.target).lower() != _holder_name(asker.node).lower()
            )
            is_shared = getattr(holder, "call", None) and holder in receivers
            is_stranger |= not is_shared and _is_kept_by_another(target, asker)
            for fact in names.bound(frame, binding):
                if is_stranger and type(fact.value) is Const:  # enough for doubt, not for a report
                    fact = fact.of(Unknown(target))
                added.append(fact.under(target.guards)._replace(loose=fact.loose or not is_sure))
    return [*facts, *added]


def _set_by_maker(holder: Value, name: str) -> Iterator[Fact]:
    """What the function that made a ConfigDict last puts in it, where many others make theirs."""
    if isinstance(holder, Made) and holder.name == naming.CONFIG_DICT:
        frame = holder.call.site.frame
        for node in reversed(frame.tree.words.get("." + name, ())):
            bindings = frame.scope.bindings.get(syntax.dotted(node), ())
            binding = next((b for b in bindings if b.target is node), None)
            if binding and holder in frame.ref(cst.ensure_type(node, cst.Attribute).value).values:
                stored = () if _is_replaced_by_key(frame, binding) else names.bound(frame, binding)
                yield from (fact.under(frame.ref(node).guards) for fact in stored)
                return


def _is_rewritten_near(asker: Ref, name: str) -> bool:
    """By the text, for where there are too many stores to follow."""
    index = asker.session.index
    rewrite = re.compile(rf"(?<![\w.])(?!self\b)([\w.]+\.{name}) *(?:[-+*/]+=|=[^=].*\1\b)")
    units = index.mentions_near(asker.path, FOREIGN + name)
    return any(rewrite.search(index.code(unit)) for unit in units)


def _is_replaced_by_key(frame: Frame, store: Binding) -> bool:
    """Whether the function goes on to `config["name"] = ...` or to a `config.update(...)` of it."""
    holder, _, name = syntax.dotted(store.target).rpartition(".")
    changes = (b for b in frame.scope.bindings.get(holder, ()) if b.kind == "mutate")
    later = (b for b in changes if frame.tree.order(b.target) > frame.tree.order(store.target))
    return any(name in syntax.code(frame.tree.parent(change.target)) for change in later)


def _holder_name(attribute: cst.CSTNode) -> str:
    return syntax.last_name(getattr(attribute, "value", None))


def _is_kept_by_another(store: Ref, asker: Ref) -> bool:
    """Whether two unrelated classes each reach the attribute through their own instance."""
    first, second = (
        classes.owner(ref.frame)
        if syntax.dotted(ref.node).startswith(f"{classes.self_name(ref.frame)}.")
        else None
        for ref in (store, asker)
    )
    return bool(first and second and not _may_be(Instance(first), Instance(second)))


def _is_rewrite(binding: Binding) -> bool:
    """Whether a store's value is computed from the attribute, as opposed to a namesake."""
    old = syntax.dotted(binding.target)
    return binding.kind == "augment" or old in map(syntax.dotted, syntax.walk(binding.source))


def latest(holder: Fact, facts: list[Fact]) -> list[Fact]:
    """If a function on an object's way here always assigns the attribute, only that counts."""
    if len(facts) > 1 and isinstance(holder.value, (Made, Instance)):
        targets = [(fact, fact.trail[-1].at) for fact in facts if fact.trail]
        stored = [(fact, at) for fact, at in targets if id(at.node) in at.frame.tree.targets]
        for step in reversed(holder.trail):
            here = [(fact, at) for fact, at in stored if at.frame.scope is step.at.frame.scope]
            if any(not at.guards for _, at in here):
                return [fact for fact, _ in here]
    return facts


def _may_be(receiver: Value, holder: Value) -> bool:
    if isinstance(receiver, Instance) and isinstance(holder, Instance):
        if receiver.call and holder.call:
            return receiver.call.site.node is holder.call.site.node
        return receiver.cls in classes.mro(holder.cls) or holder.cls in classes.mro(receiver.cls)
    if isinstance(receiver, Made) and isinstance(holder, Made):
        return receiver.call.site.node is holder.call.site.node
    return receiver == holder or type(receiver) is Unknown or type(holder) is Unknown


def owners(ref: Ref, name: str, most: int) -> list[Class]:
    """The classes near `ref` that assign or define a name; none if there are more than `most`."""
    index = ref.session.index
    assigning = index.mentions_near(ref.path, OWN + name)
    defining = index.definitions_near(ref.path, name)
    if len(assigning) + len(defining) > 4 * most:
        return []
    found: dict[UnitId, None] = {}
    for unit in (*assigning, *defining):
        entry = index.unit(unit)
        key = entry.key if entry.kind == "class" and unit in assigning else entry.parent
        if key != MODULE:
            found[UnitId(unit.path, key)] = None
    return [Class(ref.session.top_frame(unit)) for unit in found] if len(found) <= most else []
