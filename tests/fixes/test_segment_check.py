"""SHL501: the size check fails as the view did, so that a caller which recovers still does."""

import pytest

from .harness import fix, fix_and_run

PROGRAM = """
import os
from multiprocessing.shared_memory import SharedMemory
import numpy as np

NAME = f"table_{{os.getpid()}}"

def open_table(count):
    try:
        shm = SharedMemory(NAME, create=True, size=count * 4)
    except FileExistsError:
        shm = SharedMemory(NAME)
    return len({view})

left = SharedMemory(NAME, create=True, size={left})
try:
    print(open_table(4096))
except {error} as error:
    print("again", "buffer is" in str(error))
finally:
    left.unlink()
"""
VIEWS = {
    "np.ndarray((count,), np.float32, buffer=shm.buf)": "TypeError",
    "np.frombuffer(shm.buf, np.float32, count=count)": "ValueError",
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(("left", "output"), [(4, "again True\n"), (1 << 15, "4096\n")])
def test_caller_sees_what_it_saw(tmp_path, view, left, output):
    program = PROGRAM.format(view=view, left=left, error=VIEWS[view])
    trial = fix_and_run(tmp_path, program, "--select", "SHL501")
    assert trial.changed
    assert not trial.left
    assert trial.after[4].stdout == output


@pytest.mark.parametrize(
    "view",
    [
        "[print('opened'), np.ndarray((count,), np.float32, buffer=shm.buf)]",
        "np.frombuffer(shm.buf).view(np.float32)",
    ],
)
def test_check_that_would_change_a_run_is_not_applied(tmp_path, view):
    assert not fix(tmp_path, PROGRAM.format(view=view, left=4, error="TypeError")).changed
