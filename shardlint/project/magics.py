"""Turning the IPython syntax in a notebook cell into Python, row for row.

What matters of a magic is the code that it runs and the names that it binds. `%time x = f()`
becomes `x = f()`. `%timeit` runs its code in a function, so its names do not last. A name that a
magic binds to something of its own, as `%%capture out` does, gets a value that nothing is known of.
"""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from keyword import iskeyword
from typing import NamedTuple

_UNKNOWN = "get_ipython()"
# The magics that run Python in the notebook's process, with the options that come before the code.
_RUNS_CODE = {
    "time": re.compile(r"\s*(?:--no-raise-error\s*)?"),
    "timeit": re.compile(r"(?:\s*-(?:[tcqo]*[nrpv]\s*\w+|[tcqo]+\b))*\s*"),
    "prun": re.compile(r"(?:\s*-(?:[rq]*[DlsT]\s*\S+|[rq]+\b))*\s*"),
    "debug": re.compile(r"\s*(?:(?:-b|--breakpoint)[\s=]*\S+\s*)?"),
}
# What follows these may look like an assignment, but binds nothing in the notebook.
_BINDS_NOTHING = re.compile(
    r"env|set_env|config|alias|sx|system|writefile|file|script|bash|sh|cmd|perl|ruby|python\d?|pypy"
    r"|html|HTML|javascript|js|latex|markdown|svg|SVG"
)
_OUTPUT_OPTION = re.compile(r"(?<!\S)(?:--out|--err|--proc|-o)[\s=]+([\w,]+)")
_CELL_MAGIC = re.compile(r"\s*%%(\w*)")
_LINE_MAGIC = re.compile(r"%?(\w+)(?:\s+|$)")
_MAGIC = re.compile(
    r"""
      \s*[%!?/,;]                   # an escape character
    | \s*[\w.*\[\]]+\?\??\s*$       # help on a name
    | (?:pip|conda|mamba|uv|cd|ls|ll|cat|cp|mv|rm|mkdir|run|env|load_ext|autoreload|matplotlib
        |time|timeit)\ +(?![-/]+=|(?:if|in|is|and|or|not)\b)[\w.~/$"'-]   # a magic without its %
    """,
    re.VERBOSE,
)
_ASSIGNED_MAGIC = re.compile(r"[^=#]+=\s*(?=!|%\w)")
_DEFINITION = re.compile(r"\s*(?:async\s+)?def\s")
_TOKEN = re.compile(r"""\\.?|#|'''|\"\"\"|['"()\[\]{}]""")


class Row(NamedTuple):
    """Python for one line of a cell. From index `start` on, it stood `shift` further right."""

    text: str
    start: int = 0
    shift: int = 0


@dataclass
class Translation:
    """`rows` stand for the lines below the first `header`. The others stand for no line."""

    header: int = 0
    before: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    after: list[str] = field(default_factory=list)


def translate(lines: list[str]) -> Translation:
    """A cell as Python. One in another language leaves only the names that it binds."""
    cell = Translation()
    is_local = False
    for number, magic in _cell_magics(lines):
        name, arguments = magic[1], magic.string[magic.end() :]
        cell.header = number
        cell.after[:0] = _rebinding(_outputs(name, arguments))
        if name != "capture" and name not in _RUNS_CODE:
            cell.after[:0] = _rebinding(_perhaps_bound(name, "\n".join(lines[number:])))
            return Translation(len(lines), after=cell.after)
        is_local |= name == "timeit"
        start = magic.end() + _options_end(name, arguments)
        code = magic.string[start:]
        cell.rows = [Row(code, 0, start)] if name != "capture" and _statements(code) else []
    body = list(_without_magics(lines[cell.header :]))
    cell.header -= len(cell.rows)
    # IPython runs a cell that is indented as a whole.
    if indent := next((_indent(row.text) for row in body if _is_code(row.text)), ""):
        cell.rows = [_indented(row, indent) for row in cell.rows]
        cell.before = ["if 1:"]
    cell.rows += body
    code = "\n".join([*cell.before, *(row.text for row in cell.rows)])
    if is_local and _bound(_statements(code)):
        cell.rows = cell.rows if indent else [_indented(row, " ") for row in cell.rows]
        cell.before = ["def __timeit():"]
        cell.after.insert(0, "__timeit()")
    return cell


def _cell_magics(lines: list[str]) -> Iterator[tuple[int, re.Match[str]]]:
    for number, line in enumerate(lines, 1):
        if magic := _CELL_MAGIC.match(line):
            yield number, magic
        elif _is_code(line):
            return


def _without_magics(lines: list[str]) -> Iterator[Row]:
    statement = _Statement()
    function: str | None = None  # the indent of the outermost `def` that is open
    first = 0
    while first < len(lines):
        line, last = lines[first], first
        if not statement.unfinished and _is_code(line):
            if function is None or len(_indent(line)) <= len(function):
                function = _indent(line) if _DEFINITION.match(line) else None
            if (start := _magic_start(line)) is not None:
                while lines[last].endswith("\\") and last + 1 < len(lines):
                    last += 1
                row = _line_magic("\n".join(lines[first : last + 1]), start, function is not None)
                head, *rest = row.text.split("\n")
                yield row._replace(text=head)
                yield from map(Row, rest + [""] * (last - first - len(rest)))
                first = last + 1
                continue
        statement.read(line)
        yield Row(line)
        first += 1


def _magic_start(line: str) -> int | None:
    if _MAGIC.match(line):
        return len(_indent(line))
    if target := _ASSIGNED_MAGIC.match(line):
        statement = _Statement()
        statement.read(target[0])
        return None if statement.unfinished else target.end()
    return None


def _line_magic(line: str, start: int, in_function: bool) -> Row:
    """`line` holds a magic from `start` on, after an indent or the target of an assignment."""
    lead = line[:start]
    magic = _LINE_MAGIC.match(line, start)
    name, at = (magic[1], magic.end()) if magic else ("system", start)
    arguments = line[at:]
    bound = _outputs(name, arguments)
    if name in _RUNS_CODE:
        at += _options_end(name, arguments)
        statements = _statements(line[at:])
        is_value = name == "time" and [type(node) for node in statements] == [ast.Expr]
        # In a function, a magic gets a copy of the local names.
        lasts = name != "timeit" and not in_function
        runs_as_written = is_value if lead.strip() else lasts or not _bound(statements)
        if statements and runs_as_written and not bound:
            return Row(lead + line[at:], start, at - start)
        if lasts:
            target = _ASSIGNED_MAGIC.match(line, at)
            bound += _bound(statements or _statements(f"{target[0]}0" if target else ""))
    elif not in_function:
        bound += _perhaps_bound(name, arguments)
    if lead.strip():
        return Row("; ".join([lead + _UNKNOWN, *_rebinding(bound)]))
    # A block needs a body, but a statement at the top would end the run of imports.
    return Row(lead + ("".join(_rebinding(bound)) or "pass" * bool(lead)))


def _options_end(name: str, arguments: str) -> int:
    options = _RUNS_CODE[name].match(arguments) if name in _RUNS_CODE else None
    return options.end() if options else 0


def _outputs(name: str, arguments: str) -> list[str]:
    """The variables that a magic's options tell it to write."""
    match name, arguments.split():
        case ("capture" | "xdel" | "bigquery", words) | ("store", ["-r", *words]):
            return words
        case "timeit", _:
            return re.findall(r"-[tcqo]*v\s*(\w+)", arguments[: _options_end(name, arguments)])
        case "bash" | "sh" | "script" | "perl" | "ruby" | "python" | "python3" | "pypy" | "R", _:
            return ",".join(_OUTPUT_OPTION.findall(arguments)).split(",")
    return []


def _perhaps_bound(name: str, code: str) -> list[str]:
    """An extension's magic, such as `%memit` or `%lprun -f step`, may run the code it is given."""
    if _BINDS_NOTHING.fullmatch(name):
        return []
    options = re.match(r"(?:\s*-\S+(?:\s+[^\s=-]+(?=\s+[^\s=]))?)*\s*", code)
    return _bound(_statements(code[options.end() if options else 0 :]))


def _rebinding(words: Iterable[str]) -> list[str]:
    names = [word for word in dict.fromkeys(words) if word.isidentifier() and not iskeyword(word)]
    return [" = ".join([*names, _UNKNOWN])] if names else []


def _statements(code: str) -> list[ast.stmt]:
    """Empty for code that is not Python."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _bound(statements: list[ast.stmt]) -> list[str]:
    names = []
    pending: list[ast.AST] = [*statements]
    while pending:
        match node := pending.pop():
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                names.append(node.name)
            case ast.Name(ctx=ast.Store() | ast.Del()):
                names.append(node.id)
            case ast.alias():
                names.append(node.asname or node.name.partition(".")[0])
            case ast.comprehension() | ast.Lambda():
                pass
            case _:
                pending += ast.iter_child_nodes(node)
    return names


def _is_code(line: str) -> bool:
    return line.strip()[:1] not in ("", "#")


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _indented(row: Row, indent: str) -> Row:
    return Row(indent + row.text, row.start + len(indent), row.shift - len(indent))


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
