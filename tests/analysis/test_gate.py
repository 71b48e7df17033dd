"""Each reason for a finding to be latent, beside a twin that is shown."""

import pytest

from shardlint.analysis import calls
from shardlint.analysis.values import constant
from shardlint.engine import gate
from shardlint.rule import Report
from shardlint.settings.options import Options

from .third_party import outcome

SHOWN, NONE = "shown", "no finding"
MAIN = "import vendor\nif __name__ == '__main__':\n    pass\n"


def zero_is_bad(origin):
    for fact in calls.arguments(origin).arg(0).facts:
        if constant(fact.value) == 0:
            yield Report(origin, "it is 0", needs=fact.needs)


def verdict(text, check=zero_is_bad, **how):
    found = outcome("import vendor\n" + text, check, **how)
    [said] = [f.latent or SHOWN for f in (*found.findings, *found.latent)] or [NONE]
    return said


@pytest.mark.parametrize(
    ("test", "how", "expected"),
    [
        ("jax.device_count() == 4", {}, SHOWN),
        ("jax.device_count() == 3", {}, gate.OTHER_TOPOLOGY),
        ("jax.device_count() == 3", {"options": Options((3,))}, SHOWN),
        ("jax.device_count() == 4", {"options": Options((1, 8))}, gate.OTHER_TOPOLOGY),
        ("jax.device_count() == 3", {"topologies": "all"}, SHOWN),
        ("jax.device_count() == 0", {"topologies": "all"}, NONE),
        ("jax.device_count() > jax.local_device_count()", {}, gate.OTHER_TOPOLOGY),
        ("jax.device_count() > jax.local_device_count()", {"topologies": "hosts"}, SHOWN),
    ],
)
def test_topology(test, how, expected):
    assert verdict(f"if {test}:\n    vendor.use(0)\n", **how) == expected


def test_several_hosts_count_for_a_library_and_for_a_job_that_shows_them():
    spread = (
        "def f():\n    if jax.device_count() > jax.local_device_count():\n        vendor.use(0)\n"
    )
    assert verdict(spread) == SHOWN
    assert verdict(spread + MAIN + "    f()\n") == gate.OTHER_TOPOLOGY
    assert (
        verdict(spread + MAIN + "    jax.distributed.initialize('h:1', 2, 0)\n    f()\n") == SHOWN
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("vendor.use(0 if vendor.ask(1) else 1)", gate.UNSEEN),
        ("def f(flag):\n    vendor.use(0 if flag else 1)", SHOWN),
        ("for row in vendor.rows(1):\n    vendor.use(0 if row else 1)", SHOWN),
        ("if vendor.ask(1):\n    vendor.use(0)", SHOWN),
        ("try:\n    x = 1 + vendor.ask(1)\nexcept OSError:\n    x = 0\nvendor.use(x)", gate.UNSEEN),
        ("try:\n    x = 0\nexcept OSError:\n    x = 1\nvendor.use(x)", SHOWN),
        ("a = vendor.ask(1)\nx = 0 if a else 1\nif not a:\n    vendor.use(x)", NONE),
    ],
)
def test_what_the_run_could_not_see(text, expected):
    assert verdict(text) == expected


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        (MAIN, gate.DEAD),
        ("def caller():\n    f()\n" + MAIN, gate.DEAD),
        (MAIN + "    f()\n", SHOWN),
        (MAIN + "    vendor.subscribe(f)\n", SHOWN),
        (MAIN + "    globals()[vendor.ask(1)]()\n", SHOWN),
        (MAIN + "# test_f.py\nfrom main import f\ndef test_f():\n    f()\n", SHOWN),
        ("", SHOWN),
    ],
)
def test_dead_code(rest, expected):
    assert verdict("def f():\n    vendor.use(0)\n" + rest) == expected


def test_a_decorator_or_a_framework_may_call_it():
    method = "class A({}):\n    def on_step(self):\n        vendor.use(0)\n" + MAIN + "    A()\n"
    assert verdict(method.format("")) == gate.DEAD
    assert verdict(method.format("vendor.Hook")) == SHOWN
    assert verdict("@vendor.route\ndef f():\n    vendor.use(0)\n" + MAIN) == SHOWN


@pytest.mark.parametrize(("doubt", "expected"), [("", SHOWN), ("not sure", "not sure")])
def test_a_rules_own_doubt(doubt, expected):
    assert verdict("vendor.use(0)", lambda at: [Report(at, "bad", doubt=doubt)]) == expected


@pytest.mark.parametrize(
    ("manager", "expected"), [("raises(ValueError)", NONE), ("warns()", SHOWN)]
)
def test_a_failure_that_a_test_expects(manager, expected):
    assert verdict(f"import pytest\nwith pytest.{manager}:\n    vendor.use(0)") == expected


def test_one_witness_is_enough_and_the_finding_names_its_job():
    text = """
        from work import work
        work(3)
        # other.py
        from work import work
        work(4)
        # work.py
        import vendor
        def work(devices):
            if jax.device_count() == devices:
                vendor.use(0)
    """
    found = outcome(text, zero_is_bad)
    assert ([finding.job for finding in found.findings], found.latent) == (["other.py"], [])
