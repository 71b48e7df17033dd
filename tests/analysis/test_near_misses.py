"""Correct programs that look like the bug in their name, never run. No rule may report one."""

import pytest

from .projects import codes, project
from .tables import NEAR_MISSES


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_miss_is_silent(name):
    assert codes(project(NEAR_MISSES[name])) == []
