"""OmegaConf's `${...}`. The resolvers that are known are its own and those in the project."""

from __future__ import annotations

from collections.abc import Iterator

from shardlint.analysis.contexts import Site
from shardlint.analysis.interpreter.operators import formatted
from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    MISSING,
    NONE,
    Call,
    Const,
    Function,
    Holder,
    Made,
    Map,
    Seq,
    Unknown,
    Value,
    constant,
    possible,
)
from shardlint.libraries.configs import arguments
from shardlint.libraries.registry import table

_RESOLVERS = ("resolvers",)


@table.function("omegaconf.OmegaConf.register_new_resolver")
def _register(run: Run, call: Call) -> Value:
    resolvers = run.libraries.cells.setdefault(_RESOLVERS, {})
    resolvers[constant(call.value(0, "name"))] = call.value(1, "resolver")
    return NONE


def resolved(run: Run, site: Site, text: Value, around: tuple[Holder, ...]) -> Value:
    """A string of a config, inside some tables of which the first is the root."""
    if "${" not in constant(text) or not around:
        return text
    return _Resolver(run, site, around).text(constant(text))


def selected(run: Run, start: Value, path: str) -> Value:
    """What `a.b[0]` leads to, or MISSING."""
    for key in path.replace("[", ".").replace("]", "").strip(".").split("."):
        if isinstance(start, Seq) and key.isdecimal() and int(key) < len(start.items.placed):
            start = start.items.placed[int(key)]
        elif isinstance(start, (Made, Map)):
            start = run.load(start, key)
        else:
            return start if isinstance(start, Unknown) else MISSING
    return start if start is MISSING else run.present(start)


class _Resolver:
    def __init__(self, run: Run, site: Site, around: tuple[Holder, ...]) -> None:
        self._run, self._site, self._around = run, site, around

    def text(self, text: str) -> Value:
        parts = [
            self._expression(part[2:-1]) if part.startswith("${") else Const(part)
            for part in _pieces(text)
        ]
        if len(parts) == 1:
            return parts[0]
        return formatted(self._run, _concatenated, self._site, *map(_usual, parts))

    def _expression(self, inside: str) -> Value:
        name, colon, rest = inside.partition(":")
        if colon and "${" not in name:
            given = [self._argument(each.strip()) for each in _arguments(rest)]
            found = self._resolver(name.strip(), given)
        else:
            found = self._node(constant(self.text(inside.strip())))
        return Unknown(0, self._site, free=True) if found is MISSING else found

    def _node(self, path: object) -> Value:
        if not isinstance(path, str):
            return MISSING
        dots = len(path) - len(path.lstrip("."))
        if dots > len(self._around):
            return MISSING
        return selected(self._run, self._around[-dots], path)

    def _argument(self, text: str) -> Value:
        if "${" in text:
            return self.text(text.strip("'\""))
        return arguments.literal(self._run, Const(text))

    def _resolver(self, name: str, given: list[Value]) -> Value:
        run = self._run
        if name == "oc.env":
            return (
                run.apply(run.lib("os.environ.get"), self._site, *given) if given[1:] else MISSING
            )
        if name == "oc.select":
            found = self._node(constant(given[0]))
            return given[-1] if found is MISSING and given[1:] else found
        if name == "oc.decode":
            return run.each(given[0], self._site, lambda text: arguments.literal(run, text))
        own = run.libraries.cells.get(_RESOLVERS, {}).get(name)
        return run.apply(own, self._site, *given) if isinstance(own, Function) else MISSING


def _usual(value: Value) -> Value:
    """Within a longer string, an option counts as its default."""
    known = [option for option in possible(value) if not isinstance(option, Unknown)]
    return known[0] if len(known) == 1 else value


def _concatenated(*parts: object) -> str:
    return "".join(map(str, parts))


def _depths(text: str) -> Iterator[int]:
    """For each character, how many interpolations it is part of."""
    depth = 0
    for place, character in enumerate(text):
        is_escaped = text[place - 1 : place] == "\\"
        if text.startswith("${", place) and not is_escaped:
            depth += 1
        yield depth
        if character == "}" and depth:
            depth -= 1


def _pieces(text: str) -> list[str]:
    """The outermost interpolations, and the text between them."""
    pieces, before = [""], 0
    for character, depth in zip(text, _depths(text), strict=True):
        if depth and not before:
            pieces.append("")
        pieces[-1] += character
        before = depth - (character == "}" and depth > 0)
        if depth and not before:
            pieces.append("")
    return [piece for piece in pieces if piece] or [""]


def _arguments(text: str) -> list[str]:
    parts = [""]
    for character, depth in zip(text, _depths(text), strict=True):
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return parts
