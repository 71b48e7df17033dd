"""Bugs in other styles than the fixtures', never run. Each gives the code in its name, once."""

import pytest

from .projects import codes, project
from .tables import BUGS


@pytest.mark.parametrize("name", BUGS)
def test_bug_is_found(name):
    assert codes(project(BUGS[name])) == name.split()[:1]
