"""How long a shared-memory segment, and a view of it, are kept."""

from __future__ import annotations

import re

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import calls, classes, pickling, segments
from shardlint.backward.models import records
from shardlint.backward.refs import Ref
from shardlint.backward.values import Class, Instance, Made, Unknown

_REMOVES = re.compile(r"\b(?:remove|unlink|rm|rmtree)\b")
_FILE = re.compile(r"(?i)path|file|dir|folder|^os$")


def may_be_unlinked(origin: Ref) -> bool:
    session, index = origin.session, origin.session.index
    by_path = (index.code(unit) for unit in index.mentions_near(origin.path, "dev"))
    if any("/dev/shm" in code and _REMOVES.search(code) for code in by_path):
        return True
    units = index.mentions_near(origin.path, "unlink")
    unlinks = (mention for unit in units for mention in session.mentions(unit, ".unlink"))
    is_by_name = bool(index.mentions_near(origin.path, "shm_unlink"))
    return is_by_name or any(_may_unlink(unlink, origin) for unlink in unlinks)


def _may_unlink(unlink: Ref, origin: Ref) -> bool:
    """Whether its receiver is this segment, an attach, or unknown and not named like a file."""
    base = unlink.at(cst.ensure_type(unlink.node, cst.Attribute).value)
    # An element of a container that other functions fill has no known value.
    for value in base.values or [Unknown()]:
        if isinstance(value, Made) and segments.is_segment(value):
            if value.call.site.node is origin.node or not segments.creates(value.call):
                return True
        elif isinstance(value, Unknown):
            words = syntax.names_in(base.node) | syntax.names_in((value.at or base).node)
            if not any(map(_FILE.search, words)):
                return True
    return False


def leaves_function(use: Ref) -> bool:
    """Whether a value is returned or stored, itself or in the object that it is given to."""
    if (site := calls.passed_to(use)) and leaves_function(site):
        return any(_keeps(value, use) for value in site.values if isinstance(value, Instance))
    return isinstance(use.parent.node, cst.Return) or isinstance(use.assigned_to, cst.Attribute)


def _keeps(made: Instance, given: Ref) -> bool:
    attributes = (given.holding(made).part("attribute", n) for n in records.attribute_names(made))
    return any(value in given.values for ref in attributes for value in ref.values)


def is_made_again(cls: Class, attribute: str) -> bool:
    """Whether a pickling hook, or a method that a worker may call, can renew the attribute."""
    at_first = {frame.scope for frame in classes.construction(Instance(cls))}
    later = [setter for setter in classes.storing(cls, attribute) if setter.scope not in at_first]
    is_set_later = any(value.name != "None" for *_, value in pickling.assignments(later, attribute))
    return is_set_later or any(classes.member(cls, h) for h in (*pickling.HOOKS, "__setstate__"))
