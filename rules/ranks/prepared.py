"""Reads of what Accelerate has prepared, where only its later use shows it to be a model."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator

from shardlint.analysis.conditions import Cond
from shardlint.analysis.contexts import Site
from shardlint.analysis.events import Accessed
from shardlint.analysis.refs import Session
from shardlint.analysis.run import Seen
from shardlint.analysis.values import Unknown
from shardlint.libraries.accelerate import MayWrap
from shardlint.libraries.torch import freezing, modules
from shardlint.libraries.torch.data import SharedOut

# Code that asks one of these has a branch for the wrapper.
_QUESTIONS = (("has", "module"), ("member", "module"))


def reads(session: Session, event: MayWrap) -> Iterator[tuple[Accessed, Cond]]:
    """Each with when it is of the wrapper."""
    model = event.result
    if not (event.where and freezing.is_a_module(model)):
        return
    is_asked = any(key in _QUESTIONS or key[:1] == ("isinstance",) for key in _keys(model))
    for node, owner, needs in session.once(_attribute_reads).get(id(model.cells), ()):
        if modules.has_member(modules.DDP, node.attr) or node.attr in model.cells:
            continue
        is_tested = owner.context.tested.time > event.context.time or owner.value is not model
        if not (is_asked and is_tested) and ("has", node.attr) not in model.cells:
            read = Accessed(Site(owner.frame.path, node), event.wrapper, node.attr)
            read.context = owner.context
            yield read, needs & event.where


def _keys(model: Unknown) -> Iterator[tuple[object, ...]]:
    return (key for key in model.cells if isinstance(key, tuple))


def _attribute_reads(session: Session) -> dict[int, list[tuple[ast.Attribute, Seen, Cond]]]:
    found = defaultdict(list)
    for node in session.seen:
        for owner in session.seen.get(node.value, ()) if isinstance(node, ast.Attribute) else ():
            for needs, value in session.run.options(owner.value):
                if isinstance(value, SharedOut) and isinstance(node, ast.Attribute):
                    found[id(value.cells)].append((node, owner, needs))
    return found
