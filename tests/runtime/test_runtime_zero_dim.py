"""SHL201 and SHL202: the value at its consumer."""

import pytest

from runtime.watching import placed, write

PROGRAM = """
    from contextlib import suppress
    from itertools import accumulate
    import numpy as np

    one, many = np.array(3), np.arange(3)
    with suppress(TypeError):
        é = "é"; list(accumulate(one))
    with suppress(TypeError):
        for item in one:
            pass
    with suppress(TypeError):
        pairs = [pair for pair in zip(many, one.tolist())]
    with suppress(TypeError):
        first, *rest = many.sum()
    with suppress(TypeError):
        print(len(
            np.array(None)
        ))
    print(sum(many))
    with suppress(TypeError):
        for index, item in enumerate(many, 1):
            list(index)
    if not many.size:
        list(reversed(one))
"""
FAILING = {
    "accumulate(one)": "numpy.ndarray",
    "item in «one»": "numpy.ndarray",
    "zip(many, one.tolist())": "int",
    "first, *rest": "numpy.int64",
    "np.array(None)": "numpy.ndarray",
}
HOLDING = ("sum(many)", "enumerate(many, 1)")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    findings = [("SHL201", mark) for mark in (*FAILING, "reversed(one)")]
    findings += [("SHL202", mark) for mark in HOLDING]
    return placed(write(tmp_path_factory.mktemp("zero"), PROGRAM), *findings)


@pytest.mark.parametrize("mark", FAILING)
def test_zero_dim_value_is_confirmed_even_if_the_error_is_caught(run, mark):
    entry = run.placed(mark)
    (seen,) = entry["evidence"]
    assert (entry["verdict"], seen["type"], seen["shape"]) == ("confirmed", FAILING[mark], [])


@pytest.mark.parametrize("mark", HOLDING)
def test_other_scalars_nearby_are_not_blamed(run, mark):
    entry = run.placed(mark)
    assert (entry["verdict"], entry["evidence"][0]["shape"]) == ("not-reproduced", [3])


def test_line_that_never_ran_is_not_reached(run):
    entry = run.placed("reversed(one)")
    assert (entry["verdict"], entry["evidence"]) == ("not-reached", [])
    assert (run.returncode, run.stdout, run.unlisted()) == (0, "3\n", [])


def test_crash_names_the_variable(tmp_path):
    source = """
        import numpy as np
        def total(scale, sizes):
            return [scale * size for size in sizes]
        total(2, np.array(4))
    """
    seen = placed(write(tmp_path, source)).only("runtime-only")
    assert (seen["variable"], seen["row"]) == ("sizes", 3)


@pytest.mark.parametrize(
    "launch",
    [
        "worker = threading.Thread(target=work); worker.start(); worker.join()",
        "worker = get_context('fork').Process(target=work); worker.start(); worker.join()",
        "get_context('spawn').Pool(1).apply(work)",
    ],
    ids=["thread", "fork", "pool"],
)
def test_crash_in_a_worker_is_placed_in_the_worker(tmp_path, launch):
    source = f"""
        import threading
        from multiprocessing import get_context
        import numpy as np
        def work():
            len(np.array(4))
        if __name__ == "__main__":
            {launch}
    """
    assert placed(write(tmp_path, source)).only("runtime-only")["row"] == 5


@pytest.mark.parametrize(
    ("comment", "settings"),
    [("# noqa: SHL201", ""), ("", '[tool.shardlint]\nignore = ["SHL201"]')],
    ids=["comment", "settings"],
)
def test_runtime_only_can_be_silenced(tmp_path, comment, settings):
    write(tmp_path, f"import numpy\nlen(numpy.array(4))  {comment}")
    (tmp_path / "pyproject.toml").write_text(settings)
    run = placed(tmp_path)
    assert "unsized" in run.stderr and run.verdicts == []
