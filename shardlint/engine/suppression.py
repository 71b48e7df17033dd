"""The comments that silence findings."""

from __future__ import annotations

import io
import re
import tokenize
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from shardlint.engine.user_places import is_python
from shardlint.findings import Finding
from shardlint.jobs.launches.reading import MARKDOWN
from shardlint.settings.selection import names_rule

_ANY = re.compile(r"noqa|shardlint\s*:", re.IGNORECASE)
# flake8's grammar, so that a comment means the same through the plugin and without it.
_CODES = r"(?::\s?(?P<codes>(?:[A-Z]+[0-9]+[,\s]*)+))?"
_NOQA = re.compile(rf"# noqa{_CODES}", re.IGNORECASE)
_NOQA_FILE = re.compile(rf"# flake8[:=]\s*noqa{_CODES}", re.IGNORECASE)
# A malformed list, as in `ignore SHL401` or `ignore[SHL401`, must not silence every rule.
_IGNORE = re.compile(
    r"#\s*shardlint\s*:\s*ignore(?P<file>-file)?"
    r"(?:\s*\[(?P<codes>[^\]]*)\]|(?![\w-]|[\s:=]*(?:[\[(]|[A-Z]+[0-9])))",
    re.IGNORECASE,
)
# In YAML, TOML, gin, shell and Make, and in the JSON that allows comments. Strings are passed over.
_COMMENT = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'|(?<!\S)(?P<opening>#|//|<!--)(?P<text>.*)""")
_WORD = re.compile(r"[^,\s]+")


@dataclass(frozen=True)
class Suppression:
    """`rows` is None for the whole file, and `selectors` for every rule."""

    rows: range | None
    selectors: tuple[str, ...] | None

    def covers(self, finding: Finding) -> bool:
        if self.rows is not None and finding.location.row not in self.rows:
            return False
        return self.selectors is None or any(
            names_rule(selector, finding.code, finding.name) for selector in self.selectors
        )


def suppressions(text: str, name: str = "", *, noqa: bool = True) -> list[Suppression]:
    """With `noqa` off, flake8's comments are left for flake8 to read."""
    if not _ANY.search(text):
        return []
    if not is_python(name):
        return _outside_python(text, name)
    found = []
    for comment, rows in _comments(text):
        for match in _IGNORE.finditer(comment.string):
            found.append(Suppression(None if match["file"] else rows, _selectors(match)))
        if not noqa:
            continue
        if inline := _NOQA.search(comment.string):
            found.append(Suppression(rows, _selectors(inline)))
        elif whole := _NOQA_FILE.match(comment.line.lstrip()):
            found.append(Suppression(None, _selectors(whole)))
    return found


def _outside_python(text: str, name: str) -> list[Suppression]:
    """A comment covers the command or the entry that it ends, or alone on its line the next one.

    No comment can follow a backslash. In Markdown an HTML comment covers the next code block.
    """
    lines, found = text.split("\n"), []
    for row, line in enumerate(lines, 1):
        for comment in (each for each in _COMMENT.finditer(line) if each["opening"]):
            for match in _IGNORE.finditer("#" + comment["text"]):
                if comment["opening"] == "<!--" and name.lower().endswith(MARKDOWN):
                    rows = _next_block(text, row)
                else:
                    rows = _joined(lines, row if line[: comment.start()].strip() else row + 1)
                found.append(Suppression(None if match["file"] else rows, _selectors(match)))
    return found


def _next_block(text: str, row: int) -> range:
    from shardlint.jobs.launches.markdown import code_blocks

    return next((rows for _, rows, _ in code_blocks(text) if rows.start > row), range(0))


def _joined(lines: Sequence[str], row: int) -> range:
    """The rows that backslashes join to one."""
    first = last = row
    while first > 1 and lines[first - 2].rstrip().endswith("\\"):
        first -= 1
    while last < len(lines) and lines[last - 1].rstrip().endswith("\\"):
        last += 1
    return range(first, last + 1)


def _selectors(match: re.Match[str]) -> tuple[str, ...] | None:
    return None if match["codes"] is None else tuple(_WORD.findall(match["codes"]))


def _comments(text: str) -> list[tuple[tokenize.TokenInfo, range]]:
    """Each comment with its row, and the rows that a string or a backslash joins to it."""
    found = []
    first = 1
    for token in _tokens(text):
        if token.type == tokenize.COMMENT:
            found.append((token, range(first, token.start[0] + 1)))
        elif token.type in (tokenize.NL, tokenize.NEWLINE):
            first = token.end[0] + 1
    return found


def _tokens(text: str) -> Iterator[tokenize.TokenInfo]:
    # A file with a syntax error keeps the comments above the error.
    with suppress(tokenize.TokenError, SyntaxError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield from tokenize.generate_tokens(io.StringIO(text).readline)
