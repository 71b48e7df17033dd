"""tyro's choice between ready-made configs, of which the user may then set any field."""

from __future__ import annotations

from shardlint.analysis.run import Run
from shardlint.analysis.values import Call, Instance, Map, Seq, Value, possible
from shardlint.libraries.registry import table


@table.function("tyro.extras.overridable_config_cli")
def _one_of_several(run: Run, call: Call) -> Value | None:
    """Configs of one class are checked as that class, with its defaults."""
    named = call.value(0, "configs")
    entries = run.entries(named).values() if isinstance(named, Map) else ()
    pairs = [pair for entry in entries for pair in possible(entry) if isinstance(pair, Seq)]
    configs = [each for pair in pairs for last in pair.items.placed[1:] for each in possible(last)]
    classes = list(dict.fromkeys(each.cls for each in configs if isinstance(each, Instance)))
    return run.apply(run.lib("tyro.cli"), call.site, classes[0]) if len(classes) == 1 else None
