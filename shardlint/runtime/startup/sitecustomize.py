"""Starts the watch in each new interpreter. A session puts this folder on PYTHONPATH."""

import os
import sys


def _start() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    this = sys.modules.pop(__name__)
    try:
        # The program may start an interpreter that is older, or lacks shardlint.
        if sys.hexversion >= 0x030A0000:
            _follow(os.path.dirname(os.path.dirname(os.path.dirname(folder))))
        __import__(__name__)  # the one that this file hides
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


def _follow(library: str) -> None:
    sys.path.append(library)
    try:
        from shardlint.runtime.watch import follow
    finally:
        sys.path.pop()
    follow()


if __name__ == "sitecustomize":
    _start()
