import os

import pytest

from .workspace import Workspace


@pytest.fixture
def loose(tmp_path, monkeypatch) -> Workspace:
    """A working directory that nothing marks as a project."""
    root = tmp_path.resolve() / "work"
    root.mkdir()
    monkeypatch.chdir(root)
    # git sets its variables when it runs the tests from a hook.
    for name in ("NO_COLOR", "FORCE_COLOR", *(n for n in os.environ if n.startswith("GIT_"))):
        monkeypatch.delenv(name, raising=False)
    return Workspace(root)


@pytest.fixture
def work(loose) -> Workspace:
    loose.write({"pyproject.toml": ""})
    return loose


@pytest.fixture
def as_owner(monkeypatch):
    """Root may write anything, so permissions are answered as for a file's owner."""

    def access(path, mode):
        return os.stat(path).st_mode >> 6 & mode == mode

    if os.geteuid() == 0:
        monkeypatch.setattr(os, "access", access)
