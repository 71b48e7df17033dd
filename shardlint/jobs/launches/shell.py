"""Follows a shell script as far as its text decides, and notes each command. Nothing is run.

A test that the script decides takes its arm, and any other takes each arm in turn. A variable that
the script does not set is the user's: it is unknown, unless the script has a default for it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import cache, partial
from posixpath import basename
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from shardlint.jobs.launches import limits, utilities, wrappers
from shardlint.jobs.launches.expansion import Expander, integer, split
from shardlint.jobs.launches.files import Files
from shardlint.jobs.launches.launchers import Command
from shardlint.jobs.launches.passages import Passage
from shardlint.jobs.launches.scope import Scope
from shardlint.jobs.launches.words import Piece, Word
from shardlint.project.documents import Span

# What a reader is to fill in, as in `--nproc-per-node <NUM_GPUS>`. A shell would take it for files.
_PLACEHOLDER = re.compile(r"(?<![<0-9])<(?![\s<(&/$])[^<>\n;&$]*(?<![\s])(?<!\s[12])>")
_DIRECTIVE = re.compile(r"^#SBATCH[ \t]([^#\n]*)", re.MULTILINE)
_Step = Callable[[Scope], object]


class _Code(NamedTuple):
    node: Node
    text: Expander


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


class Shell:
    """For one file. `started` is told of each command that is none of the shell's own."""

    def __init__(self, files: Files, started: Callable[[Command], None]) -> None:
        self._files = files
        self._started = started
        self._functions: dict[str, _Code] = {}
        self._called: set[str] = set()
        self._callers: list[Span] = []
        self._printed: list[Word | None] = []
        self._statements = 0

    def read(self, passage: Passage, scope: Scope) -> None:
        """A whole script. A function that it never calls may still be called by its user."""
        self._script(passage, scope)
        for name in sorted(self._functions.keys() - self._called):
            self._run(self._functions[name], scope.copy())

    def _script(self, passage: Passage, scope: Scope, options: Sequence[Word] = ()) -> None:
        passage = passage.replaced(_PLACEHOLDER, None)
        lines = [passage.between(*line.span(1)) for line in _DIRECTIVE.finditer(passage.text)]
        if asked := [*(word for line in lines for word in split(line)), *options]:
            scope.allocate(scope.allocation.with_slurm(asked))
        if passage.text.strip():
            # With one byte for each character, the parser's offsets are those of the passage.
            tree = _parser().parse(passage.text.replace("\0", " ").encode("ascii", "replace"))
            self._run(_Code(tree.root_node, self._expander(passage)), scope)

    def _expander(self, passage: Passage) -> Expander:
        def output(node: Node, scope: Scope) -> Word | None:
            outer, self._printed = self._printed, []
            self._each(node.named_children, text, scope.copy())
            printed, self._printed = self._printed, outer
            return printed[0] if len(printed) == 1 else None

        text = Expander(passage, output)
        return text

    def _each(self, nodes: Sequence[Node], text: Expander, scope: Scope) -> None:
        for node in nodes:
            self._run(_Code(node, text), scope)

    def _run(self, code: _Code, scope: Scope) -> None:
        node, text = code
        self._statements += 1
        if self._statements > limits.STATEMENTS:
            raise limits.TooLong
        match node.type:
            case "command":
                self._command(code, scope)
            case "redirected_statement":
                self._redirected(code, scope)
            case "variable_assignment":
                _assign(node, text, scope)
            case "declaration_command" | "unset_command":
                _declare(node, text, scope)
            case "function_definition":
                name, *_, body = node.named_children
                self._functions[text.source(name)] = _Code(body, text)
            case "if_statement":
                self._if(node.children, text, scope)
            case "case_statement":
                self._case(code, scope)
            case "for_statement":
                self._for(code, scope)
            case "list":
                self._list(code, scope)
            case "while_statement" | "c_style_for_statement":
                _forget(node, text, scope)
                self._each(node.named_children[-1:], text, scope.copy())
            case "compound_statement" if node.children[0].type == "((":
                _forget(node, text, scope)
            case "subshell":
                self._each(node.named_children, text, scope.copy())
            case _:
                self._each(node.named_children, text, scope)

    def _either(self, arms: Sequence[_Step], scope: Scope) -> None:
        scopes = [scope.copy() for _ in arms]
        for arm, own in zip(arms, scopes, strict=True):
            arm(own)
        scope.join(scopes)

    def _choose(self, holds: bool | None, then: _Step, otherwise: _Step, scope: Scope) -> None:
        arms = [then, otherwise] if holds is None else [then if holds else otherwise]
        self._either(arms, scope)

    def _if(self, nodes: Sequence[Node], text: Expander, scope: Scope) -> None:
        """`nodes` start with `if`, `elif` or `else`, and the later clauses follow."""
        kinds = [node.type for node in nodes]
        later = next((i for i, kind in enumerate(kinds) if kind.endswith("_clause")), len(nodes))
        if "then" not in kinds:
            self._each(nodes, text, scope)
            return
        tests = [node for node in nodes[: kinds.index("then")] if node.is_named]
        is_test = [node.type for node in tests] == ["test_command"]
        if not is_test:
            self._each(tests, text, scope)
        rest = [*nodes[later].children, *nodes[later + 1 :]] if nodes[later:] else []
        then = partial(self._each, nodes[kinds.index("then") : later], text)
        holds = text.holds(tests[0], scope) if is_test else None
        self._choose(holds, then, partial(self._if, rest, text), scope)

    def _list(self, code: _Code, scope: Scope) -> None:
        node, text = code
        left, right = node.children[0], node.children[-1]
        is_and = any(child.type == "&&" for child in node.children)
        holds = text.holds(left, scope) if left.type == "test_command" else is_and or None
        if left.type != "test_command":
            self._run(_Code(left, text), scope)
        goes_on = None if holds is None else holds == is_and
        self._choose(goes_on, partial(self._run, _Code(right, text)), lambda _: None, scope)

    def _case(self, code: _Code, scope: Scope) -> None:
        node, text = code
        subject = node.child_by_field_name("value")
        value = text.word(subject, scope).text if subject else None
        arms: list[_Step] = []
        for item in (child for child in node.children if child.type == "case_item"):
            patterns = item.children_by_field_name("value")
            arm = partial(self._each, item.named_children[len(patterns) :], text)
            if value is None:
                arms.append(arm)
            elif any(fnmatchcase(value, text.word(each, scope).text or "") for each in patterns):
                arm(scope)
                return
        self._either([*arms, lambda _: None], scope)

    def _for(self, code: _Code, scope: Scope) -> None:
        node, text = code
        name, body = node.named_children[0], node.named_children[-1]
        values = text.words(node.children_by_field_name("value"), scope)
        is_listed = values and not any(set(word.head) & set("*?{") for word in values)
        for word in values[: limits.PASSES] if is_listed else [Word((text.piece(name),))]:
            scope.variables[text.source(name)] = (word,)
            self._run(_Code(body, text), scope)

    def _redirected(self, code: _Code, scope: Scope) -> None:
        node, text = code
        body, redirects = node.named_children[0], node.children_by_field_name("redirect")
        if body.type != "command":
            self._run(_Code(body, text), scope)
            return
        # The parser counts the arguments that follow a redirection to it.
        more = [each for r in redirects for each in r.children_by_field_name("destination")[1:]]
        bodies = [each for r in redirects for each in r.children if each.type == "heredoc_body"]
        self._command(_Code(body, text), scope, more, bodies[0] if bodies else None)

    def _command(
        self, code: _Code, scope: Scope, more: Sequence[Node] = (), here: Node | None = None
    ) -> None:
        node, text = code
        assignments = [each for each in node.children if each.type == "variable_assignment"]
        given = [each for each in node.named_children[len(assignments) :] if each.type != "comment"]
        words = text.words([*given, *more], scope)
        if not words or len(self._callers) >= limits.NESTING:
            return
        if node.has_error or any(
            each.type == "ERROR" for each in filter(None, [node.next_named_sibling])
        ):
            words += (Word((text.piece(node),), spreads=True),)
        own = scope.copy() if assignments else scope
        for assignment in assignments:
            own.exported |= {_assign(assignment, text, own)}
        self._callers.append(text.piece(given[0]).at)
        if not self._builtin(words, own):
            self._program(words, own.copy(), here and text.word(here, scope))
        self._callers.pop()

    def _builtin(self, words: Sequence[Word], scope: Scope) -> bool:
        """Whether the shell itself takes the command, which may then change the scope."""
        name, arguments = words[0].text, words[1:]
        if name in self._functions:
            self._called.add(name)
            outer, scope.arguments = scope.arguments, tuple(arguments)
            self._run(self._functions[name], scope)
            scope.arguments = outer
        elif name in ("cd", "pushd"):
            scope.folder = self._files.folder(arguments[-1], scope) if arguments else scope.folder
        elif name == "git" and arguments and arguments[0].text == "clone":
            scope.is_above = True
        elif name == "shift":
            steps = integer(arguments[0].text) if arguments else 1
            scope.arguments = scope.arguments and scope.arguments[steps:]
        elif name == "read":
            for word in arguments:
                scope.variables[word.head] = (Word((Piece(None, word.origin.at),)),)
        elif name == "eval":
            self._script(_joined(arguments), scope)
        elif name in ("source", ".") and arguments:
            if script := self._files.script(arguments[0], scope):
                self._script(script[1], scope)
        else:
            return False
        return True

    def _program(self, words: Sequence[Word], scope: Scope, here: Word | None) -> None:
        self._printed.append(utilities.printed(words, scope))
        words, options = wrappers.unwrapped(words, scope, self._files)
        name = basename(words[0].text or "") if words else "sh"
        if name not in wrappers.SHELLS and not (words and self._files.is_script(words[0])):
            self._started(Command(tuple(words), scope, self._callers[0]))
            return
        given = list(words[name in wrappers.SHELLS :])
        flags = []
        while given and given[0].head.startswith("-"):
            flags.append(given.pop(0).head)
        if inline := given[0] if given and flags and flags[-1].endswith("c") else here:
            self._script(Passage(inline.pieces), scope.child(scope.script, ()), options)
        elif script := given and self._files.script(given[0], scope):
            self._script(script[1], scope.child(script[0], given[1:]), options)


def _joined(words: Sequence[Word]) -> Passage:
    return Passage(each for word in words for each in (*word.pieces, Piece(" ", word.origin.at)))


def _assign(node: Node, text: Expander, scope: Scope) -> str:
    target, value = node.children[0], node.child_by_field_name("value")
    name = text.source(target).partition("[")[0]
    old = scope.variables.get(name, ()) if node.children[1].type == "+=" else ()
    if target.type == "subscript":
        new: tuple[Word, ...] = (Word((text.piece(node),)),)
    elif value and value.type == "array":
        items = (each for each in value.named_children if each.type != "comment")
        new = (*old, *text.words(items, scope))[: limits.WORDS]
    else:
        word = text.word(value, scope) if value else Word((text.piece(node, ""),))
        new = (Word((*old[0].pieces, *word.pieces)) if old else word,)
    scope.variables[name] = new
    return name


def _declare(node: Node, text: Expander, scope: Scope) -> None:
    keyword = node.children[0].type
    for child in node.named_children:
        is_assigned = child.type == "variable_assignment"
        name = _assign(child, text, scope) if is_assigned else text.source(child)
        if keyword == "export":
            scope.exported |= {name}
        elif keyword == "unset":
            scope.variables.pop(name, None)


def _forget(node: Node, text: Expander, scope: Scope) -> None:
    """What `(( ))` or a loop of unknown length sets is unknown, inside it and after it."""
    symbols = {child.type for child in node.children}
    if not symbols.isdisjoint(("=", "+=", "-=", "*=", "/=", "++", "--")) and node.named_children:
        target = node.named_children[0]
        if target.type == "variable_name":
            scope.variables[text.source(target)] = (Word((text.piece(node),)),)
    for child in node.named_children:
        _forget(child, text, scope)
