"""The `ast` of a file whose syntax is newer than the running Python.

LibCST finds each newer construct, and it is overwritten with older syntax of the same width, so
that everything else keeps its row and column.

| Written | Is parsed as | And becomes |
|---|---|---|
| `def f[T](x)` | `def f(   x)` | |
| `type Id = int`, `lazy import a` | `0;   Id = int`, `0;   import a` | the second statement |
| `f"a{d["k"]}b"`, `t"a{x}b"` | `(_ [d["k"]] )`, `(_ [x] )` | an f-string |
| `except A, B:`, `except* A:` | `except A| B:`, `except  A:` | a handler of a tuple, or of `A` |
| `x[*a]`, `[*a for a in b]` | `x[+a]`, `[+a for a in b]` | something unknown |
"""

from __future__ import annotations

import ast
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import libcst as cst
from libcst.metadata import CodePosition, MetadataWrapper, PositionProvider

from shardlint.project.text import column_as_written

_BLANKS = bytes(10 if byte == 10 else 32 for byte in range(256))
_Place = tuple[int, int]  # a row, and a column in bytes


def lowered(text: str) -> ast.Module | None:
    """None if LibCST rejects the text too. Raises SyntaxError for what only LibCST lets pass."""
    try:
        filler = _Filler(text, cst.parse_module(text))
    except (cst.ParserSyntaxError, cst.CSTValidationError, RecursionError):
        return None
    tree = ast.parse(filler.data.decode(errors="surrogatepass"))
    # Inner nodes first, and without recursion, which a long `elif` chain would exhaust.
    for node in reversed(list(ast.walk(tree))):
        for name, held in ast.iter_fields(node):
            if isinstance(held, list):
                held[:] = [filler.restored(each) for each in held if not filler.is_padding(each)]
            else:
                setattr(node, name, filler.restored(held))
    return tree


def _kind(node: object) -> str:
    """By name, since older releases of LibCST lack the newest classes."""
    return type(node).__name__


def _start(node: Any) -> _Place:
    return node.lineno, node.col_offset


class _Filler:
    def __init__(self, text: str, module: cst.Module) -> None:
        self.data = bytearray(text.encode(errors="surrogatepass"))
        self._module = module
        self._ranges = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
        self._written, self._printed = text.split("\n"), module.code.split("\n")
        self._rows = [0, *accumulate(len(line) + 1 for line in self.data.split(b"\n"))]
        self._padding: set[_Place] = set()
        self._strings: dict[_Place, cst.CSTNode] = {}  # by where their filler ends
        self._handlers: dict[_Place, int] = {}  # with the number of their types
        pending: list[cst.CSTNode] = [module]
        while pending:
            pending += self._fill(pending.pop())

    def _offset(self, at: CodePosition) -> int:
        line = self._written[at.line - 1]
        before = line[: column_as_written(self._printed[at.line - 1], line, at.column)]
        return self._rows[at.line - 1] + len(before.encode(errors="surrogatepass"))

    def _span(self, node: cst.CSTNode) -> tuple[int, int]:
        return self._offset(self._ranges[node].start), self._offset(self._ranges[node].end)

    def _place(self, offset: int) -> _Place:
        row = bisect_right(self._rows, offset)
        return row, offset - self._rows[row - 1]

    def _put(self, start: int, filler: bytes, end: int = 0) -> None:
        """Blanks follow it up to `end`, and the line breaks there stay."""
        self.data[start:end] = self.data[start:end].translate(_BLANKS)
        self.data[start : start + len(filler)] = filler

    def _fill(self, node: Any) -> Sequence[cst.CSTNode]:
        """Overwrites a node if it is newer, and gives the nodes in it that are left."""
        inner: Sequence[cst.CSTNode] = node.children
        match _kind(node):
            case "FunctionDef" | "ClassDef" if node.type_parameters:
                start, end = self._span(node.type_parameters)
                if _kind(node) == "FunctionDef" or isinstance(node.lpar, cst.LeftParen):
                    self._put(start, b"(", self.data.index(b"(", end) + 1)
                else:
                    self._put(start, b"(", end)
                    self._put(end - 1, b")")
                return [child for child in inner if child is not node.type_parameters]
            case "TypeAlias" | "LazyImport" | "LazyImportFrom":
                start = self._span(node)[0]
                self._padding.add(self._place(start))
                self._put(start, b"0;  ")
                if parameters := getattr(node, "type_parameters", None):
                    first, end = self._span(parameters)
                    self._put(start + 3, b"(")
                    self._put(first, b"", end)
                    self._put(end - 1, b")")
                    return [node.value]
            case "FormattedString" | "TemplatedString" | "ConcatenatedString":
                return self._fill_string(node)
            case "ExceptHandler" | "ExceptStarHandler":
                self._fill_handler(node)
            case "Index" if node.star:
                self._put(self._span(node)[0], b"+")
            case "Annotation" if isinstance(node.annotation, cst.StarredElement):
                self._put(self._span(node.annotation)[0], b"+")
            case "ListComp" | "SetComp" | "GeneratorExp" if _kind(node.elt) == "StarredElement":
                self._put(self._span(node.elt)[0], b"+")
            case "StarredDictComp":
                self._put(self.data.rindex(b"**", 0, self._span(node.value)[0]), b"_:")
            case "MatchValue" if isinstance(getattr(node.value, "operator", None), cst.Plus):
                self._put(self._span(node.value)[0], b" ")
        return inner

    def _fill_handler(self, node: cst.ExceptHandler | cst.ExceptStarHandler) -> None:
        start = self._span(node)[0]
        if isinstance(node, cst.ExceptStarHandler):
            self._put(self.data.index(b"*", start), b" ")
        if isinstance(node.type, cst.Tuple) and not node.type.lpar:
            *others, last = node.type.elements
            self._handlers[self._place(start)] = len(node.type.elements)
            for element in (*others, last):
                if isinstance(element.comma, cst.Comma):
                    comma = self.data.index(b",", self._span(element.value)[1])
                    self._put(comma, b" " if element is last else b"|")

    def _fill_string(self, node: cst.BaseString) -> Sequence[cst.CSTNode]:
        try:
            ast.parse(f"({self._module.code_for_node(node)})")
        except SyntaxError:
            pass
        else:
            return ()
        start, end = self._span(node)
        fields = [
            field for piece in _pieces(node) for field in _fields(getattr(piece, "parts", ()))
        ]
        blank_from = start
        for field in fields:
            value = field.expression
            self._put(
                blank_from, b"]" * (blank_from > start), self._span((*value.lpar, value)[0])[0]
            )
            self._put(self._span(field)[0], b"[")
            blank_from = self._span((value, *value.rpar)[-1])[1]
            if self.data[blank_from] == 10:  # the break stays, so the bracket goes after it
                blank_from = len(self.data) - len(self.data[blank_from:].lstrip(b"\n"))
        self._put(blank_from, b"]" * (blank_from > start), end)
        self._put(start, b"(_")
        self._put(end - 1, b")")
        self._strings[self._place(blank_from + 1 if fields else start + 2)] = node
        return [field.expression for field in fields]

    def is_padding(self, node: object) -> bool:
        return isinstance(node, ast.Expr) and _start(node) in self._padding

    def restored(self, node: Any) -> Any:
        """What a piece of filler stands for, or else the node itself."""
        if isinstance(node, ast.ExceptHandler) and (count := self._handlers.get(_start(node))):
            whole, types = node.type, [node.type]
            while len(types) < count and isinstance(first := types[0], ast.BinOp):
                types[:1] = first.left, first.right
            assert whole
            node.type = ast.copy_location(ast.Tuple(list(filter(None, types)), ast.Load()), whole)
        elif isinstance(node, (ast.Name, ast.Subscript)):
            if string := self._strings.pop((node.end_lineno or 0, node.end_col_offset or 0), None):
                return self._string(string, node)
        return node

    def _string(self, string: cst.CSTNode, chain: ast.expr) -> ast.expr:
        values = []
        while isinstance(chain, ast.Subscript):
            values.append(chain.slice)
            chain = chain.value
        parts: list[ast.expr] = []
        for piece in _pieces(string):
            if isinstance(piece, cst.SimpleString):
                parts.append(ast.Constant(piece.evaluated_value))
            else:
                parts += _parts(piece.parts, piece, values)
        made, (start, end) = ast.JoinedStr(parts), map(self._place, self._span(string))
        made.lineno, made.col_offset, made.end_lineno, made.end_col_offset = *start, *end
        return ast.fix_missing_locations(made)


def _pieces(string: Any) -> Iterator[Any]:
    while isinstance(string, cst.ConcatenatedString):
        yield string.left
        string = string.right
    yield string


def _fields(parts: Sequence[Any]) -> Iterator[Any]:
    """The replacement fields in the order of the source, with those inside a format."""
    for part in parts:
        if hasattr(part, "expression"):
            yield part
            yield from _fields(part.format_spec or ())


def _parts(parts: Sequence[Any], piece: Any, values: list[ast.expr]) -> Iterator[ast.expr]:
    """`values` has the expressions of the fields that are yet to come, last first."""
    for part in parts:
        if not hasattr(part, "expression"):
            text = part.value.replace("{{", "{").replace("}}", "}")
            # The dot keeps a last quote or backslash from meeting the closing quote.
            literal = "r" * ("r" in piece.start.lower()) + piece.end + text + "." + piece.end
            yield ast.Constant(ast.literal_eval(literal)[:-1])
            continue
        value, spec = values.pop(), part.format_spec
        if part.equal:
            yield ast.Constant(f"{ast.unparse(value)}=")
        conversion = part.conversion or ("r" if part.equal and spec is None else "")
        inner = None if spec is None else ast.JoinedStr(list(_parts(spec, piece, values)))
        yield ast.FormattedValue(value, ord(conversion) if conversion else -1, inner)
