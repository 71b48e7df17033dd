"""Which file a value names, worked out from the calls that made it."""

from __future__ import annotations

import ast
import posixpath
from collections.abc import Callable, Sequence
from typing import NamedTuple

from shardlint.analysis.events import Called
from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    FILE,
    Call,
    Const,
    Either,
    Unknown,
    Value,
    constant,
    is_none,
    possible,
)
from shardlint.jobs.configs import files
from shardlint.libraries.registry import table

ANY = "\0"  # stands for what the user chooses
ROOT = "/\1"  # of the project, in a path that starts from `__file__`
_DEEPEST = 24
_JOINERS = ("os.path.join", "pathlib.Path", "pathlib.PurePath", "etils.epath.Path", ".joinpath")
# They give the same file, under another spelling or opened.
_SAME = (
    *("str", "os.fspath", "open", "io.open", "codecs.open", "fsspec.open", "compile"),
    *(f"os.path.{name}" for name in ("abspath", "expanduser", "normpath", "realpath")),
    *("tensorflow.io.gfile.GFile", "hydra.utils.to_absolute_path", "argparse.FileType.__call__"),
    *(f".{name}" for name in ("absolute", "as_posix", "expanduser", "resolve", "decode")),
    *(f".{name}" for name in ("open", "read", "read_bytes", "read_text", "strip")),
)
_HERE = ("os.getcwd", "pathlib.Path.cwd", "hydra.utils.get_original_cwd")


class Spelling(NamedTuple):
    """`default` is the path if the user changes nothing, and `pattern` what else it may be.

    One that `is_argument` is a word of `sys.argv` that no parser has read.
    """

    default: str | None = None
    pattern: str | None = None
    is_argument: bool = False


def spelling(run: Run, value: Value, depth: int = _DEEPEST) -> Spelling:
    if isinstance(value, Const):
        return Spelling(str(value.value) if isinstance(value.value, (str, int)) else None)
    if isinstance(value, Either):
        found = [spelling(run, v, depth) for v in possible(run.narrow(value)) if not is_none(v)]
        defaults = {each.default for each in found if each.default}
        if len(defaults) > 1:  # code that tries several places ends up with the one that is there
            defaults = {each for each in defaults if files.find(run.index, *folders(run, each))}
        pattern = next((each.pattern for each in found if each.pattern), None)
        return Spelling(defaults.pop() if len(defaults) == 1 else None, pattern)
    if not isinstance(value, Unknown) or not depth:
        return Spelling()
    if FILE in value.cells:
        return Spelling(posixpath.join(ROOT, value.cells[FILE]))
    if value.free and not value.sources:
        return Spelling(None, ANY, value is run.outside)
    if not (made := _recipe(run, value)):
        return Spelling()
    return _combined(made[0], [spelling(run, part, depth - 1) for part in made[1]])


def _combined(combine: Callable[..., str], parts: Sequence[Spelling]) -> Spelling:
    defaults = [part.default for part in parts]
    patterns = [part.pattern or part.default for part in parts]
    is_open = any(part.pattern for part in parts) and None not in patterns
    return Spelling(
        None if None in defaults else combine(*defaults),
        combine(*patterns) if is_open else None,
        len(parts) == 1 and parts[0].is_argument,
    )


def _recipe(run: Run, value: Unknown) -> tuple[Callable[..., str], Sequence[Value]] | None:
    """How a path is put together from others."""
    parts = value.sources
    match value.at and value.at.node:
        case ast.BinOp(op=ast.Div()):
            return posixpath.join, parts
        case ast.BinOp(op=ast.Add()) | ast.JoinedStr():
            return (lambda *texts: "".join(texts)), parts
        case ast.Attribute(attr="parent") if len(parts) == 1:  # a blend has several
            return _above, parts
        case ast.Subscript(value=ast.Attribute(attr="parents"), slice=ast.Constant(value=int(up))):
            return (lambda path: _above(path, up + 1)), getattr(parts[0], "sources", ())[:1]
        case ast.Call():
            return _call(run, value)
    # An item of `sys.argv`, or one value for several paths.
    return (str, parts[:1]) if parts and value.free and not value.name else None


def _call(run: Run, value: Unknown) -> tuple[Callable[..., str], Sequence[Value]] | None:
    made = (e.call for e in reversed(run.events) if type(e) is Called and e.site == value.at)
    name = next(made, Call(run.site)).name
    if name in _JOINERS and value.sources:
        return posixpath.join, value.sources
    if name in _HERE:
        return (lambda: "."), ()
    if name == "os.path.dirname":
        return _above, value.sources[:1]
    if name == "os.path.basename":
        return posixpath.basename, value.sources[:1]
    if name == ".with_name":
        return (lambda path, new: posixpath.join(_above(path), new)), value.sources
    if name == "str.format" and isinstance(constant(value.sources[0]), str):
        return _filled, value.sources
    return (str, value.sources[:1]) if name in _SAME and value.sources else None


def _above(path: str, levels: int = 1) -> str:
    return posixpath.normpath(posixpath.join(path, *[".."] * min(levels, _DEEPEST)))


def _filled(template: str, *parts: str) -> str:
    for part in parts:
        template = template.replace("{}", part, 1)
    return template


def folders(run: Run, path: str) -> tuple[str, list[str]]:
    """A path without its root, and the folders that it may start from, the likeliest first."""
    if path.startswith(ROOT):
        return path.removeprefix(ROOT).lstrip("/"), [""]
    above = [posixpath.dirname(run.site.path)]
    while above[-1]:
        above.append(posixpath.dirname(above[-1]))
    return path, list(dict.fromkeys([run.launch.folder] * bool(run.launch.at) + above))


@table.attribute("array.suffix")
def _suffix(run: Run, call: Call) -> Value | None:
    """So that a program which picks its parser by the ending has only one to pick."""
    path = spelling(run, call.receiver)
    text = run.config_file if path.pattern else path.default
    return Const(posixpath.splitext(text)[1]) if text else None


@table.function("os.path.basename")
def _last_part(run: Run, call: Call) -> Value | None:
    text = constant(call.value(0))
    return Const(posixpath.basename(text)) if isinstance(text, str) else None


@table.function("os.path.splitext")
def _stem_and_suffix(run: Run, call: Call) -> Value | None:
    if not isinstance(text := constant(call.value(0)), str):
        return None
    return run.seq("tuple", map(Const, posixpath.splitext(text)), call.site)
