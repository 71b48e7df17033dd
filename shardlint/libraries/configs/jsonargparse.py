"""jsonargparse, and the `LightningCLI` that is built on it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import reduce

from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    NONE,
    Arg,
    Call,
    Class,
    Function,
    Made,
    Map,
    Seq,
    Unknown,
    Value,
    constant,
)
from shardlint.jobs.configs import files, trees
from shardlint.jobs.configs.files import Format
from shardlint.jobs.configs.trees import Tree
from shardlint.libraries.configs import argparse, arguments, choices, contents, loading, signatures
from shardlint.libraries.configs.arguments import Argument
from shardlint.libraries.configs.choices import Candidate
from shardlint.libraries.python import objects
from shardlint.libraries.registry import table

_CLI = ("lightning.cli.LightningCLI", "lightning.utilities.cli.LightningCLI")
_STAGES = ("fit", "validate", "test", "predict")

table.aliases |= {
    "jsonargparse.auto_cli": "jsonargparse.CLI",
    "jsonargparse.ArgumentParser": argparse.PARSER,
}


def _settings(run: Run, words: list[Argument], call: Call) -> Tree:
    """Each `--config` in turn, and then the single values."""
    given = arguments.flags(words)
    named = [files for flag, files in given.every if flag in ("config", "c")]
    found = [loading.chosen(run, files, None, call) for files in named or [[]]]
    values = {flag: each for flag, each in given.named.items() if flag not in ("config", "c")}
    return signatures.flagged(values, reduce(trees.merged, found))


@table.function("jsonargparse.CLI")
def _cli(run: Run, call: Call) -> Value | None:
    target = call.value(0, "components") or objects.module(run)
    words = arguments.of(run, call.value(1, "args"))
    objects.expose(run, target)
    if isinstance(target, Seq):
        target = run.map({getattr(each, "name", ""): each for each in target.items.placed})
    if isinstance(target, Map) and not words and not run.launch.at:
        target = _by_config(run, target) or target
    while not isinstance(target, (Function, Class)):
        if not words or not (inner := signatures.command(run, target, words[0], call.site)):
            return None
        target, words = inner, words[1:]
    tree, positional = _settings(run, words, call), arguments.flags(words).positional
    if not isinstance(target, Class) or not positional:
        return signatures.called(run, target, tree, call, positional=positional)
    method = signatures.command(
        run, signatures.called(run, target, tree, call), positional[0], call.site
    )
    return method and signatures.called(run, method, tree, call, positional=positional[1:])


def _by_config(run: Run, commands: Map) -> Value | None:
    """The command that the job's config is for. Without one, those of any command are wanted."""
    names = {each: {*signatures.parameters(run, each)} for each in run.entries(commands).values()}

    def command(candidate: Candidate) -> Value | None:
        fitting = [each for each in names if candidate.tree and names[each] >= {*candidate.tree}]
        return min(fitting, key=lambda each: len(names[each]), default=None)

    def candidates(paths: Iterable[str]) -> Iterator[Candidate]:
        return filter(command, choices.candidates(run, paths, Format.OMEGACONF))

    choices.want(run, lambda: candidates(files.listed(run.index, "", Format.YAML)), is_blind=True)
    return next(map(command, candidates([run.config_file] if run.config_file else [])), None)


@table.function(*_CLI)
def _lightning(run: Run, call: Call) -> Value:
    words = arguments.of(run, call.value(None, "args"))
    positional = arguments.flags(words).positional
    stage = positional[0].text if positional and positional[0].text in _STAGES else "fit"
    tree = _settings(run, words, call)
    tree = trees.merged(tree, tree.get(stage, {}))
    made = Made(run.clock, call.name, call)
    parts = {
        "model": _part(run, call.value(0, "model_class"), tree.get("model"), call),
        "datamodule": _part(run, call.value(1, "datamodule_class"), tree.get("data"), call),
    }
    defaults = contents.table_of(run, call.value(None, "trainer_defaults")) or {}
    kind = call.value(None, "trainer_class") or run.lib("lightning.Trainer")
    trainer = signatures.called(run, kind, trees.merged(defaults, tree.get("trainer", {})), call)
    made.cells |= {**parts, "trainer": trainer}
    if constant(call.value(None, "run")) is not False:
        keywords = {name: Arg(part, call.site) for name, part in parts.items() if part is not NONE}
        run.call(run.attribute(trainer, stage, call.site), Call(call.site, (), keywords))
    return made


def _part(run: Run, cls: Value | None, tree: Tree, call: Call) -> Value:
    """The model or the data module: of the class that the program or the config names."""
    if cls is None and tree is None:
        return NONE
    found = signatures.built(
        run, [cls] if cls else [], tree if isinstance(tree, dict) else {}, call
    )
    return Unknown(run.clock, call.site, free=True) if isinstance(found, Map) else found
