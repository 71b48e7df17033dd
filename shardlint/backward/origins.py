"""From the words that a rule names to the expressions where it starts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.analysis.concrete.scopes import Scope
from shardlint.analysis.concrete.trees import Tree
from shardlint.backward import calls, follow
from shardlint.backward.models import naming
from shardlint.backward.refs import Ref
from shardlint.backward.values import Lib, Partial, Value


def words_of(origin: str) -> set[str]:
    """What a definition must mention to hold such an origin."""
    if origin.startswith("~"):
        return {origin}
    bare = origin.strip("'").removeprefix("def ")
    return {name.rpartition(".")[2] for name in naming.spellings(bare)}


def mentions(tree: Tree, words: Sequence[str]) -> Iterator[tuple[Scope, cst.CSTNode]]:
    for word in words:
        for form in (word, "." + word, "'" + word, "def " + word):
            for node in tree.reads(form):
                if not tree.stands_for(node):
                    yield tree.scope(node), node


def resolve(mention: Ref, origins: Sequence[str]) -> Iterator[Ref]:
    """The mention itself, or the calls that it leads to, if it is one of the origins."""
    node = mention.node
    if isinstance(node, (cst.FunctionDef, cst.ClassDef)):
        form = "def " + node.name.value
    elif isinstance(node, (cst.SimpleString, cst.FormattedString)):
        form = f"'{syntax.first_word(node)}'"
    else:
        form = "." + mention.name if isinstance(node, cst.Attribute) else ""
    if form in origins or _matches(mention, origins):
        yield mention
    elif _may_be_imported(mention):
        for value in mention.values:
            if isinstance(value, Lib) and value.name in origins:
                yield from calls_of(mention, value)


def _matches(mention: Ref, origins: Sequence[str]) -> bool:
    patterns = (naming.compiled(origin[1:]) for origin in origins if origin.startswith("~"))
    is_variable = isinstance(mention.node, (cst.Name, cst.Attribute))
    return is_variable and any(pattern.fullmatch(mention.name) for pattern in patterns)


def _may_be_imported(mention: Ref) -> bool:
    root = syntax.dotted(mention.node).partition(".")[0]
    scope: Scope | None = mention.frame.scope
    while scope and root:
        if scope.owns(root) and scope.kind == "function":
            return any(binding.imported for binding in scope.bindings.get(root, ()))
        scope = scope.parent
    return bool(root)


def calls_of(mention: Ref, function: Lib) -> Iterator[Ref]:
    """Each call of a library function, through aliases, `partial` and decorators."""

    def is_it(value: Value) -> bool:
        return value == function or (
            isinstance(value, Partial) and function in value.function.values
        )

    for use in follow.uses(mention, is_it):
        if site := calls.called_at(use):
            yield site
            if use is mention:
                return
