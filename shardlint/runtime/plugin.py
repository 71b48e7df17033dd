"""The pytest options. Without --shardlint nothing else is imported and no hook is added."""

from __future__ import annotations

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("shardlint", "confirm shardlint's findings").addoption
    add("--shardlint", action="store_true", help="watch the tests, and give each finding a verdict")
    add(
        "--shardlint-devices",
        type=int,
        metavar="N",
        help="simulate N devices if there are fewer real ones",
    )
    add("--shardlint-report", metavar="FILE", help="write the verdicts there as JSON")
    add(
        "--shardlint-parts", metavar="DIR", help="a new folder that all the machines of a job share"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Comes before any conftest.py, which may import the project or start JAX."""
    if early_config.known_args_namespace.shardlint:
        from shardlint.runtime.host.pytest_run import begin

        begin(early_config)
