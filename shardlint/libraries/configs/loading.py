"""Opening the config that a value names, and the parsers of YAML, JSON and TOML."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from posixpath import isabs, join, normpath

from shardlint.analysis.contexts import Site
from shardlint.analysis.events import Unread
from shardlint.analysis.run import Run
from shardlint.analysis.values import Call, Const, Made, Unknown, Value
from shardlint.jobs.configs import files
from shardlint.jobs.configs.files import Format
from shardlint.jobs.configs.trees import ConfigError, Tree
from shardlint.libraries.configs import arguments, choices, paths
from shardlint.libraries.configs.arguments import Argument
from shardlint.libraries.configs.contents import Contents
from shardlint.libraries.registry import table

_RUAMEL = "ruamel.yaml.YAML"
_PARSERS = {
    **{f"yaml.{how}load": Format.YAML for how in ("", "safe_", "full_", "unsafe_")},
    **dict.fromkeys((f"{_RUAMEL}.load", "ruamel.yaml.safe_load"), Format.OMEGACONF),
    **dict.fromkeys(("json.load", "json.loads", "orjson.loads"), Format.JSON),
    **{
        f"{module}.{load}": Format.TOML
        for module in ("toml", "tomli", "tomlkit", "tomllib")
        for load in ("load", "loads")
    },
}

table.aliases |= {"ujson": "json", "simplejson": "json"}
table.objects(_RUAMEL)


def file(run: Run, value: Value, form: Format, site: Site, *also: str) -> str | None:
    """The file of the project that a path or an open file stands for, in this job.

    Where the user chooses, that is the job's own config, or else the default. It is `also` looked
    for in some further folders.
    """
    path = paths.spelling(run, value)
    found = None
    if path.default:
        name, folders = paths.folders(run, path.default)
        found = files.find(run.index, name, [*folders, *also])
        if not found and not path.pattern and run.launch.at and _is_launched(run, name):
            whole = name if isabs(name) else normpath(join(folders[0], name))
            run.record(Unread(site, whole, run.index.document_problem(whole)))
    if path.pattern and run.is_program and not run.launch.at:
        choices.want(run, partial(choices.fitting, run, path, found, form), found is None)
    return (path.pattern and choices.own(run, path, form)) or found


def _is_launched(run: Run, name: str) -> bool:
    return any(word.head.endswith(name) for word in run.launch.arguments)


def read(run: Run, path: str, form: Format, site: Site) -> Tree | None:
    """None for a broken file, which the coverage then names."""
    try:
        tree = files.read(run.index, path, form)
    except ConfigError as error:
        unread(run, error, site)
        return None
    choices.take(run, path, tree)
    return tree


def unread(run: Run, error: ConfigError, site: Site) -> None:
    run.record(Unread(site, error.path, str(error)))


def load(run: Run, value: Value | None, form: Format, site: Site) -> Tree | None:
    path = value and file(run, value, form, site)
    return read(run, path, form, site) if path else None


@table.function(*_PARSERS)
def _parsed(run: Run, call: Call) -> Value:
    form, source = _PARSERS[call.name], call.value(0, "stream", "fp", "s", "f")
    if isinstance(source, Const) and call.name not in ("toml.load", f"{_RUAMEL}.load"):
        return arguments.literal(run, source)  # the text itself, as of an option
    is_other = isinstance(source, Made) or not run.alive
    tree = None if is_other else load(run, source, form, call.site)
    if not isinstance(tree, dict):  # a list is data
        return Unknown(run.clock, call.site, call.values, free=True)
    return Contents(run, call, is_from_file=True).value(tree)


def chosen(
    run: Run, given: Sequence[Argument] | None, default: Value | None, call: Call
) -> dict[object, Tree]:
    """The file behind a parser's own option for one."""
    path: Value = Unknown(0, call.site, free=True)
    if given:
        path = given[0].value(run)
    elif default:
        path = run.option(default, call.site, path)
    tree = load(run, path, Format.OMEGACONF, call.site)
    return tree if isinstance(tree, dict) else {}
