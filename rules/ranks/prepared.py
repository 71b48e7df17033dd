"""Reads of what Accelerate has prepared, where only its later use shows it to be a model."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator

from shardlint.analysis.conditions import Cond
from shardlint.analysis.contexts import Site, Way
from shardlint.analysis.events import Accessed
from shardlint.analysis.refs import Session
from shardlint.analysis.run import Seen
from shardlint.libraries.accelerate import MayWrap
from shardlint.libraries.torch import freezing, modules
from shardlint.libraries.torch.data import SharedOut


def reads(session: Session, event: MayWrap) -> Iterator[tuple[Accessed, Cond]]:
    """Each with when it is of the wrapper."""
    model = event.result
    if not (event.where and freezing.is_a_module(model)):
        return
    every = session.once(_attribute_reads).get(id(model.cells), [])
    is_wrapped = event.where
    for question in (("has", "module"), ("isinstance", session.run.lib(modules.DDP))):
        is_wrapped &= model.cells.get(question, is_wrapped)
    # A test that leads to `.module` is taken to be true of a wrapper.
    for node, owner, _ in every:
        test = next(owner.context.links(Way.TEST, Way.CALL), None)
        if node.attr == "module" and test and test.way is Way.TEST and not test.cond.splits:
            is_wrapped &= test.cond
    for node, owner, needs in every:
        is_there = node.attr in model.cells or ("has", node.attr) in model.cells
        if not (is_there or modules.has_member(modules.DDP, node.attr)):
            read = Accessed(Site(owner.frame.path, node), event.wrapper, node.attr)
            read.context = owner.context
            yield read, needs & is_wrapped


def _attribute_reads(session: Session) -> dict[int, list[tuple[ast.Attribute, Seen, Cond]]]:
    found = defaultdict(list)
    for node in session.seen:
        for owner in session.seen.get(node.value, ()) if isinstance(node, ast.Attribute) else ():
            for needs, value in session.run.options(owner.value):
                if isinstance(value, SharedOut) and isinstance(node, ast.Attribute):
                    found[id(value.cells)].append((node, owner, needs))
    return found
