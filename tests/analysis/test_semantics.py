"""The pages in semantics/ say what the interpreter makes of Python. This holds them to it."""

import re
from pathlib import Path

import pytest

from . import printing
from .projects import project

_PART = re.compile(r"^#+ ([^\n]+)|^```python( library)?\n(.*?)^```", re.MULTILINE | re.DOTALL)
_CLAIM = re.compile(r"\bprint\(.*  # (.+)")


def _examples():
    for page in sorted(Path(__file__).with_name("semantics").glob("*.md")):
        title = ""
        for heading, library, code in _PART.findall(page.read_text("utf-8")):
            title = heading or title
            if code:
                yield pytest.param(code, bool(library), id=f"{page.stem}: {title}")


@pytest.mark.parametrize(("code", "as_library"), list(_examples()))
def test_example(code, as_library):
    sources, found = project(code), {}

    def note(run, place, value):
        found.setdefault(place, set()).update(printing.spelled(run, value))

    assert printing.run(sources, note, as_library=as_library).exhausted == []
    claims = [
        (line.strip(), set(claim[1].split(" | ")), found.get((path, row), {"never"}))
        for path, text in sources.items()
        for row, line in enumerate(text.splitlines(), 1)
        if (claim := _CLAIM.search(line))
    ]
    assert claims
    wrong = [
        f"{line}, not {' | '.join(sorted(seen))}" for line, said, seen in claims if said != seen
    ]
    assert not wrong, "\n".join(wrong)
