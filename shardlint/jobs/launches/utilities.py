"""What the few commands print that scripts use to work out a path or a number."""

from __future__ import annotations

from collections.abc import Sequence
from posixpath import basename, dirname, join, normpath

from shardlint.jobs.launches.expansion import calculated, integer
from shardlint.jobs.launches.scope import ROOT, Scope
from shardlint.jobs.launches.words import Piece, Word


def printed(words: Sequence[Word], scope: Scope) -> Word | None:
    if words[0].text == "echo" and len(words) == 2:
        return words[1]
    texts = [word.text for word in words if word.text not in ("--", "-f", "-P", "-e")]
    text = None
    match texts:
        case ["pwd"]:
            text = scope.where
        case ["git", "rev-parse", "--show-toplevel"]:
            text = ROOT
        case ["dirname", str(path)]:
            text = dirname(path) or "."
        case ["basename", str(path)]:
            text = basename(path)
        case ["realpath" | "readlink", str(path)] if path.startswith("/") or scope.where:
            text = normpath(join(scope.where or "", path))
        case ["expr", left, symbol, right]:
            number = calculated(symbol, integer(left), integer(right))
            text = None if number is None else str(number)
    return None if text is None else Word((Piece(text, words[-1].origin.at),))
