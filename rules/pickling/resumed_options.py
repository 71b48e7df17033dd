"""Options that hold the rank, are saved whole, and replace each rank's own on a resume."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from shardlint.analysis import surroundings
from shardlint.analysis.events import Called
from shardlint.analysis.refs import Session
from shardlint.analysis.values import MISSING, Holder, Made, Move, Rank, Value, possible
from shardlint.libraries.python.checkpoints import Keys, Saved
from shardlint.libraries.python.records import NAMESPACES

from ..across_ranks import company, paths, processes, variation
from . import restoring
from .restoring import Restored


def of(session: Session, saved: Saved) -> Iterator[Restored]:
    """Where all ranks write the one file, it is one rank's all the same."""
    if any(isinstance(cause.value, Rank) for cause in variation.causes(session, saved.target)):
        return
    for keys, value in (entry for entry in saved.entries if entry[0]):
        ranks = (option for option in possible(value) if isinstance(option, Rank))
        if cause := next(filter(None, (restoring.own_number(session, r) for r in ranks)), None):
            yield from _reads(session, saved, keys, cause)


def _reads(
    session: Session, saved: Saved, keys: Keys, cause: variation.Cause
) -> Iterator[Restored]:
    name = keys[-1]
    for node in session.seen:
        if not (isinstance(node, ast.Attribute) and node.attr == name):
            continue
        for owner in session.seen.get(node.value, ()):
            for needs, options in session.run.options(owner.value):
                if not isinstance(options, Holder) or _is_set(session, options, name):
                    continue
                load = _load_of(session, options, keys[:-1])
                if not load or company.is_for_some(load.context):
                    continue
                if keys[1:] or _have_one_name(session, saved.target, load.call.values[0]):
                    site = surroundings.site_of(session.seen[node][0])
                    when = owner.context.when & needs & processes.several(session, load)
                    yield Restored(site, owner.context, f"`{name}`", cause, load, when)
                    return


def _is_set(session: Session, options: Holder, name: str) -> bool:
    """A namespace also keeps what a convention has made of a read."""
    held = possible(session.run.load(options, name))
    trails = (getattr(each, "trail", None) for each in held if each is not MISSING)
    return any(trail is None or trail.move is not Move.CONVENTION for trail in trails)


def _load_of(session: Session, options: Value, keys: Keys) -> Called | None:
    given = [options]
    if isinstance(options, Made) and options.name in NAMESPACES:
        spread = (k.value for k in getattr(options.call.site.node, "keywords", ()) if not k.arg)
        given = [value for node in spread for value in surroundings.values_at(session, node)]
    return next((load for value in given for load in restoring.loads(session, value, keys)), None)


def _have_one_name(session: Session, *files: Value) -> bool:
    """The folder is the user's to give. Each is a path or an open file."""
    spelt = (paths.spellings(session, restoring.path_of(session, each)) for each in files)
    one, other = ({part for each in ways for part in each.parts[-1:]} for ways in spelt)
    return bool(one & other)
