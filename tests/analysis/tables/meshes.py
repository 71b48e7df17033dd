"""Bugs and near misses: meshes, axis names, donation, keys and global arrays.

Each entry of `_TWINS` is one program with a gap, which the first text makes a bug and the second
does not.
"""

_MESH = """
        mesh = jax.make_mesh((jax.device_count(),), ("data",))"""
_HOSTS = f"""
        jax.distributed.initialize(){_MESH}"""

_TWINS = {
    "SHL306 a spec under the current mesh": (
        _MESH
        + """
        with jax.set_mesh(mesh):
            jax.jit(lambda x: jax.lax.with_sharding_constraint(x, P(GAP)))(load())
        """,
        '"batch"',
        '"data"',
    ),
    "SHL306 a mesh that was set for a block only": (
        _MESH
        + """
        other = jax.make_mesh((jax.device_count(),), ("model",))
        jax.set_mesh(other)
        with jax.set_mesh(mesh):
            pass
        jax.device_put(load(), P(GAP))
        """,
        '"data"',
        '"model"',
    ),
    "SHL306 one axis for two dimensions": (
        """
        def attend(x):
            return jax.lax.with_sharding_constraint(x, P(("dp", "fsdp"), GAP))
        """,
        '"fsdp"',
        '"mp"',
    ),
    "SHL306 partition rules": (
        _MESH
        + """
        import re
        RULES = (("kernel", P(None, GAP)), (".*", P()))
        def spec_for(path, leaf):
            for pattern, spec in RULES:
                if re.search(pattern, path):
                    return spec
        specs = jax.tree_util.tree_map_with_path(spec_for, shapes)
        with mesh:
            jax.jit(init, out_shardings=specs)(0)
        """,
        '"model"',
        '"data"',
    ),
    "SHL306 logical names with rules": (
        _MESH
        + """
        import flax.linen as nn
        with mesh, nn.logical_axis_rules([("embed", "data")]):
            GAP(load(), P("embed"))
        """,
        "jax.lax.with_sharding_constraint",
        "nn.with_logical_constraint",
    ),
    "SHL306 a root whose callers may bind it": (
        """
        def average(x):
            return jax.lax.pmean(x, "batch")
        def make():
            return GAP(average, axis_name="devices")
        """,
        "jax.pmap",
        "jax.vmap",
    ),
    "SHL306 an inner vmap and a scan": (
        """
        def update(carry, x):
            return jax.lax.pmean(jax.lax.pmean(carry, "batch"), "device"), x
        def learn(state):
            return jax.lax.scan(jax.vmap(update, axis_name="batch"), state, None, 4)
        jax.pmap(learn, axis_name=GAP)(load())
        """,
        '"devices"',
        '"device"',
    ),
    "SHL306 a collective left under jit": (
        """
        def step(x):
            return jax.lax.psum(x, "batch")
        GAP(load())
        """,
        "jax.jit(step)",
        'jax.pmap(step, "batch")',
    ),
    "SHL306 a decorator that the run cannot see": (
        """
        import elsewhere
        @GAP
        def step(x):
            return jax.lax.psum(x, "batch")
        step(load())
        """,
        "jax.jit",
        "elsewhere.parallel",
    ),
    "SHL306 the error is caught": (
        """
        def index():
            try:
                return jax.lax.axis_index("batch")
            except GAP:
                return 0
        index()
        """,
        "KeyError",
        "NameError",
    ),
    "SHL307 rebinding": (
        """
        step = jax.jit(update, donate_argnums=0)
        state = jnp.zeros(3)
        for batch in load():
            GAP = step(state, batch)
        """,
        "new",
        "state",
    ),
    "SHL307 a copy": (
        """
        import copy
        step = jax.jit(lambda state: state, donate_argnums=0)
        state = {"w": jnp.zeros(3)}
        best = GAP
        state = step(state)
        print(jnp.sum(best["w"]), state["w"] + 1)
        """,
        "dict(state)",
        "copy.deepcopy(state)",
    ),
    "SHL307 a copy on the host": (
        """
        state = jax.jit(init)(0)
        saved = GAP(state)
        state = jax.jit(update, donate_argnums=0)(state)
        checkpointer.save("best", saved.params)
        """,
        "jax.block_until_ready",
        "jax.device_get",
    ),
    "SHL307 shape and dtype": (
        """
        @functools.partial(jax.jit, donate_argnames="cache")
        def decode(token, cache):
            return cache + token
        cache = jnp.zeros((4, 4))
        decode(1, cache)
        print(GAP)
        """,
        "cache.sum()",
        "cache.shape, cache.dtype, jnp.zeros_like(cache)",
    ),
    "SHL307 a host array": (
        """
        rows = GAP.ones(4)
        jax.jit(update, donate_argnums=0)(rows)
        print(rows * 2)
        """,
        "jnp",
        "np",
    ),
    "SHL307 inside another compiled function": (
        """
        inner = jax.jit(lambda x: x + 1, donate_argnums=0)
        def outer(x):
            return inner(x) - x
        GAP(jnp.ones(3))
        """,
        "outer",
        "jax.jit(outer)",
    ),
    "SHL307 NNX updates in place": (
        """
        from flax import nnx
        model = jax.jit(create)(0)
        step = GAP.jit(update, donate_argnums=0)
        for batch in load():
            step(model, batch)
        """,
        "jax",
        "nnx",
    ),
    "SHL307 an evaluation donates the state": (
        """
        class Trainer:
            def __init__(self):
                self.state = jax_utils.replicate(create())
                self.train = jax.pmap(train_step, donate_argnums=0)
                self.test = jax.pmap(eval_step, donate_argnums=GAP)
            def fit(self, batches):
                for step, batch in enumerate(batches):
                    self.state = self.train(self.state, batch)
                    if step % 100 == 0:
                        self.test(self.state, batch)
        Trainer().fit(load())
        """,
        "0",
        "1",
    ),
    "SHL307 the items of a generator": (
        """
        def batches():
            while True:
                yield {"x": jnp.ones(3)}
        step, fixed = jax.jit(update, donate_argnums=0), {"x": jnp.ones(3)}
        for batch in batches():
            step(GAP)
        """,
        "fixed",
        "batch",
    ),
    "SHL307 two keys of one split": (
        """
        first, second = jax.random.split(jax.random.key(0))
        jax.jit(update, donate_argnums=0)(first)
        jax.random.normal(GAP, (3,))
        """,
        "first",
        "second",
    ),
    "SHL307 Equinox spares the first argument": (
        """
        import equinox as eqx
        step = eqx.filter_jit(update, donate=GAP)
        data, model = jnp.ones(3), jnp.ones(3)
        for _ in range(10):
            model = step(data, model)
        """,
        '"all"',
        '"all-except-first"',
    ),
    "SHL308 fold_in of the axis index": (
        """
        def step(params, images, key):
            key = jax.random.fold_in(key, GAP)
            def loss(params):
                return model.apply(params, images, rngs={"dropout": key}).mean()
            return jax.lax.pmean(jax.grad(loss)(params), "batch")
        jax.pmap(step, "batch", in_axes=(0, 0, None))(params(), load(), jax.random.key(0))
        """,
        "7",
        'jax.lax.axis_index("batch")',
    ),
    "SHL308 a key for each device": (
        """
        def act(key, logits):
            key, own = jax.random.split(key)
            return jax.random.categorical(own, logits)
        key, n = jax.random.PRNGKey(0), jax.local_device_count()
        jax.pmap(act)(GAP, load())
        """,
        "jnp.stack([key] * n)",
        "jax.random.split(key, n)",
    ),
    "SHL308 initialising replicas": (
        """
        def make(key, x):
            return x GAP jax.random.normal(key, (8, 8))
        jax.pmap(make)(jax_utils.replicate(jax.random.PRNGKey(0)), load())
        """,
        "+",
        "@",
    ),
    "SHL308 jit draws for the whole array": (
        _MESH
        + """
        key = jax.random.key(0)
        def noisy(x):
            return x + jax.random.normal(key, x.shape)
        rows = P("data")
        GAP(load())
        """,
        "jax.shard_map(noisy, mesh=mesh, in_specs=rows, out_specs=rows)",
        "jax.jit(noisy, in_shardings=NamedSharding(mesh, rows))",
    ),
    "SHL308 noise for averaged gradients": (
        """
        def step(key, x):
            mean = jax.lax.pmean(x, "i")
            return GAP + jax.random.normal(key, GAP.shape)
        jax.pmap(step, "i", in_axes=(None, 0))(jax.random.key(0), load())
        """,
        "x",
        "mean",
    ),
    "SHL308 a call that does not show all its arguments": (
        """
        def sample(key, means, *more):
            return jax.random.poisson(key, means)
        specs = (GAP, P("n"))
        sampler = jax.shard_map(sample, mesh=load_mesh(), in_specs=specs, out_specs=P("n"))
        sampler(*load())
        """,
        "P()",
        'P("n")',
    ),
    "SHL308 a factory that nothing calls": (
        """
        def make_sampler(mesh):
            def sample(key, means):
                return jax.random.poisson(key, means)
            return jax.shard_map(sample, mesh=mesh, in_specs=(GAP, P("n")), out_specs=P("n"))
        """,
        "P()",
        'P("n")',
    ),
    "SHL305 only the axis of a vmap is reduced": (
        """
        def update(params, x):
            grads = jax.lax.pmean(jax.grad(loss)(params, x), GAP)
            return optax.apply_updates(params, grads)
        step = jax.pmap(jax.vmap(update, axis_name="batch"), axis_name="device")
        step(jax_utils.replicate(create()), load())
        """,
        '"batch"',
        '("batch", "device")',
    ),
    "SHL305 only the model axis is reduced": (
        """
        mesh = jax.make_mesh((jax.device_count(), 1), ("data", "model"))
        def step(w, x):
            return optax.apply_updates(w, jax.lax.pmean(jax.grad(loss)(w, x), GAP))
        specs = (P(), P("data"))
        jax.shard_map(step, mesh=mesh, in_specs=specs, out_specs=P(), check_vma=False)(w(), x())
        """,
        '"model"',
        '"data"',
    ),
    "SHL305 the loss is a mean over the shards": (
        _MESH
        + """
        def step(w, x):
            grads = jax.grad(lambda w: GAP)(w)
            return jax.tree.map(lambda g: jax.lax.pmean(g, "data"), grads)
        jax.shard_map(step, mesh=mesh, in_specs=(P(), P("data")), out_specs=P())(w(), x())
        """,
        "jnp.mean(x @ w)",
        'jax.lax.pmean(jnp.mean(x @ w), "data")',
    ),
    "SHL305 the older shard_map may sum nothing": (
        _MESH
        + """
        from GAP import shard_map
        def step(w, x):
            return jax.lax.pmean(jax.grad(lambda w: jnp.mean(x @ w))(w), "data")
        shard_map(step, mesh=mesh, in_specs=(P(), P("data")), out_specs=P())(w(), x())
        """,
        "jax",
        "jax.experimental.shard_map",
    ),
    "SHL302 in_shardings leaves static arguments out": (
        _MESH
        + """
        whole = NamedSharding(mesh, P())
        jax.jit(step, in_shardings=GAP, static_argnums=1)(state(), True, load())
        """,
        "(whole, None, whole)",
        "(whole, whole)",
    ),
    "SHL302 a keyword beside in_shardings": (
        _MESH
        + """
        jax.jit(step, in_shardings=NamedSharding(mesh, P()))(state(), GAP)
        """,
        "batch=load()",
        "load()",
    ),
    "SHL302 a result without a spec": (
        _MESH
        + """
        def step(x):
            return x, x + 1, x + 2
        jax.shard_map(step, mesh=mesh, in_specs=P(), out_specs=GAP)(load())
        """,
        "(P(), P())",
        "P()",
    ),
    "SHL301 a step count is put on a sharding": (
        _MESH
        + """
        jax.device_put(optax.adam(0.1).init(params()), NamedSharding(mesh, GAP))
        """,
        'P("data")',
        "P()",
    ),
    "SHL405 a size of -1": (
        """
        Mesh(np.array(jax.devices()).reshape(GAP, 1), ("data", "model"))
        """,
        "1",
        "-1",
    ),
    "SHL405 a chosen subset": (
        """
        from jax.experimental import mesh_utils
        mesh_utils.create_device_mesh((1, 1), devices=GAP)
        """,
        "jax.devices()",
        "jax.devices()[:1]",
    ),
    "SHL405 fewer sizes than names": (
        """
        jax.make_mesh(GAP, ("data", "model"))
        """,
        "(jax.device_count(),)",
        "(jax.device_count(), 1)",
    ),
    "SHL405 the device count twice": (
        """
        from torch.distributed.device_mesh import init_device_mesh
        world = int(os.environ["WORLD_SIZE"])
        init_device_mesh("cuda", (world, GAP), mesh_dim_names=("dp", "tp"))
        """,
        "world",
        "1",
    ),
    "SHL405 a fixed shape in a program that adapts": (
        """
        mesh = jax.make_mesh((4, 2), ("data", "model"))
        print(64 // GAP)
        """,
        "jax.device_count()",
        "8",
    ),
    "SHL405 a default that fits no usual machine": (
        """
        parser = argparse.ArgumentParser()
        parser.add_argument("--shards", type=int, default=GAP)
        shards = parser.parse_args().shards
        if jax.device_count() % shards:
            raise ValueError("the shards must divide the devices")
        """,
        "3",
        "4",
    ),
    "SHL405 a config for a size that no launch contradicts": (
        """
        import sys
        tensor = int(sys.argv[1])
        assert dist.get_world_size() % tensor == 0
        # run.sh
        GAP main.py 16
        """,
        "torchrun --nproc-per-node 8",
        "python",
    ),
    "SHL401 a loader of Grain": (
        _MESH
        + """
        import grain.python as grain
        loader = grain.DataLoader(data_source=rows, sampler=order, operations=[grain.Batch(GAP)])
        for batch in loader:
            jax.device_put(batch, NamedSharding(mesh, P("data")))
        """,
        "30",
        "4 * jax.device_count()",
    ),
    "SHL402 Grain goes on for ever": (
        _MESH
        + """
        import grain
        for batch in grain.load(rows, batch_size=4 * jax.device_count(), num_epochs=GAP):
            jax.device_put(batch, NamedSharding(mesh, P("data")))
        """,
        "1",
        "None",
    ),
    "SHL403 a project for TPUs only": (
        _MESH
        + """
        jax.device_put(np.ones((64, 3)), NamedSharding(mesh, P("data")))
        # requirements.txt
        flax
        jax[GAP]>=0.4
        """,
        "cuda12",
        "tpu",
    ),
    "SHL403 a launch states the count": (
        _MESH
        + """
        jax.device_put(np.ones((64, 3)), NamedSharding(mesh, P("data")))
        # run.sh
        GAP python main.py
        """,
        "SEED=1",
        "CUDA_VISIBLE_DEVICES=0,1,2,3",
    ),
    "SHL306 a field of a Flax module": (
        """
        import flax.linen as nn
        class Centre(nn.Module):
            axis: str = "batch"
            @nn.compact
            def __call__(self, x):
                return x - jax.lax.pmean(x, self.axis)
        jax.pmap(lambda x: Centre().apply({}, x), axis_name=GAP)(load())
        """,
        '"data"',
        '"batch"',
    ),
    "SHL307 an average of an Equinox model": (
        """
        import equinox as eqx
        class Net(eqx.Module):
            w: jax.Array
        model = Net(jnp.ones(3))
        average = GAP
        model = eqx.filter_jit(update, donate="all")(model)
        average = jax.tree.map(lambda a, b: 0.9 * a + 0.1 * b, average, model)
        """,
        "model",
        "jax.tree.map(jnp.copy, model)",
    ),
    "SHL307 the best state so far": (
        """
        @jax.tree_util.register_dataclass
        @dataclass(frozen=True)
        class State:
            w: jax.Array
        step = jax.jit(lambda state: (State(state.w + 1), state.w.sum()), donate_argnums=0)
        state, best = State(jnp.ones(3)), None
        for _ in range(steps()):
            state, loss = step(state)
            if loss < 1:
                best = GAP
        print(best.w)
        """,
        "state",
        "jax.device_get(state)",
    ),
    "SHL308 a mask of a fixed shape": (
        """
        def drop(key, x):
            return jnp.where(jax.random.uniform(key, (4, 8)) > 0.5, x, 0.0)
        jax.pmap(drop, in_axes=(GAP, 0))(keys(), load())
        """,
        "None",
        "0",
    ),
    "SHL308 a seeded model of NumPyro": (
        """
        from numpyro.handlers import seed, trace
        def predict(key, rows):
            given = {name(): rows, **others()}
            return trace(seed(model, rng_seed=key)).get_trace(**given)
        jax.pmap(predict, in_axes=(GAP, 0))(keys(), load())
        """,
        "None",
        "0",
    ),
    "SHL308 draws that are put together": (
        _MESH
        + """
        def draw(key):
            return jax.random.normal(key, (4, 2))
        jax.shard_map(draw, mesh=mesh, in_specs=P(), out_specs=GAP)(jax.random.key(0))
        """,
        'P("data")',
        "P()",
    ),
    "SHL305 a dictionary is no optimiser": (
        """
        def chain(x):
            found = GAP
            return found.update(jax.grad(energy)(x))
        jax.pmap(chain)(load())
        """,
        "optimiser()",
        "{}",
    ),
    "SHL405 a computed shape that hides on one device": (
        """
        count = jax.device_count()
        tensor = min(count, GAP)
        np.array(jax.devices()).reshape(count // tensor, tensor)
        """,
        "3",
        "4",
    ),
    "SHL601 Flax saves through Orbax": (
        """
        from flax.training import checkpoints
        GAP
        if jax.process_index() == 0:
            checkpoints.save_checkpoint("runs", state(), 1)
        """,
        "jax.distributed.initialize()",
        "pass",
    ),
    "SHL601 a step on one host": (
        _HOSTS
        + """
        step = jax.jit(evaluate, in_shardings=(rules(), P()))
        with mesh:
            if jax.GAP() == 0:
                step(state(), load())
        """,
        "process_index",
        "process_count",
    ),
    "SHL601 rows of a global array": (
        _HOSTS
        + """
        batch = {"x": jax.make_array_from_process_local_data(NamedSharding(mesh, GAP), load())}
        if jax.process_index() == 0:
            print(batch["x"][0])
        """,
        'P("data")',
        "P()",
    ),
    "SHL601 a mesh of one host": (
        """
        rows = NamedSharding(Mesh(jax.GAP(), ("data",)), P("data"))
        x = jax.device_put(load(), rows)
        if jax.process_index() == 0:
            print(jax.jit(evaluate)(x))
        """,
        "devices",
        "local_devices",
    ),
    "SHL601 a pmap that exchanges": (
        """
        evaluate = jax.pmap(lambda x: GAP, "batch")
        if jax.process_index() == 0:
            evaluate(load())
        """,
        'jax.lax.psum(x, "batch")',
        "x * 2",
    ),
    "SHL601 functions that gather each leaf": (
        _HOSTS
        + """
        def gatherer(spec):
            return lambda x: jax.device_get(jax.jit(lambda y: y, in_shardings=spec)(x))
        gather = jax.tree.map(gatherer, specs())
        with mesh:
            if GAP:
                for key, value in state().items():
                    gather[key](value)
        """,
        "jax.process_index() == 0",
        "wanted()",
    ),
}

BUGS = {name: text.replace("GAP", bad) for name, (text, bad, _) in _TWINS.items()}
NEAR_MISSES = {name: text.replace("GAP", good) for name, (text, _, good) in _TWINS.items()}
