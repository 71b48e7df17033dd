"""Whether a division by the device count loses part of a batch."""

from __future__ import annotations

import re
from collections.abc import Iterable

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import calls
from shardlint.backward.models import naming
from shardlint.backward.refs import Ref

# `//` also shares out things of which a remainder does no harm.
_NOT_A_BATCH = re.compile(
    r"(?i)worker|thread|cpu|core|proc|step|epoch|iter|head|layer|dim|hidden|expert|vocab|channel"
    r"|feature|port|seed|mem|byte|buffer|cache|interval|freq|every|warm|accum|shard|gpu|node|len"
    r"|numel|shape|group|parallel"
)
_BATCH = re.compile(r"(?i)batch|(?<![a-z])bsz?(?![a-z])")


def is_batch_like(names: Iterable[str]) -> bool:
    text = " ".join(names)
    return bool(_BATCH.search(text) or not _NOT_A_BATCH.search(text))


def drops_remainder(division: Ref) -> bool:
    """Whether a division drops its remainder, with no sign that this is meant."""
    operation = cst.ensure_type(division.node, cst.BinaryOperation)
    symbol, whole = operation.operator, division
    if isinstance(symbol, cst.Divide):
        whole = calls.passed_to(division) or division
        if whole.name != "int":
            return False
    elif not isinstance(symbol, cst.FloorDivide):
        return False
    outer, divisor = whole.parent.node, syntax.code(operation.right)
    if f"+{divisor}-1" in syntax.spelling(operation.left):
        return False  # rounds up
    if isinstance(outer, cst.BinaryOperation):
        is_restored = divisor in (syntax.code(outer.left), syntax.code(outer.right))
        if isinstance(outer.operator, (cst.Add, cst.Subtract)) or is_restored:
            return False
    return not (_is_only_shown(whole) or _is_clamped(whole) or _rounds_down(division, whole))


def _rounds_down(division: Ref, share: Ref) -> bool:
    """Whether the total is set again, to a multiple of the share."""
    total = syntax.dotted(cst.ensure_type(division.node, cst.BinaryOperation).left)
    products = (read.parent for read in _reads_of_target(share) if " * " in read.parent.text)
    return bool(total) and any(syntax.dotted(made.assigned_to) == total for made in products)


def _is_only_shown(value: Ref) -> bool:
    reads = _reads_of_target(value) if isinstance(value.assigned_to, cst.Name) else []
    return all(map(_is_printed, reads or [value]))


def _is_printed(value: Ref) -> bool:
    around = value.frame.tree.ancestors(value.node)
    return any(isinstance(n, cst.Call) and syntax.last_name(n) in naming.PRINTERS for n in around)


def _is_clamped(share: Ref) -> bool:
    """Whether the code sees to it that a share is at least 1."""
    for value in (share, *_reads_of_target(share)):
        site, holder = calls.passed_to(value), value.parent.node
        while site and site.name in ("int", "min"):
            site = calls.passed_to(site)
        is_tested = isinstance(holder, cst.Comparison) and isinstance(
            value.parent.parent.node, cst.If
        )
        if (site and site.name == "max") or (is_tested and value.parent.text[-2:] in (" 0", " 1")):
            return True
    return False


def _reads_of_target(value: Ref) -> list[Ref]:
    frame, key = value.frame, syntax.dotted(value.assigned_to)
    nodes = frame.tree.reads("." + key.rpartition(".")[2] if "." in key else key) if key else []
    later = (node for node in nodes if frame.tree.order(node) > frame.tree.order(value.node))
    return [frame.anywhere(node) for node in later if syntax.dotted(node) == key]
