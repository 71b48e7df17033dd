"""Whoever else uses the edited code, plain `--fix` keeps their runs and hides no crash."""

import random
import textwrap

import programs
import pytest

from .harness import fix_and_run

# Each has a library, a call with the bug and what that prints once repaired, then other arguments.
BUGS = {
    "SHL201": (
        """
        from itertools import accumulate
        import numpy as np
        def work(given):
            lens = np.asarray(given)
            return [str(end) for end in accumulate(lens)]
        def broken():
            return work(5)
        """,
        "['5']",
        ["[1, 2]", "(3,)", "[[1], [2]]", "range(3)", "['a', 'b']", "[]"],
    ),
    "SHL301": (
        """
        import jax
        import jax.numpy as jnp
        import numpy as np
        N = jax.local_device_count()
        step = jax.pmap(lambda x, rate: x + sum(leaf.sum() for leaf in jax.tree.leaves(rate)))
        def work(given):
            return float(step(jnp.zeros(N), given).max())
        def broken():
            return work(0.5)
        """,
        "0.5",
        ["lib.np.arange(lib.N)", "lib.np.ones((lib.N, 4))", "None", "{'a': lib.np.ones(lib.N)}"],
    ),
}
USERS = [
    "print(lib.work({given}))",
    "print(getattr(lib, 'WORK'.lower())({given}))",
    "def relay(call, value):\n    return call(value)\nprint(relay(lib.work, {given}))",
    "print(*map(lib.work, [{given}]))",
    "try:\n    print(lib.broken())\nexcept (TypeError, ValueError):\n    print('recovered')",
    "with contextlib.suppress(Exception):\n    print(lib.broken())",
]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("code", ["SHL201", pytest.param("SHL301", marks=pytest.mark.slow)])
def test_second_users(tmp_path, code, seed):
    library, right, arguments = BUGS[code]
    draw = random.Random(seed)
    users = [user.format(given=draw.choice(arguments)) for user in draw.sample(USERS, 2)]
    lines = ["import contextlib, lib", *users]
    files = {"lib.py": textwrap.dedent(library), "main.py": "\n".join(lines) + "\n"}
    trial = fix_and_run(tmp_path, files, "--select", code)
    assert trial.found
    assert trial.before[4].returncode == 0
    if not any("broken" in user for user in users):
        assert trial.changed
        (tmp_path / "after/main.py").write_text("import lib\nprint(lib.broken())\n")
        assert programs.run(tmp_path / "after").stdout == right + "\n"
