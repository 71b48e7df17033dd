"""The launches that shardlint reads in some files."""

import textwrap

from shardlint.jobs.launches import reading
from shardlint.jobs.launches.project import Launches
from shardlint.project.documents import Documents, is_document
from shardlint.project.index import Index
from shardlint.project.outline import outline
from shardlint.settings.options import Options


def index_of(files):
    files = {"train.py": "", **{name: textwrap.dedent(text) for name, text in files.items()}}
    code = {name: text for name, text in files.items() if not is_document(name)}
    documents = Documents({name: files[name] for name in files.keys() - code.keys()})
    return Index(code, {name: outline(text) for name, text in code.items()}, documents=documents)


def starts(files):
    found = reading.in_files(index_of(files))
    assert found.gaps == []
    return found.starts


def launches(files, options=None):
    return Launches(starts(files), index_of(files), options or Options())


def arguments(files):
    """Of each launch, with `?` for an unknown word and `*` for any number of them."""
    return [
        ["*" if w.spreads else "?" if w.text is None else w.text for w in start.launch.arguments]
        for start in starts(files)
    ]
