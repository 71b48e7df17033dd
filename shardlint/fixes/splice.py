"""Putting edits into a file's own bytes, and checking the result."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate, groupby

from shardlint.errors import UnreadableError
from shardlint.findings import Edit, Location
from shardlint.fixes.cells import with_sources
from shardlint.project import documents
from shardlint.project.notebook import Notebook
from shardlint.project.outline import syntax_problem
from shardlint.project.source import Source, decode_source
from shardlint.project.text import lines_of


class RefusedError(Exception):
    """Why edits would damage a file."""


def edited(source: Source, edits: Iterable[Edit]) -> Source:
    """The file after edits that do not overlap. Every byte outside them is kept."""
    ordered = sorted(set(edits))
    body = source.data[len(source.mark) :]
    if not source.is_code:
        return _edited_document(source, body, ordered)
    before = body.decode(source.encoding)
    if source.notebook:
        after = with_sources(before, _edited_cells(source.notebook, ordered))
    else:
        after = splice(before, ordered)
    try:
        # Some encodings, such as cp932, have two spellings of one character.
        if before.encode(source.encoding) != body:
            raise RefusedError(f"saving as {source.encoding} would change other bytes")
        data = source.mark + after.encode(source.encoding)
        result = decode_source(data, notebook=source.notebook is not None)
    except UnicodeError:
        raise RefusedError(f"the new text cannot be written as {source.encoding}") from None
    except UnreadableError:
        raise RefusedError("the result could not be read back") from None
    if result.encoding != source.encoding:
        raise RefusedError("it would displace the coding line")
    if source.notebook and _magics(result) != _magics(source):
        raise RefusedError("it would change a magic or a shell line")
    if problem := syntax_problem(result.text):
        raise RefusedError(f"the result would not parse ({problem.message})")
    return result


def _edited_document(source: Source, body: bytes, edits: list[Edit]) -> Source:
    codec = source.encoding, documents.error_handler(source.encoding)
    before = body.decode(*codec)
    if before.encode(*codec) != body:
        raise RefusedError(f"saving as {source.encoding} would change other bytes")
    return documents.decode(source.mark + splice(before, edits).encode(*codec))


def splice(text: str, edits: Iterable[Edit]) -> str:
    """Applies sorted edits to text with any line ends; new lines end like the one they join."""
    lines = lines_of(text) or [""]
    ends = [line[len(line.rstrip("\r\n")) :] for line in lines]
    # An edit may point below a last line that has no end, so lend it one.
    lent = "" if ends[-1] else ends[-2] if len(ends) > 1 else "\n"
    ends[-1] += lent
    lines[-1] += lent
    text += lent
    starts = [0, *accumulate(map(len, lines))]

    def offset(at: Location) -> int:
        inside = 0 < at.row <= len(lines)
        width = len(lines[at.row - 1]) - len(ends[at.row - 1]) if inside else 0
        if not (0 < at.row <= len(starts) and 0 < at.column <= width + 1):
            raise RefusedError(f"it points outside the text, at {at.row}:{at.column}")
        return starts[at.row - 1] + at.column - 1

    pieces = []
    done = 0
    for edit in edits:
        start, stop = offset(edit.location), offset(edit.end_location)
        if not done <= start <= stop:
            raise RefusedError("its edits overlap")
        end = ends[min(edit.location.row, len(ends)) - 1]
        pieces += [text[done:start], edit.text.replace("\n", end)]
        done = stop
    result = "".join(pieces) + text[done:]
    return result.removesuffix(lent)


def _edited_cells(notebook: Notebook, edits: list[Edit]) -> dict[int, str]:
    sources = {}
    for cell, group in groupby(edits, lambda edit: notebook.cell_at(edit.location.row)):
        within = []
        for edit in group:
            (_, start), (last, stop) = map(notebook.place, (edit.location, edit.end_location))
            if last != cell.number:
                raise RefusedError("it spans several cells")
            within.append(replace(edit, location=start, end_location=stop))
        is_magic = any(line.lstrip().startswith("%%") for line in notebook.lines(cell.number))
        if is_magic and any(map(adds_import, within)):
            raise RefusedError("it would put an import in a cell magic")
        sources[cell.number] = splice(cell.source, within)
    return sources


def adds_import(edit: Edit) -> bool:
    return edit.text.split()[:1] in (["import"], ["from"])


def _magics(source: Source) -> list[str]:
    """The lines of a notebook that the analysis did not see as they are."""
    notebook = source.notebook
    return [
        line.rstrip("\r\n")
        for cell in (notebook.cells if notebook else ())
        for row, line in enumerate(lines_of(cell.source), 1)
        if row + cell.shift < cell.start or line.rstrip("\r\n") != source.line(row + cell.shift)
    ]
