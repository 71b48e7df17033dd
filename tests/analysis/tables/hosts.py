"""Bugs and near misses: what the hosts of a job must agree on, and what their meshes lack."""

from .twins import twins

_JOB = """
    import time
    jax.distributed.initialize()
    mesh = Mesh(np.array(jax.devices()), ("data",))
"""
_CASES = {
    "SHL306": {
        "a BatchNorm that uses its running average": (
            """
            from flax import linen as nn
            class Net(nn.Module):
                @nn.compact
                def __call__(self, x, train):
                    return nn.BatchNorm(use_running_average=not train, axis_name="batch")(x)
            jax.jit(lambda weights, x: Net().apply(weights, x, True))(load(), jnp.ones(3))
            """,
            ("x, True", "x, False"),
        ),
        "a name that flattening gives a DeviceMesh": (
            """
            from torch.distributed.device_mesh import init_device_mesh
            grid = init_device_mesh("cuda", (dp(), cp()), mesh_dim_names=("dp", "cp"))
            print(grid["dp", "cp"])
            print(grid["dp_cp"])
            """,
            ('"cp"])', '"cp"]._flatten("dp_cp"))'),
        ),
    },
    "SHL307": {
        "a function that is only lowered": (
            """
            state = jnp.ones(3)
            lowered = jax.jit(lambda state: state + 1, donate_argnums=0).lower(state)
            lowered.compile()(state)
            print(state.sum())
            """,
            ("compile()(state)", "compile()"),
        ),
    },
    "SHL404": {
        "the devices of a replica": (
            """
            state = jax_utils.replicate(jnp.ones(3), jax.devices())
            """,
            ("3), jax.devices", "3), jax.local_devices"),
        ),
    },
    "SHL605": {
        "a file of TensorFlow's on one host": (
            """
            import tensorflow as tf
            if jax.process_index() >= 0:
                with tf.io.gfile.GFile("gs://runs/weights", "wb") as file:
                    file.write(weights)
            """,
            (">= 0", "== 0"),
        ),
    },
    "SHL607": {
        "one name for a barrier": (
            """
            from jax.experimental import multihost_utils
            multihost_utils.sync_global_devices(f"saved at {time.time()}")
            """,
            ("time.time()", "100"),
        ),
        "a key that stays on its host": (
            """
            key = jax.random.PRNGKey(int(time.time()))
            key = jax.device_put(key, NamedSharding(mesh, P()))
            """,
            ("NamedSharding(mesh, P())", "jax.local_devices()[0]"),
        ),
    },
}
_IN_A_LIBRARY = {
    "a library that asks for this host's own CPU": (
        """
        # weights/__init__.py
        from .loading import load
        # weights/loading.py
        def load(state):
            print(jax.process_index())
            return jax.device_put(state, jax.devices("cpu")[0])
        # setup.py
        from setuptools import setup
        setup(name="weights", packages=["weights"])
        """,
        ("jax.devices(", "jax.local_devices(backend="),
    ),
}
_TWINS = [
    *(twins(code, _JOB, cases) for code, cases in _CASES.items()),
    twins("SHL603", "", {}, _IN_A_LIBRARY),
]
BUGS = {name: text for bugs, _ in _TWINS for name, text in bugs.items()}
NEAR_MISSES = {name: text for _, near_misses in _TWINS for name, text in near_misses.items()}
