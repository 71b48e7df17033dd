"""A Jupyter notebook as one module, and the way back to its cells."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass

from shardlint.errors import UnreadableError
from shardlint.findings import Location
from shardlint.project.magics import Row, translate
from shardlint.project.text import with_newlines

_KNOWN_FORMAT = (4, 5)
# JSON can spell half of a surrogate pair, which no parser or hash accepts.
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Cell:
    """A code cell. `number` counts every cell from 1, Markdown too."""

    number: int
    source: str
    start: int
    """The first row of the joined text that belongs to this cell."""
    shift: int
    """A row of the joined text, less this, is the row within the cell."""
    moved: Mapping[int, Row]
    """The rows of the joined text whose columns are not the cell's, as after `%time`."""


@dataclass(frozen=True)
class Notebook:
    text: str
    cells: tuple[Cell, ...]

    def cell_at(self, row: int) -> Cell:
        return self.cells[max(0, bisect_right(self.cells, row, key=lambda c: c.start) - 1)]

    def place(self, location: Location) -> tuple[int | None, Location]:
        if not self.cells:
            return None, location
        cell = self.cell_at(location.row)
        column = location.column
        if (moved := cell.moved.get(location.row)) and column > moved.start:
            column += moved.shift
        return cell.number, Location(max(1, location.row - cell.shift), column)

    def lines(self, number: int) -> list[str]:
        source = next(cell.source for cell in self.cells if cell.number == number)
        return with_newlines(source).split("\n")


def parse_notebook(document: str) -> Notebook:
    """Joins the Python cells. A notebook in another language has none."""
    rows: list[str] = []
    cells = []
    for number, source in _code_cells(document):
        lines = with_newlines(source).removesuffix("\n").split("\n")
        python = translate(lines)
        if not python.rows and not python.after:
            continue
        start = len(rows) + 1
        rows += python.before
        moved = {at: row for at, row in enumerate(python.rows, len(rows) + 1) if row.shift}
        cells.append(Cell(number, source, start, len(rows) - python.header, moved))
        # The blank row keeps "after this cell's last line" apart from "before the next cell".
        rows += [*(row.text for row in python.rows), "", *python.after]
    text = "".join(f"{row}\n" for row in rows)
    return Notebook(_SURROGATE.sub("\ufffd", text), tuple(cells))


def _code_cells(document: str) -> list[tuple[int, str]]:
    try:
        # Jupyter opens an empty file as a new notebook.
        content = json.loads(document) if document.strip() else {"cells": []}
    except json.JSONDecodeError as error:
        raise _broken(f"is not valid JSON ({error.msg})", error.lineno) from None
    except (RecursionError, ValueError):
        raise _broken("holds JSON that is nested too deeply or a number that is too long") from None
    match content:
        case {"cells": list(cells)}:
            if not _is_python(content.get("metadata")):
                return []
            is_later = _is_later_format(content)
            found = ((n, _code(n, cell, is_later)) for n, cell in enumerate(cells, 1))
            return [(number, source) for number, source in found if source]
        case {"worksheets": _}:
            raise _broken("has the old format 3")
    raise _broken("has no list of cells")


def _is_later_format(content: object) -> bool:
    """A later minor version may add cell types, which readers are to pass over."""
    match content:
        case {"nbformat": int(major), "nbformat_minor": int(minor)}:
            return (major, minor) > _KNOWN_FORMAT
    return False


def _code(number: int, cell: object, is_later_format: bool) -> str:
    match cell:
        case {"metadata": {"vscode": {"languageId": language}}} if language != "python":
            return ""
        case {"cell_type": "code", "source": str(source)}:
            return source
        case {"cell_type": "code", "source": list(lines)} if all(type(x) is str for x in lines):
            return "".join(lines)
        case {"cell_type": "markdown" | "raw"}:
            return ""
        case {"cell_type": str(kind)} if is_later_format and kind != "code":
            return ""
    raise _broken(f"has no known type or no source text in cell {number}")


def _is_python(metadata: object) -> bool:
    match metadata:
        case {"kernelspec": {"language": str(name)}} | {"language_info": {"name": str(name)}}:
            return not name or "python" in name.lower()
    return True


def _broken(problem: str, row: int = 1) -> UnreadableError:
    return UnreadableError(f"the notebook {problem}; save it again from Jupyter", row)
