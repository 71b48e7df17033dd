"""YAML, from PyYAML's nodes. No tag is constructed, apart from the standard ones of scalars."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import yaml
from yaml.constructor import SafeConstructor

from shardlint.findings import Location
from shardlint.jobs.configs import limits
from shardlint.jobs.configs.trees import ConfigError, Scalar, Tree
from shardlint.project.documents import Span

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STANDARD = "tag:yaml.org,2002:"
_SCALARS = {_STANDARD + name for name in ("bool", "float", "int", "null", "str")}
_CONTAINERS = {_STANDARD + name for name in ("map", "seq", "python/tuple", "python/list")}
_INCLUDES = ("!include", "!inc", "!import")
_EXPONENT = re.compile(r"[-+]?[0-9][0-9_]*(\.[0-9_]*)?[eE][-+]?[0-9]+")


def parse(path: str, text: str, include: Callable[[str], Tree], *, exponents: bool) -> Tree:
    """With `exponents`, `1e-4` is a number, as for OmegaConf. For PyYAML it is a string."""
    try:
        node = yaml.compose(text.encode(errors="replace"), _LOADER)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or getattr(error, "reason", "")
        raise ConfigError(path, f"it is not valid YAML{where} ({problem})") from None
    return {} if node is None else _Reader(path, include, exponents).tree(node, 0)


class _Reader:
    def __init__(self, path: str, include: Callable[[str], Tree], exponents: bool) -> None:
        self._path, self._include, self._exponents = path, include, exponents
        self._constructor = SafeConstructor()
        self._room = limits.VALUES

    def tree(self, node: yaml.Node, depth: int) -> Tree:
        self._room -= 1
        if self._room < 0:
            raise ConfigError(self._path, f"it expands to more than {limits.VALUES:,} values")
        if depth > limits.DEPTH:
            raise ConfigError(self._path, f"it is nested more than {limits.DEPTH} deep")
        if isinstance(node, yaml.ScalarNode):
            if node.tag in _INCLUDES:
                return self._include(node.value)
            return Scalar(self._value(node), self._span(node))
        if node.tag not in _CONTAINERS:
            return Scalar(..., self._span(node))
        if isinstance(node, yaml.SequenceNode):
            return [self.tree(item, depth + 1) for item in node.value]
        return self._table(node, depth + 1)

    def _table(self, node: yaml.Node, depth: int) -> Tree:
        inherited: dict[Any, Tree] = {}
        own: dict[Any, Tree] = {}
        for key, written in node.value:
            value = self.tree(written, depth)
            if key.tag == _STANDARD + "merge":
                for base in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(base, dict):
                        return Scalar(..., self._span(node))
                    inherited |= base
            elif isinstance(key, yaml.ScalarNode):
                own[self._value(key)] = value
        return inherited | own

    def _value(self, node: yaml.ScalarNode) -> Any:
        if node.tag not in _SCALARS:
            return ...
        try:
            if self._exponents and not node.style and _EXPONENT.fullmatch(node.value):
                return float(node.value.replace("_", ""))
            return SafeConstructor.yaml_constructors[node.tag](self._constructor, node)
        except (ValueError, LookupError):  # such as `!!int many`
            return ...

    def _span(self, node: yaml.Node) -> Span:
        """Of a scalar on one line, without its anchor, tag and quotes."""
        first, last = node.start_mark, node.end_mark
        start, end = first.column, last.column
        if isinstance(node, yaml.ScalarNode) and first.line == last.line:
            end -= node.style in ("'", '"')
            start = max(start, end - len(node.value))
        return Span(
            self._path, Location(first.line + 1, start + 1), Location(last.line + 1, end + 1)
        )
