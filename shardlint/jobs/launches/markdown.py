"""The code blocks of a Markdown file, as a reader would type them into a shell."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache

from markdown_it import MarkdownIt

from shardlint.jobs.launches.passages import Passage, line_piece
from shardlint.jobs.launches.words import Piece

_SHELL_LANGUAGES = (
    *("", "bash", "sh", "shell", "zsh", "console", "shell-session", "shellscript", "shell-script"),
    *("terminal", "commandline", "cmd", "text", "txt", "slurm", "sbatch", "python", "py"),
)
_PROMPT = re.compile(r"\s*(?:\([\w.-]+\) )?(?:[\w.-]+@[\w.:~/-]+)?[$%>] +(?=\S)|\s*!(?=\w)")
_BACKSLASH = re.compile(r"\\[ \t]*(?:#.*)?$")
_REMARK = re.compile(r"(?:^|\s)#.*")
_OMITTED = re.compile(
    r"(?<!\S)(?:\.\.\.+|\u2026|\[-[^\]\n]*\]|\[[A-Za-z_. ]+\](?=[ \t]*$))(?!\S)", re.MULTILINE
)


@cache
def _parser() -> MarkdownIt:
    # Blocks inside `<details>` count too, and the inline rules take most of the time.
    return MarkdownIt("commonmark", {"html": False}).disable("inline")


def code_blocks(text: str) -> Iterator[tuple[str, range, list[str]]]:
    """The language of each, the rows of its code, and that code without the indentation."""
    for token in _parser().parse(text):
        if token.type in ("fence", "code_block") and token.map:
            lines = token.content.removesuffix("\n").split("\n")
            first = token.map[0] + 1 + (token.type == "fence")
            language = re.split(r"[\s,{}]", token.info.strip(" {.").lower())[0]
            yield language, range(first, first + len(lines)), lines


def passages(path: str, text: str, is_wanted: Callable[[str], object]) -> Iterator[Passage]:
    written = text.split("\n")
    for language, rows, lines in code_blocks(text):
        if (
            language in _SHELL_LANGUAGES
            and rows[-1] <= len(written)
            and is_wanted("\n".join(lines))
        ):
            pieces = [
                line_piece(path, row, line, len(written[row - 1]) - len(line) + 1)
                for row, line in zip(rows, lines, strict=True)
            ]
            yield Passage(_typed(pieces)).replaced(_OMITTED, None)


def _typed(lines: list[Piece]) -> Iterator[Piece]:
    """Docs are looser than a shell: they have prompts, output, and remarks inside a command."""
    texts = [line.text or "" for line in lines]
    has_prompts = bool(_PROMPT.match(next(filter(_is_code, texts), "")))
    goes_on = False
    for position, (line, text) in enumerate(zip(lines, texts, strict=True)):
        prompt = _PROMPT.match(text) if has_prompts else None
        if (goes_on and text.lstrip().startswith("#")) or (has_prompts and not (prompt or goes_on)):
            continue
        backslash = _BACKSLASH.search(text) if _is_code(text) else None
        following = next(filter(_is_code, texts[position + 1 : position + 4]), "")
        is_option_next = _is_code(text) and following.lstrip().startswith("--")
        goes_on = bool(backslash) or is_option_next
        ends = [found.start() for found in (backslash, _REMARK.search(text)) if found and goes_on]
        yield line.part(prompt.end() if prompt else 0, min(ends, default=None))
        yield Piece(" " if goes_on else "\n", line.part(len(text)).at)


def _is_code(line: str) -> bool:
    return line.strip()[:1] not in ("", "#")
