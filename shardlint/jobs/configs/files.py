"""Finding a config in the project and reading it. A parser is imported when it is first needed."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum
from posixpath import dirname, join, normpath

from shardlint.jobs.configs import limits, trees
from shardlint.jobs.configs.trees import ConfigError, Tree
from shardlint.project.index import Index


class Format(Enum):
    """With the endings that its files usually have."""

    YAML = (".yaml", ".yml")
    OMEGACONF = (".yaml", ".yml", ".json")  # YAML in which `1e-4` is a number
    JSON = (".json",)
    TOML = (".toml",)
    GIN = (".gin",)
    PYTHON = (".py",)


def find(index: Index, name: str, folders: Iterable[str]) -> str | None:
    """The file of the project that a name stands for, from the first folder that has one."""
    paths = [normpath(join(folder, name)) for folder in folders]
    return next((path for path in paths if index.has_file(path)), None)


def listed(index: Index, folder: str, form: Format) -> tuple[str, ...]:
    """Those in or below a folder that may be configs."""
    if form is Format.PYTHON:
        return index.plain_modules(folder)
    return index.documents(folder, *form.value)


def as_table(tree: Tree) -> Tree:
    """Of a gin file, the value of each parameter."""
    is_gin = isinstance(tree, list) and all(isinstance(each, tuple) for each in tree)
    return (
        {each.parameter: each.value for each in tree if hasattr(each, "value")} if is_gin else tree
    )


def text_of(index: Index, path: str) -> str:
    if (text := index.document(path)) is None:
        raise ConfigError(path, index.document_problem(path))
    return text


def read(index: Index, path: str, form: Format) -> Tree:
    """Raises ConfigError."""
    found = index.derived(_attempt, path, form)
    if isinstance(found, ConfigError):
        raise ConfigError(found.path, str(found))
    return found


def _attempt(index: Index, path: str, form: Format) -> Tree | ConfigError:
    try:
        return _Includes(index, form).read(path, ())
    except ConfigError as error:
        return error.with_traceback(None)


class _Includes:
    """Reads one file with all that it includes, which share its room."""

    def __init__(self, index: Index, form: Format) -> None:
        self._index, self._form = index, form
        self._room = limits.VALUES

    def read(self, path: str, above: tuple[str, ...]) -> Tree:
        if self._form is Format.PYTHON:
            from shardlint.jobs.configs import python_text

            return python_text.parse(self._index, path)
        text = text_of(self._index, path)
        if self._form is Format.JSON or path.endswith(".json"):
            from shardlint.jobs.configs import json_text

            return json_text.parse(path, text)
        if self._form is Format.TOML or path.endswith(".toml"):
            from shardlint.jobs.configs import toml_text

            return toml_text.parse(path, text)
        if self._form is Format.GIN:
            from shardlint.jobs.configs import gin_text

            return gin_text.parse(path, text)
        from shardlint.jobs.configs import yaml_text

        exponents = self._form is Format.OMEGACONF
        chain = (*above, path)
        return yaml_text.parse(path, text, lambda n: self._included(n, chain), exponents=exponents)

    def _included(self, name: str, above: tuple[str, ...]) -> Tree:
        folder = dirname(above[-1])
        path = find(self._index, name, (folder, "")) or normpath(join(folder, name))
        if path in above or len(above) > limits.DEPTH:
            raise ConfigError(path, "it includes itself")
        tree = self.read(path, above)
        self._room -= 1 + sum(1 for _ in trees.leaves(tree))
        if self._room < 0:
            raise ConfigError(above[0], f"it expands to more than {limits.VALUES:,} values")
        return tree
