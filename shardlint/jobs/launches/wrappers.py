"""The commands that only start another, such as `srun`, `env` and `uv run`."""

from __future__ import annotations

from collections.abc import Sequence
from posixpath import basename

from shardlint.jobs.launches import launchers
from shardlint.jobs.launches.files import Files
from shardlint.jobs.launches.scope import Scope
from shardlint.jobs.launches.words import Piece, Word

SHELLS = ("bash", "sh", "zsh")

_MPI = ("mpirun", "mpiexec", "horovodrun")
_WRAPPERS = (
    *("srun", "sbatch", *_MPI, "env", "exec", "nice", "nohup", "numactl", "setsid", "stdbuf"),
    *("sudo", "taskset", "time", "timeout", "nsys", "apptainer", "singularity", "docker"),
    *("conda", "hatch", "micromamba", "pdm", "pipenv", "pixi", "poetry", "uv"),
)
_NEED_RUN = _WRAPPERS[_WRAPPERS.index("conda") :]  # their other subcommands start nothing


def unwrapped(
    words: Sequence[Word], scope: Scope, files: Files
) -> tuple[Sequence[Word], Sequence[Word]]:
    """The command that is started in the end, and the options of an `sbatch` around it.

    What the wrappers set goes into the scope. Their options are many, so the next command is taken
    to start at the first word that names one.
    """
    submitted: Sequence[Word] = ()
    while words and _is_wrapper(words, files):
        name = basename(words[0].text or "")
        starts = (i for i, word in enumerate(words) if i and _starts_command(word, files))
        start = next(starts, len(words))
        options, words = words[1:start], words[start:]
        for variable, value in map(Word.option, options):
            if value and variable.isidentifier():
                scope.export(variable, value)
        if name == "sbatch":
            submitted = options
        elif name == "srun":
            scope.allocate(scope.allocation.with_slurm(options, "srun"))
        elif name in _MPI:
            scope.allocation = scope.allocation.with_mpi(options)
        if words and words[0].text == "-m":
            words = (Word((Piece("python", words[0].origin.at),)), *words)
    return words, submitted


def _is_wrapper(words: Sequence[Word], files: Files) -> bool:
    """A first word that is not known, such as `$LAUNCHER`, may be one."""
    if (text := words[0].text) is None:
        return not _starts_command(words[0], files)
    if basename(text) in _NEED_RUN:
        return any(word.text == "run" for word in words[1:])
    return basename(text) in _WRAPPERS


def _starts_command(word: Word, files: Files) -> bool:
    if word.text != "-m" and (word.head.startswith("-") or "=" in word.head):
        return False
    name = basename(word.tail)
    is_known = name in (*_WRAPPERS, *SHELLS, "-m") or name in files.commands
    return is_known or launchers.is_launcher(name) or files.is_script(word)
