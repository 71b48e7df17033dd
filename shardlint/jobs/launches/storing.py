"""A reading as JSON, for the cache."""

from __future__ import annotations

from typing import Any

from shardlint.findings import Location
from shardlint.jobs.launches.launch import Launch, Machines, Start, Strategy
from shardlint.jobs.launches.reading import Reading
from shardlint.jobs.launches.words import Piece, Word
from shardlint.project.documents import Span


def dump(reading: Reading) -> Any:
    return _plain(reading)


def _plain(value: object) -> object:
    if isinstance(value, Location):
        return [value.row, value.column]
    return list(map(_plain, value)) if isinstance(value, (tuple, list)) else value


def load(stored: Any) -> Reading:
    starts, gaps = stored
    return Reading(
        [Start(path, _launch(*launch), Machines(*machines)) for path, launch, machines in starts],
        [(path, why) for path, why in gaps],
    )


def _launch(at: Any, launcher: Any, words: Any, variables: Any, folder: str, *rest: Any) -> Launch:
    arguments = tuple(_word(*word) for word in words)
    environment = tuple((name, _word(*word)) for name, word in variables)
    return Launch(
        _span(*at), launcher, arguments, environment, folder, strategy=Strategy(*rest[-1])
    )


def _word(pieces: Any, spreads: bool) -> Word:
    return Word(tuple(_piece(*piece) for piece in pieces), spreads)


def _piece(text: str | None, at: Any, uses: Any) -> Piece:
    return Piece(text, _span(*at), tuple((name, _span(*use)) for name, use in uses))


def _span(path: str, start: Any, end: Any) -> Span:
    return Span(path, Location(*start), Location(*end))
