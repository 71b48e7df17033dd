"""What goes wrong in the copy that a pickle round trip makes."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import (
    calls,
    classes,
    departures,
    guards,
    pickling,
    refusals,
    reslicing,
    slices,
    stores,
)
from shardlint.backward.models import callbacks, naming
from shardlint.backward.pickling import Carried, Harm, RoundTrip
from shardlint.backward.refs import Ref
from shardlint.backward.values import Instance

_TO_OTHER_RANKS = frozenset(
    {
        *callbacks.SPAWNERS,
        *(f"torch.distributed.{n}_object_list" for n in ("broadcast", "scatter", "send")),
    }
)


def harm(trip: RoundTrip) -> Harm | None:
    searches = (
        refusals.unexpected_keywords,
        refusals.doubled_keywords,
        refusals.rejected_arguments,
        refusals.rejected_state,
        reslicing.by_constructor,
        reslicing.by_setstate,
        _moved,
    )
    return next((found for search in searches for found in search(trip)), None)


def is_renewed(trip: RoundTrip, entry: Carried) -> bool:
    """Whether the copy ends up with a value of its own, whatever it was given."""
    renewing = pickling.restoring(trip.cls)
    renewing += classes.construction(Instance(trip.cls)) if entry.parameter else ()
    given = {entry.parameter, entry.attribute}
    values = (value for _, _, value in pickling.assignments(renewing, entry.attribute))
    return any(
        guards.all_hold(value.guards, guards.World(rank=1))
        and not given & {source.name for source in slices.sources(value)} - {""}
        for value in values
    )


def _may_be_told(trip: RoundTrip, attribute: str) -> bool:
    """Whether the receiver of a copy may set its rank, directly or by calling a method."""
    index, path = trip.cls.session.index, trip.hook.path
    return any(stores.foreign(trip.hook, attribute)) or any(
        f".{setter.scope.name}(" in index.code(unit).replace(f"self.{setter.scope.name}(", "")
        for setter in classes.storing(trip.cls, attribute)
        if not setter.scope.name.startswith("__")
        for unit in index.mentions_near(path, setter.scope.name)
    )


def _moved(trip: RoundTrip) -> Iterator[Harm]:
    """The copy keeps a rank that was read from the environment, and is made on another one."""
    for entry in trip.shard:
        if (
            entry.is_index
            and not is_renewed(trip, entry)
            and pickling.from_launcher(trip.cls, entry.attribute)
            and not _may_be_told(trip, entry.attribute)
        ):
            sites = filter(_goes_to_other_ranks, departures.of(trip.cls))
            yield from (Harm("moved", entry, site) for site in sites)


def _goes_to_other_ranks(site: Ref) -> bool:
    if not _TO_OTHER_RANKS.isdisjoint(calls.library_calls(site)):
        return True
    is_saved_once = guards.all_hold(site.guards, guards.World(rank=1)) is False
    if site.name in ("dump", "save") and is_saved_once:
        return True
    return site.name in departures.TO_BYTES | departures.TO_WORKERS and _changes_rank(site)


def _changes_rank(site: Ref) -> bool:
    """Whether the program sets a rank variable of the environment to more than one value."""
    session = site.session
    values: list[str | None] = []
    for variable in sorted(naming.GLOBAL_RANK_VARIABLES | naming.LOCAL_RANK_VARIABLES):
        for tree in map(session.tree, session.index.mentions_near(site.path, variable)[:12]):
            for node in syntax.walk(tree.module):
                match node:
                    case cst.Assign(targets=[cst.AssignTarget(cst.Subscript() as key)]):
                        is_set = syntax.last_name(key) == variable
                    case cst.Arg(keyword=cst.Name(name)):
                        is_set = (
                            name == variable and syntax.last_name(tree.parent(node)) == "update"
                        )
                    case _:
                        continue
                values += [syntax.string(node.value)] if is_set else []
    return None in values or len(set(values)) > 1
