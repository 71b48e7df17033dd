"""SHL501 and SHL502: segment sizes, and the segments left at exit."""

import pytest

from runtime.watching import placed, write

HEAD = """
    import atexit, os
    from contextlib import suppress
    from multiprocessing import get_context
    from multiprocessing.shared_memory import SharedMemory
    import numpy as np
"""
CREATE = "SharedMemory(create=True, size=64)"


@pytest.mark.parametrize(
    ("view", "verdict", "needed"),
    [
        ("np.ndarray((8, 4), np.float32, buffer=shm.buf)", "confirmed", 128),
        ("np.frombuffer(shm.buf, 'int16', count=40, offset=2)", "confirmed", 82),
        ("np.frombuffer(shm.buf, dtype=np.uint8).reshape(10, 10)", "confirmed", 100),
        ("np.ndarray(shape=4, buffer=shm.buf)", "not-reproduced", 32),
        ("np.frombuffer(shm.buf, np.uint8)", "not-reproduced", 64),
    ],
)
def test_view_is_measured_against_its_segment(tmp_path, view, verdict, needed):
    source = f"""{HEAD}
    shm = {CREATE}
    with suppress(TypeError, ValueError):
        {view}
    shm.unlink()
    shm.close()  # raises if a probe still holds a view
    """
    run = placed(write(tmp_path, source), ("SHL501", view.partition(".reshape")[0]))
    seen = run.only(verdict)
    assert (seen["segment_bytes"], seen["view_bytes"], run.stderr) == (64, needed, "")


def test_small_segment_with_no_finding(tmp_path):
    source = f"""{HEAD}
    shm = {CREATE}
    atexit.register(shm.unlink)
    again = SharedMemory(shm.name)
    np.ndarray(100, buffer=again.buf)
    """
    assert placed(write(tmp_path, source)).only("runtime-only")["segment_bytes"] == 64


@pytest.mark.parametrize(
    ("ending", "verdict"),
    [
        ("shm.close()", "confirmed"),
        ("os._exit(3)", "confirmed"),
        ("atexit.register(shm.unlink)", "not-reproduced"),
        ("os.unlink('/dev/shm/' + shm.name)", "not-reproduced"),
        ("get_context('fork').Process(target=shm.unlink).start()", "not-reproduced"),
    ],
)
def test_segment_left_at_exit(tmp_path, ending, verdict):
    run = placed(write(tmp_path, f"{HEAD}\n    shm = {CREATE}\n    {ending}"), ("SHL502", CREATE))
    assert run.only(verdict)["segment_bytes"] == 64


def test_leak_with_no_finding(tmp_path):
    run = placed(write(tmp_path, f"{HEAD}\n    {CREATE}"))
    assert "never unlinked" in run.only("runtime-only")["message"]
