"""Turning the IPython syntax in a notebook cell into Python, row for row."""

from __future__ import annotations

import re

# The cell magics whose body runs as Python in the notebook's own namespace.
_PYTHON_CELLS = frozenset({"time", "timeit", "capture", "prun", "debug"})
_CELL_MAGIC = re.compile(r"\s*%%(\w*)")
_MAGIC = re.compile(
    r"""
      \s*[%!?/,;]                   # an escape character
    | \s*[\w.*\[\]]+\?\??\s*$       # help on a name
    | (?:pip|conda|mamba|uv|cd|ls|ll|cat|cp|mv|rm|mkdir|run|env|load_ext|autoreload|matplotlib
        |time|timeit)\ +(?![-/]+=|(?:if|in|is|and|or|not)\b)[\w.~/$"'-]   # a magic without its %
    """,
    re.VERBOSE,
)
_CAPTURE = re.compile(r"\s*[\w.,()\[\]* ]+=\s*(?=!|%\w)")
_TOKEN = re.compile(r"""\\.?|#|'''|\"\"\"|['"()\[\]{}]""")


def header_rows(lines: list[str]) -> int | None:
    """How many rows a cell magic takes up, or None if the cell is not Python."""
    header = 0
    for row, line in enumerate(lines, 1):
        if magic := _CELL_MAGIC.match(line):
            if magic[1] not in _PYTHON_CELLS:
                return None
            header = row
        elif line.strip() and not line.lstrip().startswith("#"):
            break
    return header


def without_magics(lines: list[str]) -> list[str]:
    """The same rows, with magics and shell commands replaced by code that does nothing."""
    python = []
    statement = _Statement()
    in_magic = False
    for line in lines:
        stand_in = "" if in_magic else None if statement.unfinished else _stand_in(line)
        if stand_in is None:
            statement.read(line)
        in_magic = stand_in is not None and line.endswith("\\")
        python.append(line if stand_in is None else stand_in)
    return python


def _stand_in(line: str) -> str | None:
    if _MAGIC.match(line):
        indent = line[: len(line) - len(line.lstrip())]
        # A block needs a body, but a statement at the top would end the run of imports.
        return f"{indent}pass" if indent else ""
    if capture := _CAPTURE.match(line):
        return f"{capture[0]}get_ipython()"
    return None


class _Statement:
    """Tells whether the next line continues a statement, where `%` and `!=` are operators."""

    def __init__(self) -> None:
        self._quote = ""
        self._depth = 0
        self._joined = False

    @property
    def unfinished(self) -> bool:
        return bool(self._quote or self._depth or self._joined)

    def read(self, line: str) -> None:
        self._joined = False
        for token in _TOKEN.findall(line):
            if token == "\\":
                self._joined = True
            elif self._quote:
                if token.startswith(self._quote):
                    self._quote = ""
            elif token == "#":
                break
            elif token[0] in "'\"":
                self._quote = token
            elif token in "([{":
                self._depth += 1
            elif token in ")]}":
                self._depth = max(0, self._depth - 1)
        if len(self._quote) == 1 and not self._joined:
            self._quote = ""
