"""What a project's dependencies say of the machines that it runs on."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from posixpath import dirname, join

from shardlint.project.index import Index

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def is_for_tpus_only(index: Index, path: str) -> bool:
    """Whether the nearest list that installs JAX for an accelerator names TPUs and no other.

    Without such a list, the project's scripts and READMEs may install it.
    """
    folder = path
    while folder:
        folder = dirname(folder)
        required, optional = _of_pyproject(index.document(join(folder, "pyproject.toml")))
        required += (index.document(join(folder, "requirements.txt")) or "").splitlines()
        if wanted := set(_extras_of_jax(required)):
            return wanted.union(_extras_of_jax(optional)) == {"tpu"}
    scripts = map(index.document, index.documents("", ".sh", "readme.md"))
    return {extra for text in scripts for extra in _extras_of_jax(_installed(text))} == {"tpu"}


def _installed(script: str | None) -> list[object]:
    """The words of the commands that install packages."""
    commands = (line.split() for line in (script or "").splitlines())
    return [word.strip("\"'") for words in commands if "install" in words for word in words]


def _of_pyproject(text: str | None) -> tuple[list[object], list[object]]:
    """The required and the optional dependencies."""
    try:
        project = tomllib.loads(text or "").get("project", {})
        groups = project.get("optional-dependencies", {}).values()
        return list(project.get("dependencies", ())), [each for group in groups for each in group]
    except (tomllib.TOMLDecodeError, AttributeError, TypeError):
        return [], []


def _extras_of_jax(requirements: list[object]) -> Iterator[str]:
    for requirement in requirements:
        name, _, rest = str(requirement).lower().partition("[")
        if name.strip() == "jax":
            yield from (extra.strip() for extra in rest.partition("]")[0].split(",") if extra)
