"""A program's own settings, and a test's marks, say which device counts it runs on."""

import pytest

from .projects import findings, project

# One finding, on a row of its own, for each count that the code runs on.
PROBE = "def test_it():\n" + "".join(
    f"    if jax.local_device_count() == {n} and dist.get_rank() == 0: dist.barrier()\n"
    for n in (2, 3, 4, 8)
)
FORCED = "--xla_force_host_platform_device_count"
USUAL = [2, 4, 8]


def counts(sources):
    lines = sources["main.py"].splitlines()
    return [int(lines[found.location.row - 1].split()[3]) for found in findings(sources)]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("", USUAL),
        ("os.environ['CUDA_VISIBLE_DEVICES'] = '0'", []),
        ("os.environ['CUDA_VISIBLE_DEVICES'] = '0,1,2'", [3]),
        ("os.environ.update(CUDA_VISIBLE_DEVICES='4,5')", [2]),
        ("os.environ['CUDA_VISIBLE_DEVICES'] = ''", USUAL),
        ("os.environ['CUDA_VISIBLE_DEVICES'] = os.getenv('GPUS', '0')", USUAL),
        (f"os.environ['XLA_FLAGS'] = '{FORCED}=4'", [4]),
        (f"os.environ['XLA_FLAGS'] = os.getenv('XLA_FLAGS', '') + ' {FORCED}=8'", [8]),
        (f"os.environ.setdefault('XLA_FLAGS', f'{FORCED}={{1 + 1}}')", [2]),
        (f"os.environ['XLA_FLAGS'] = '{FORCED}=512'", []),
        (f"print('{FORCED}=4')", USUAL),
        ("jax.config.update('jax_num_cpu_devices', 8)", [8]),
        ("jax.config.update('jax_default_matmul_precision', 8)", USUAL),
        ("import pytest\n@pytest.mark.skipif(jax.local_device_count() != 4, reason='')", [4]),
        ("import unittest\n@unittest.skipUnless(jax.local_device_count() > 2, '')", [4, 8]),
        ("import pytest\n@pytest.mark.skipif(jax.device_count() != 64, reason='')", []),
    ],
)
def test_setting_leaves_some_counts(setting, expected):
    assert counts(project(f"{setting}\n{PROBE}")) == expected


def test_what_an_import_sets_holds_for_the_program():
    helper = "# simulate.py\njax.config.update('jax_num_cpu_devices', 4)"
    assert counts(project(f"import simulate\n{PROBE}test_it()\n{helper}")) == [4]
