"""Hydra's composition: which files a config is made of, in what order, and where each goes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from posixpath import dirname, join, normpath
from typing import Any, NamedTuple

from shardlint.jobs.configs import files, limits, trees
from shardlint.jobs.configs.files import Format
from shardlint.jobs.configs.trees import REQUIRED, ConfigError, Tree
from shardlint.project.index import Index

GLOBAL = "_global_"
_SELF = "_self_"
_HEADER = re.compile(r"\s*#\s*@package\s+(\S+)")
_CHOICE = re.compile(r"\$\{([^}]*)\}")


class Source(NamedTuple):
    """One config, and the package that its header asks for."""

    tree: Tree
    package: str | None = None


@dataclass
class Repository:
    """The folders that Hydra searches, and what the program has put in its `ConfigStore`."""

    index: Index
    folders: list[str]
    stored: Mapping[str, Source] = field(default_factory=dict)

    def file(self, name: str) -> str | None:
        return files.find(self.index, name.removesuffix(".yaml") + ".yaml", self.folders)

    def load(self, name: str) -> Source | None:
        if not (path := self.file(name)):
            return self.stored.get(normpath(name).removesuffix(".yaml"))
        header = _HEADER.match(files.text_of(self.index, path))
        return Source(files.read(self.index, path, Format.OMEGACONF), header[1] if header else None)

    def name_of(self, path: str) -> str:
        folder = next((each for each in self.folders if path.startswith(join(each, ""))), "")
        return path.removeprefix(join(folder, "")).removesuffix(".yaml")

    def has_group(self, group: str) -> bool:
        in_files = any(self.index.documents(join(f, group), ".yaml") for f in self.folders)
        return in_files or any(name.startswith(group + "/") for name in self.stored)


@dataclass(frozen=True)
class Default:
    """An entry of a defaults list. One with no `group` names a config by its path.

    `base` and `outer` are the group and the package of the config whose list it is in.
    """

    group: str
    option: Any
    package: str | None = None
    is_optional: bool = False
    is_override: bool = False
    base: str = ""
    outer: str = ""

    @property
    def _written_group(self) -> str:
        return self.group or dirname(self.option)

    @property
    def group_path(self) -> str:
        return join(self.base, self._written_group).strip("/")

    @property
    def name(self) -> str:
        return join(self.base, self.group, str(self.option)).lstrip("/")

    def final_package(self, header: str | None = None) -> str:
        package = self.package
        if package is None and header is not None:
            spelt = header.replace("_group_", self.group_path.replace("/", "."))
            package = f"{GLOBAL}.{spelt}"
        if package is None:
            package = self._written_group.strip("/").replace("/", ".")
        parts = f"{self.outer}.{package}".rpartition(GLOBAL)[2].split(".")
        return ".".join(part for part in parts if part not in ("", "_here_"))

    @property
    def key(self) -> str:
        """What an override calls it."""
        package = self.final_package()
        is_usual = package == self.group_path.replace("/", ".")
        return self.group_path if is_usual else f"{self.group_path}@{package or GLOBAL}"


def default(written: str, option: Any) -> Default:
    """From `optional group@package` and its option."""
    *keywords, name = written.split() or [""]
    group, at, package = name.partition("@")
    return Default(
        group, option, package if at else None, "optional" in keywords, "override" in keywords
    )


class Composition:
    """`choices` are the command line's options for groups, where None deletes one.

    Afterwards `chosen` has the option of each group that a defaults list names, and `files`
    those that were read.
    """

    def __init__(self, repository: Repository, choices: Mapping[str, Any]) -> None:
        self._repository = repository
        self._choices = dict(choices)
        self._room = limits.CANDIDATES
        self.chosen: dict[str, Any] = {}
        self.files: list[str] = []

    def compose(self, primary: str | None, appended: Sequence[Default] = ()) -> Tree:
        """Raises ConfigError."""
        tree: Tree = {}
        for part in self._parts(Default("", primary or ""), 0, appended):
            tree = trees.merged(tree, part)
        return tree

    def group_of(self, name: str) -> str | None:
        """The key of the innermost group in a defaults list that has a config as an option."""
        keys = [key for key in self.chosen if name.startswith(key.partition("@")[0] + "/")]
        return max(keys, key=lambda key: len(key.partition("@")[0]), default=None)

    def _parts(self, entry: Default, depth: int, appended: Sequence[Default] = ()) -> list[Tree]:
        source = self._source(entry, depth)
        if source is None:
            return []
        package = entry.final_package(source.package)
        own, listed = _split(source.tree)
        entries = [replace(e, base=entry.group_path, outer=package) for e in listed]
        entries += appended
        for each in entries:
            if each.is_override:
                self._choices.setdefault(each.key, each.option)
        # A later entry's overrides reach into an earlier one, and a choice is known before its use.
        found: dict[int, list[Tree]] = {}
        order = sorted(enumerate(entries), key=lambda e: ("${" in str(e[1].option), -e[0]))
        for place, each in order:
            if each.option == _SELF:
                found[place] = [trees.nested(package.split(".") if package else (), own)]
            elif not each.is_override:
                found[place] = [p for e in self._options(each) for p in self._parts(e, depth + 1)]
        return [part for place in sorted(found) for part in found[place]]

    def _options(self, entry: Default) -> list[Default]:
        option = entry.option
        if entry.group:
            option = self._choices.get(entry.key, option)
        if isinstance(option, str):
            option = _CHOICE.sub(lambda name: str(self.chosen.get(name[1], name[0])), option)
        if entry.group:
            self.chosen[entry.key] = option
        options = option if isinstance(option, list) else [option]
        return [replace(entry, option=each) for each in options if each not in (None, REQUIRED)]

    def _source(self, entry: Default, depth: int) -> Source | None:
        if not entry.option:
            return Source({})
        if entry.group_path.partition("/")[0] == "hydra":  # its own settings, and its plugins
            return None
        self._room -= 1
        source = self._repository.load(entry.name)
        if path := self._repository.file(entry.name):
            self.files.append(path)
        name = entry.name.removesuffix(".yaml") + ".yaml"
        path = path or normpath(join(self._repository.folders[0], name))
        if depth > limits.DEPTH or self._room < 0:
            raise ConfigError(path, "its defaults list leads back to it, or to too many files")
        if source is None and not entry.is_optional:
            raise ConfigError(path, "a defaults list names it, and there is no such file")
        return source


def _split(tree: Tree) -> tuple[Tree, list[Default]]:
    """A config's own values, and its defaults list with `_self_` in it."""
    entries: list[Default] = []
    if isinstance(tree, dict) and isinstance(listed := trees.plain(tree.get("defaults")), list):
        tree = trees.updated(tree, ["defaults"], None)
        for item in listed:
            if isinstance(item, dict):
                entries += [default(str(key), option) for key, option in item.items()][:1]
            elif isinstance(item, str):
                by_path = default(item, None)
                entries.append(replace(by_path, group="", option=by_path.group))
    if all(entry.option != _SELF for entry in entries):
        entries.append(Default("", _SELF))
    return tree, entries
