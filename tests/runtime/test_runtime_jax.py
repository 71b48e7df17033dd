"""SHL301, SHL401 and SHL403 on four simulated devices. One program holds all the cases."""

import pytest

from runtime.watching import placed, write

pytestmark = pytest.mark.slow

PROGRAM = """
    import contextlib, functools, pickle
    import jax, jax.numpy as jnp, numpy as np
    from flax.training.common_utils import shard
    from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

    assert not jax._src.xla_bridge.backends_are_initialized()
    mesh = Mesh(jax.devices(), ("data",))
    rows = NamedSharding(mesh, P("data"))
    x = np.ones((4, 3), np.float32)
    caught = contextlib.suppress(ValueError, TypeError, IndexError)

    def step(batch, rate=None, mode=None):
        return jax.tree.leaves(batch)[0]

    @jax.pmap
    def double(values):
        return 2 * values

    class Model:
        @functools.partial(jax.pmap, static_broadcasted_argnums=0)
        def apply(self, inputs, scale):
            return inputs * scale

    assert pickle.loads(pickle.dumps(double)) is double and double.lower(x)
    assert pickle.loads(pickle.dumps(jax.pmap)) is jax.pmap
    p_step = jax.pmap(step)
    with caught: p_step({"image": x, "mix": {"alpha": 0.2}})
    with caught: p_step(x, rate=jnp.mean(x))
    with caught: p_step(x, np.ones(4))
    with caught: p_step(x, np.zeros(4), 7)
    def timed(*args):
        return p_step(*args)

    with caught: timed(x, 0.125)
    with caught: Model().apply(x, 2.5)
    with caught: jax.pmap(step, in_axes=(0, None), static_broadcasted_argnums=2)(x[:0], 1.0, "a")
    s_step = jax.shard_map(step, mesh=mesh, in_specs=(P("data"), P("data")), out_specs=P("data"))
    with caught: s_step(x, 0.5)

    @jax.shard_map(mesh=mesh, in_specs=P("data"), out_specs=P("data"))
    def halve(block):
        return block / 2

    with caught: halve(np.ones(10))
    with caught: jax.device_put(np.ones((6, 2)), rows)
    with caught: jax.device_put(np.ones((12, 2)), rows)
    explicit = NamedSharding(jax.make_mesh((4,), ("data",)), P("data"))
    with caught: jax.device_put(np.ones(14), explicit)
    forward = jax.jit(lambda w, b: b @ w, in_shardings=(NamedSharding(mesh, P()), rows))
    with caught: forward(np.ones((3, 5)), np.ones((2, 3)))
    with caught: forward(np.ones((3, 5)), np.ones((32, 3)))
    with caught: shard({"image": np.ones((18, 3))})
    with caught: jnp.ones((22, 3)).reshape(4, 5, 3)
    with caught: np.ones((26, 4)).reshape(jax.device_count(), -1)
    with caught: np.split(np.ones(30), jax.device_count())
    with caught: np.ones((8, 3)).reshape(4, -1, 5)

    def split(size):
        return size // jax.device_count()

    def never_called():
        split(9)

    split(16)
    split(27)
    total = 34
    total //= jax.device_count()
    jax.device_put(np.ones(7), rows)
"""
MAPPED = {
    "leaf": ('{"image": x, "mix": {"alpha": 0.2}}', 'p_step({"image": x, "mix": {"alpha": 0.2}})'),
    "keyword": ("rate=«jnp.mean(x)»", "p_step(x, rate=jnp.mean(x))"),
    "held": ("x, «np.ones(4)»", "p_step(x, np.ones(4))"),
    "other argument": ("np.zeros(4)", "p_step(x, np.zeros(4), 7)"),
    "wrapped": ("0.125", "timed(x, 0.125)"),
    "method": ("2.5", "Model().apply(x, 2.5)"),
    "shard_map": ("0.5", "s_step(x, 0.5)"),
}
UNEVEN = {
    10: "halve(np.ones(10))",
    6: "jax.device_put(np.ones((6, 2)), rows)",
    14: "jax.device_put(np.ones(14), explicit)",
    2: "forward(np.ones((3, 5)), np.ones((2, 3)))",
    18: 'shard({"image": np.ones((18, 3))})',
    22: "jnp.ones((22, 3)).reshape(4, 5, 3)",
    26: "np.ones((26, 4)).reshape(jax.device_count(), -1)",
    30: "np.split(np.ones(30), jax.device_count())",
    34: "total //= jax.device_count()",
}
EVEN = {
    12: "jax.device_put(np.ones((12, 2)), rows)",
    32: "forward(np.ones((3, 5)), np.ones((32, 3)))",
}
UNRELATED = "np.ones((8, 3)).reshape(4, -1, 5)"
SHARED = {size: (f"split(«{size}»)", "size // jax.device_count()") for size in (9, 16, 27)}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    findings = [
        *(("SHL301", *marks) for marks in MAPPED.values()),
        *(("SHL401", mark) for mark in (*UNEVEN.values(), UNRELATED)),
        *(("SHL403", mark) for mark in EVEN.values()),
        *(("SHL401", *marks) for marks in SHARED.values()),
    ]
    return placed(write(tmp_path_factory.mktemp("jax"), PROGRAM), *findings, devices=4)


@pytest.mark.parametrize(
    ("case", "path", "kind"),
    [
        ("leaf", "batch['mix']['alpha']", "float"),
        ("keyword", "rate", "jax.Array"),
        ("wrapped", "rate", "float"),
        ("method", "scale", "float"),
        ("shard_map", "rate", "float"),
    ],
)
def test_offending_leaf_is_named(run, case, path, kind):
    entry = run.placed(*MAPPED[case])
    (seen,) = entry["evidence"]
    assert (entry["verdict"], seen["path"], seen["type"]) == ("confirmed", path, kind)
    assert seen["shape"] == []


def test_mapped_call_that_holds_says_with_what(run):
    entry = run.placed(*MAPPED["held"])
    assert (entry["verdict"], entry["evidence"][0]["shape"]) == ("not-reproduced", [4])


def test_finding_is_not_blamed_for_another_argument(run):
    assert run.placed(*MAPPED["other argument"])["verdict"] == "not-reached"
    unlisted = [entry for entry in run.unlisted() if entry["code"] == "SHL301"]
    assert [entry["evidence"][0]["parameter"] for entry in unlisted] == ["mode"]


@pytest.mark.parametrize("size", UNEVEN)
def test_uneven_split_is_confirmed_with_its_numbers(run, size):
    entry = run.placed(UNEVEN[size])
    (seen,) = entry["evidence"]
    assert (entry["verdict"], seen["size"], seen["count"]) == ("confirmed", size, 4)
    assert seen.get("silent", False) == (size in (26, 34))


@pytest.mark.parametrize("size", EVEN)
def test_even_split_names_the_counts_that_would_fail(run, size):
    entry = run.placed(EVEN[size])
    (seen,) = entry["evidence"]
    assert (entry["verdict"], seen["size"], seen["count"]) == ("not-reproduced", size, 4)
    assert 5 in seen["fails_on"] and 2 not in seen["fails_on"]
    assert (8 in seen["fails_on"]) == (size == 12)


def test_another_error_on_the_line_confirms_nothing(run):
    entry = run.placed(UNRELATED)
    assert entry["verdict"] == "not-reached"
    assert "cannot reshape" in entry["evidence"][0]["message"]


def test_sizes_that_share_a_split_get_their_own_verdicts(run):
    verdicts = [run.placed(*marks)["verdict"] for marks in SHARED.values()]
    assert verdicts == ["not-reached", "not-reproduced", "confirmed"]


def test_crash_with_no_finding_is_runtime_only(run):
    (entry,) = (entry for entry in run.unlisted() if entry["code"] == "SHL401")
    assert (entry["evidence"][0]["size"], entry["evidence"][0]["count"]) == (7, 4)
    assert entry["location"]["row"] == len(PROGRAM.strip().splitlines())


def test_simulated_devices_are_stated(run):
    stated = run.report["environment"]
    assert (stated["platform"], stated["device_count"], stated["simulated"]) == ("cpu", 4, True)
    assert stated["started_by"] == ["jax"] and "jaxlib" in stated["versions"]


def test_torch_module_in_a_mapped_parameter_is_named(tmp_path):
    """A JAX submission run with a PyTorch workload. JAX's own error names no argument."""
    source = """
        import functools
        import jax, numpy as np, torch

        class Network(torch.nn.Module):
            pass

        @functools.partial(jax.pmap, in_axes=(None, 0, 0), static_broadcasted_argnums=(0,))
        def train_step(workload, current_param_container, batch):
            return batch

        train_step("mnist", Network(), np.ones((4, 2)))
    """
    run = placed(write(tmp_path, source), devices=4)
    seen = run.only("runtime-only")
    assert (seen["parameter"], seen["type"]) == ("current_param_container", "__main__.Network")
    assert "torch.nn.Module" in seen["message"]
    assert "TypeError" in run.stderr and "shardlint" not in run.stderr
