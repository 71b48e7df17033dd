"""SHL702's codemod: the loader shuffles only where it has no sampler."""

from __future__ import annotations

import libcst as cst
from libcst.helpers import parse_template_expression as template

from shardlint.analysis import calls
from shardlint.analysis.concrete import syntax
from shardlint.analysis.events import Called
from shardlint.analysis.refs import Ref, Session
from shardlint.analysis.values import Instance, Made, Seq, Value, constant, is_none, possible
from shardlint.findings import Fix
from shardlint.fixes import edits, other_users
from shardlint.libraries.torch.data import BATCH_SAMPLER, SAMPLER

from . import passes, samplers


def keeps_the_order(session: Session, sampler: Value) -> bool:
    """Whether the source shows that it does not shuffle."""
    if isinstance(sampler, Made) and sampler.name == BATCH_SAMPLER:
        inner = sampler.call.value(0, "sampler")
        return any(keeps_the_order(session, value) for value in (possible(inner) if inner else ()))
    if isinstance(sampler, Made) and sampler.name == SAMPLER:
        return constant(sampler.call.value(3, "shuffle")) is False
    if isinstance(sampler, Seq):
        return sampler.kind == "range"
    makers = (event.call.name for event in session.events(Called) if event.result is sampler)
    return "torch.utils.data.SequentialSampler" in makers


def fix(loader: Ref, shuffle: Ref, sampler: Ref) -> Fix | None:
    """The flag is changed only in the loader's own call, since other loaders may share it."""
    if not all(calls.is_written_in(argument, loader) for argument in (shuffle, sampler)):
        return None
    anyone = sampler.for_any_caller
    # A flag that a caller passes may be the loader's too, and then both are off together.
    if any(keeps_the_order(ref.session, v) for ref in (sampler, anyone) for v in ref.values):
        return None
    is_literal = syntax.dotted(shuffle.node) == "True"
    new: cst.BaseExpression
    if syntax.dotted(sampler.node):
        new = template("{sampler} is None", sampler=edits.expression(sampler))
        new = new if is_literal else cst.BooleanOperation(edits.expression(shuffle), cst.And(), new)
    elif all(isinstance(value, (Made, Instance)) for value in anyone.values):
        new = cst.Name("False")
    else:
        return None
    safe = is_literal and all(map(_is_plainly_shuffling, anyone.values)) and _is_harmless(loader)
    return edits.fix("Shuffle only without a sampler", edits.replace(shuffle, new), safe=safe)


def _is_plainly_shuffling(value: Value) -> bool:
    if not isinstance(value, Made) or value.name != SAMPLER:
        return is_none(value)
    flag = value.call.value(3, "shuffle")
    return constant(flag) is True if flag else not value.call.is_open


def _is_harmless(loader: Ref) -> bool:
    """Whether no user of the loader recovers from its error, or would get one order many times."""
    session, run = loader.session, loader.session.run
    if run.exhausted or not _has_every_user(loader) or other_users.is_handled(loader, "ValueError"):
        return False
    for event in (each for each in session.events(Called) if each.site == loader.site):
        given = (v for value in event.call.values for v in possible(value) if isinstance(v, Made))
        for sampler in (value for value in given if value.name == SAMPLER):
            may_repeat = any(passes.repeated(session, sampler)) or samplers.is_lost(
                session, sampler
            )
            if may_repeat and not any(samplers.reseedings(session, sampler)):
                return False
    return True


def _has_every_user(loader: Ref) -> bool:
    """Whether this run is of a program, and entered all that names the loader's function."""
    run, index = loader.session.run, loader.session.index
    unit = index.unit(index.unit_at(loader.path, loader.span()[1].row))
    if not run.is_program or index.is_offered(loader.path):
        return False
    entered = {(function.site.path, function.node.lineno) for function in run.entered.values()}
    loaded = {run.site.path, *(module.path for module in run.modules.values())}
    users = index.mentions_above(loader.path, unit.name) if unit.kind == "function" else ()
    return all(
        (user.path, index.unit(user).row) in entered
        if index.unit(user).kind == "function"
        else user.path in loaded
        for user in users
    )
