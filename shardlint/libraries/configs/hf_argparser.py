"""The `HfArgumentParser` of transformers, which fills several dataclasses from one command line."""

from __future__ import annotations

from shardlint.analysis.run import Run
from shardlint.analysis.values import Call, Class, Const, Instance, Made, Seq, Value, constant
from shardlint.jobs.configs.files import Format
from shardlint.jobs.configs.trees import Tree
from shardlint.libraries.configs import argparse, arguments, contents, loading, signatures
from shardlint.libraries.registry import table

_PARSER = "transformers.HfArgumentParser"

table.aliases |= {"trl.TrlParser": _PARSER, "transformers.hf_argparser.HfArgumentParser": _PARSER}
table.bases[_PARSER] = (argparse.PARSER,)
table.objects(_PARSER)


def _filled(run: Run, call: Call, tree: Tree) -> list[Value] | None:
    """A class from a library takes what none of the project's declares."""
    parser = call.receiver
    made = parser.call if isinstance(parser, (Made, Instance)) else None
    given = made.value(0, "dataclass_types") if made else None
    if given is None:
        return None
    classes = given.items.placed if isinstance(given, Seq) else (given,)
    declared = [signatures.parameters(run, cls) for cls in classes]
    rest = {key: leaf for key, leaf in tree.items() if not any(key in own for own in declared)}
    found = []
    for cls, own in zip(classes, declared, strict=True):
        is_whole = isinstance(cls, Class) and not cls.library_bases
        mine = {key: leaf for key, leaf in tree.items() if key in own}
        found.append(signatures.called(run, cls, mine if is_whole else rest | mine, call))
    return found


@table.function(f"{_PARSER}.parse_args_into_dataclasses", f"{_PARSER}.parse_args_and_config")
def _from_arguments(run: Run, call: Call) -> Value | None:
    named = arguments.flags(arguments.of(run, call.value(0, "args"))).named
    tree = {}
    if call.name.endswith("config") and (given := named.pop("config", None)):
        tree = loading.chosen(run, given, None, call)
    found = _filled(run, call, signatures.flagged(named, tree))
    if found is None:
        return None
    if argparse.parser_of(call.receiver).declared:
        found.append(run.item(argparse.parsed(run, call), Const(0), call.site))
    if constant(call.value(1, "return_remaining_strings")) is True:
        found.append(arguments.as_list(run, [], call))
    return run.seq("tuple", found)


@table.function(*(f"{_PARSER}.parse_{what}" for what in ("dict", "json_file", "yaml_file")))
def _from_data(run: Run, call: Call) -> Value | None:
    source = call.value(0, "args", "json_file", "yaml_file")
    if call.name.endswith("dict"):
        tree = contents.table_of(run, source)
    else:
        form = Format.JSON if call.name.endswith("json_file") else Format.YAML
        tree = loading.load(run, source, form, call.site)
    found = _filled(run, call, tree if isinstance(tree, dict) else {})
    return run.seq("tuple", found) if found else None
