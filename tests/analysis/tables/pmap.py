"""Bugs and near misses: pmap."""

BUGS = {
    "SHL301 loop counter": """
        step = jax.pmap(lambda x, t: x * t)
        def run(batches):
            for i, batch in enumerate(batches):
                step(batch, i)
    """,
    "SHL301 table of steps": """
        def build(f, g):
            return {"train": jax.pmap(f), "eval": jax.pmap(g, in_axes=(0, None))}
        steps = build(train, evaluate)
        steps["eval"](batch, 0.5)
        steps["train"](batch, 0.5)
    """,
    "SHL301 cached property": """
        class Agent:
            discount = 0.99
            @functools.cached_property
            def update(self):
                return jax.pmap(self._update, "i")
            def _update(self, batch, discount):
                return batch * discount
            def learn(self, batch):
                return self.update(batch, self.discount)
    """,
    "SHL301 the wrong position is static": """
        @functools.partial(jax.pmap, static_broadcasted_argnums=(1,))
        def step(x, train, scale):
            return x * scale
        step(batch, True, jnp.float32(2))
    """,
    "SHL301 spread from a tuple": """
        step = jax.pmap(lambda x, y: x + y)
        arguments = (batch, 3)
        step(*arguments)
    """,
    "SHL301 entry stored into the batch": """
        step = jax.pmap(lambda batch: batch["x"] * batch["weight"])
        def run(x):
            batch = {"x": x}
            batch["weight"] = 0.5
            return step(batch)
    """,
    "SHL301 folded typed key": """
        sample = jax.pmap(lambda x, key: x + jax.random.normal(key))
        key = jax.random.fold_in(jax.random.key(0), 1)
        sample(batch, key)
    """,
    "SHL301 shard_map as a decorator": """
        mesh = jax.make_mesh((jax.device_count(),), ("d",))
        @functools.partial(jax.shard_map, mesh=mesh, in_specs=P("d"), out_specs=P("d"))
        def scale(x, factor):
            return x * factor
        scale(batch, 2.0)
    """,
    "SHL301 empty shape": """
        step = jax.pmap(lambda x, total: total + x.sum())
        step(batch, jnp.zeros(()))
    """,
    "SHL301 value of a schedule": """
        schedule = optax.cosine_decay_schedule(0.1, 100)
        step = jax.pmap(lambda x, rate: x * rate)
        for t in range(100):
            step(batch, schedule(t))
    """,
    "SHL301 an epoch counter given to a step from a factory": """
        from lib import make_step
        def train(params, batches):
            step = make_step()
            for epoch in range(10):
                for batch in batches:
                    params = step(params, batch, epoch)
            return params
        # lib/__init__.py
        from .steps import *
        # lib/steps.py
        def make_step():
            def step(params, batch, epoch):
                return params - batch.mean() / (1 + epoch)
            return jax.pmap(step, axis_name="batch")
    """,
    "SHL301 steps kept in a dictionary": """
        @dataclass(frozen=True)
        class Config:
            temperature: float = 0.7
        class Runner:
            def __init__(self, config: Config):
                self.config = config
                self.fns = {"sample": jax.pmap(sample), "score": jax.pmap(score)}
            def generate(self, params, tokens):
                return self.fns["sample"](params, tokens, self.config.temperature)
        Runner(Config()).generate(params, tokens)
    """,
    "SHL301 a named tuple holds an unreplicated step": """
        from typing import NamedTuple
        class State(NamedTuple):
            params: dict
            step: int
        @jax.pmap
        def update(state, batch):
            return state._replace(step=state.step + 1)
        def train(params, batches):
            state = State(params=jax_utils.replicate(params), step=0)
            for batch in batches:
                state = update(state, batch)
    """,
    "SHL301 a count under a sharded spec": """
        mesh = jax.make_mesh((jax.device_count(),), ("data",))
        rows = P("data")
        @functools.partial(jax.shard_map, mesh=mesh, in_specs=(rows, rows), out_specs=rows)
        def normalise(x, count):
            return x / count
        def run(x):
            return normalise(x, jnp.float32(x.shape[0]))
    """,
    "SHL301 one half of a split key": """
        def train(state, batches):
            step = jax.pmap(update, "i")
            key = jax.random.key(0)
            for batch in batches:
                key, subkey = jax.random.split(key)
                state = step(state, batch, subkey)
    """,
    "SHL301 arguments are forwarded by a timing helper": """
        def timed(f, *args):
            return jax.block_until_ready(f(*args))
        timed(jax.pmap(update), batch, 0.1)
    """,
    "SHL301 length of a list": """
        step = jax.pmap(lambda x, n: x / n)
        def run(batch, examples):
            return step(batch, len(examples))
    """,
    "SHL301 pmap of jit under a wrapper": """
        def parallel(f):
            return jax.pmap(jax.jit(f), axis_name="i")
        @parallel
        def step(x, training):
            return x
        step(batch, False)
    """,
    "SHL301 dataclass setting through a base class": """
        from base import Runner
        @dataclass
        class Settings:
            clip: float = 1.0
        class Mine(Runner):
            def run(self, batch, settings: Settings):
                return self.step(batch, settings.clip)
        # base.py
        class Runner:
            def __init__(self, f):
                self.step = jax.pmap(f)
    """,
    "SHL301 a state that was only replaced in part": """
        import flax
        @flax.struct.dataclass
        class State:
            step: int
            params: dict
        state = State(step=0, params=None).replace(params=weights)
        jax.pmap(update)(state, batch)
    """,
    "SHL301 pmapped function in a named tuple": """
        from typing import NamedTuple
        class Steps(NamedTuple):
            init: object
            train: object
        def build():
            return Steps(jax.pmap(init), jax.pmap(train))
        _, run = build()
        run(batch(), 0.1)
    """,
    "SHL301 pmapped function in a namespace": """
        from types import SimpleNamespace
        steps = SimpleNamespace(train=jax.pmap(train))
        steps.train(batch(), 0.1)
    """,
    "SHL301 a sweep over linspace": """
        for temperature in np.linspace(1.5, 3.5, 3):
            jax.pmap(relax)(spins(), 1 / temperature)
    """,
    "SHL302 bound method counted with self": """
        class Model:
            def __init__(self):
                self.run = jax.pmap(self.apply, in_axes=(None, None, 0))
            def apply(self, params, x):
                return params * x
    """,
    "SHL303 eight keys beside a replicated state": """
        step = jax.pmap(lambda state, key: state)
        step(jax_utils.replicate(state), jax.random.split(jax.random.PRNGKey(0), 8))
    """,
    "SHL303 keys are split in a helper": """
        def keys(seed):
            return jax.random.split(jax.random.key(seed), jax.local_device_count())
        first, second = keys(0)
    """,
    "SHL304 attribute replicated in two methods": """
        class Learner:
            def __init__(self, params):
                self.params = jax_utils.replicate(params)
            def evaluate(self, step, batch):
                return step(jax_utils.replicate(self.params), batch)
    """,
    "SHL305 only the loss is averaged": """
        tx = optax.sgd(0.1)
        @functools.partial(jax.pmap, axis_name="i")
        def step(params, state, batch):
            loss, grads = jax.value_and_grad(objective)(params, batch)
            updates, state = tx.update(grads, state)
            return optax.apply_updates(params, updates), state, jax.lax.pmean(loss, "i")
        step(jax_utils.replicate(params), state, batch)
    """,
    "SHL305 only the normaliser is summed": """
        @functools.partial(jax.pmap, axis_name="batch")
        def step(state, batch):
            def loss(params):
                return model(params, batch).sum() / jax.lax.psum(batch.mask.sum(), "batch")
            return state.apply_gradients(grads=jax.grad(loss)(state.params))
    """,
    "SHL305 the parameters are copied by stacking": """
        @jax.pmap
        def update(params, xs):
            return jax.tree.map(lambda p, g: p - 0.01 * g, params, jax.grad(loss)(params, xs))
        params = jax.tree.map(lambda leaf: jnp.stack([leaf] * jax.local_device_count()), start)
        update(params, xs)
    """,
    "SHL305 the step is scanned over several batches": """
        def step(state, batch):
            return state.apply_gradients(grads=jax.grad(loss)(state.params, batch)), None
        steps = jax.pmap(functools.partial(jax.lax.scan, step), "batch")
    """,
    "SHL301 a caller that never runs comes before one that does": """
        step = jax.pmap(lambda x, rate: x * rate)
        def advance(x, rate):
            return step(x, rate)
        def old_train(x):
            return advance(x, 0.1)
        def train(x):
            return advance(x, 0.2)
        if __name__ == "__main__":
            train(batch)
    """,
    "SHL305 the optimiser's state is made on the first step": """
        tx = optax.adam(0.1)
        def step(params, state, x):
            if state is None:
                state = tx.init(params)
            updates, state = tx.update(jax.grad(loss)(params, x), state)
            return optax.apply_updates(params, updates), state
        train = jax.pmap(step, "devices")
    """,
    "SHL301 a state is restored, or kept as it is, and never replicated": """
        from flax.training import checkpoints, train_state
        state = train_state.TrainState.create(apply_fn=model.apply, params=params, tx=tx)
        state = checkpoints.restore_checkpoint(folder, state)
        state = jax.pmap(step)(state, batch)
        checkpoints.save_checkpoint(folder, state, 1)
    """,
    "SHL305 gradients from Equinox": """
        import equinox as eqx
        def step(model, state, x):
            value, grads = eqx.filter_value_and_grad(loss)(model, x)
            updates, state = optimiser.update(grads, state)
            return eqx.apply_updates(model, updates), state
        train = jax.pmap(step, "devices")
    """,
    "SHL301 a 0-d array under filter_pmap": """
        import equinox as eqx
        eqx.filter_pmap(scale)(batch, jnp.array(2.0))
    """,
    "SHL301 a number under a sharding of jit": """
        rows = NamedSharding(jax.make_mesh((jax.device_count(),), ("d",)), P("d"))
        jax.jit(scale, in_shardings=(rows, rows))(batch, 0.1)
    """,
    "SHL301 a whole option passes a test for floats": """
        parser = argparse.ArgumentParser()
        parser.add_argument("--scale", type=int)
        factor = parser.parse_args().scale
        if isinstance(factor, float):
            factor = jax_utils.replicate(factor)
        jax.pmap(scale)(batch, factor)
    """,
    "SHL301 a method counts its calls": """
        class Agent:
            def __init__(self):
                self.calls = 0
            def learn(self, batch):
                self.calls += 1
                return jax.pmap(update)(batch, self.calls)
    """,
    "SHL301 a field that an heir of TrainState adds": """
        from flax.training import train_state
        class State(train_state.TrainState):
            scale: float
        state = State.create(apply_fn=f, params=weights, tx=tx, scale=1.0)
        jax.pmap(update)(jax_utils.replicate(state).replace(scale=2.0))
    """,
    "SHL301 a loss that was brought back to the host": """
        losses = jax.pmap(lambda x: jnp.mean(x))(batch)
        jax.pmap(update)(batch, jax_utils.unreplicate(losses))
    """,
    "SHL304 a restore that a flag turns on by default": """
        from flax.training import checkpoints
        def start(restore=True):
            state = jax_utils.replicate(create())
            if restore:
                state = jax_utils.replicate(checkpoints.restore_checkpoint(folder, state))
            return state
    """,
    "SHL305 an NNX optimiser updates in place": """
        from flax import nnx
        @nnx.pmap(axis_name="batch")
        def step(model, optimiser, batch):
            optimiser.update(model, nnx.grad(loss)(model, batch))
        step(model, nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param), batch)
    """,
    "SHL305 an unchecked shard_map": """
        def step(w, x):
            return w - 0.1 * jax.grad(loss)(w, x)
        specs = dict(in_specs=(P(), P("d")), out_specs=P())
        jax.shard_map(step, mesh=mesh, check_vma=False, **specs)(load(), batch())
    """,
    "SHL305 only the norm of the update is averaged": """
        @functools.partial(jax.pmap, axis_name="i")
        def step(params, state, x):
            updates, state = optax.adam(0.1).update(jax.grad(loss)(params, x), state)
            size = jax.lax.pmean(optax.global_norm(updates), "i")
            return optax.apply_updates(params, updates), state, size
    """,
}

NEAR_MISSES = {
    "SHL301 a Python number under filter_pmap": """
        import equinox as eqx
        eqx.filter_pmap(scale)(batch, 2.0)
    """,
    "SHL301 a number under a whole sharding of jit": """
        mesh = jax.make_mesh((jax.device_count(),), ("d",))
        shardings = (NamedSharding(mesh, P("d")), NamedSharding(mesh, P()))
        jax.jit(scale, in_shardings=shardings)(batch, 0.1)
    """,
    "SHL301 a float option is replicated after a test of its type": """
        parser = argparse.ArgumentParser()
        parser.add_argument("--scale", type=float, default=2.0)
        factor = parser.parse_args().scale
        if isinstance(factor, float):
            factor = jax_utils.replicate(factor)
        jax.pmap(scale)(batch, factor)
    """,
    "SHL301 a 0-d array is broadcast after a test": """
        rate = jnp.zeros(())
        jax.pmap(scale)(batch, jax_utils.replicate(rate) if jnp.isscalar(rate) else rate)
    """,
    "SHL304 only the first round replicates": """
        state = create()
        for batch in batches:
            if is_first(batch):
                state = jax_utils.replicate(state)
            state = jax.pmap(step)(state, batch)
    """,
    "SHL305 an NNX optimiser gets the mean": """
        from flax import nnx
        @nnx.pmap(axis_name="batch")
        def step(model, optimiser, batch):
            optimiser.update(model, jax.lax.pmean(nnx.grad(loss)(model, batch), "batch"))
        step(model, nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param), batch)
    """,
    "SHL305 a checked shard_map sums by itself": """
        def step(w, x):
            return w - 0.1 * jax.grad(loss)(w, x)
        jax.shard_map(step, mesh=mesh, in_specs=(P(), P("d")), out_specs=P())(load(), batch())
    """,
    "SHL305 the new parameters are averaged": """
        @functools.partial(jax.pmap, axis_name="i")
        def step(state, x):
            state = state.apply_gradients(grads=jax.grad(loss)(state.params, x))
            return state.replace(params=jax.lax.pmean(state.params, "i"))
    """,
    "SHL305 the loss is averaged before it is differentiated": """
        @functools.partial(jax.pmap, axis_name="i")
        def step(state, x):
            def loss(params):
                return jax.lax.pmean(model.apply(params, x).mean(), "i")
            return state.apply_gradients(grads=jax.grad(loss)(state.params))
    """,
    "SHL305 the members of an ensemble are stacked": """
        @jax.pmap
        def step(params, x):
            return jax.tree.map(lambda p, g: p - 0.1 * g, params, jax.grad(loss)(params, x))
        step(jnp.stack([start(seed) for seed in seeds]), batch)
    """,
    "SHL305 each device draws its own parameters": """
        @jax.pmap
        def step(state, x):
            return state.apply_gradients(grads=jax.grad(loss)(state.params, x))
        state = jax.pmap(create)(jax.random.split(key, jax.device_count()))
        for batch in batches:
            state = step(state, batch)
    """,
    "SHL305 a library's helper has the gradients first": """
        from parallel import average
        @functools.partial(jax.pmap, axis_name="i")
        def step(state, x):
            return state.apply_gradients(grads=average(jax.grad(loss)(state.params, x)))
    """,
    "SHL305 a helper with many leaves averages": """
        def average(tree):
            return {name: jax.lax.pmean(leaf, "i") for name, leaf in tree.items()}
        @functools.partial(jax.pmap, axis_name="i")
        def step(state, x):
            grads = jax.grad(loss)(state.params, x)
            flat, structure = jax.tree.flatten(average(grads))
            return state.apply_gradients(grads=jax.tree.unflatten(structure, flat))
    """,
    "SHL301 a stranger called pmap": """
        from toolz.sandbox import pmap
        pmap(print)(batch, 3)
    """,
    "SHL301 axes in a constant": """
        AXES = (0,) + (None,) * 2
        jax.pmap(lambda x, a, b: x * a + b, in_axes=AXES)(batch, 1.0, 2.0)
    """,
    "SHL301 axes in spread options": """
        options = dict(axis_name="i", in_axes=(0, None))
        jax.pmap(lambda x, a: x * a, **options)(batch, 1.0)
    """,
    "SHL301 scalar only on the jit path": """
        def run(f, batch, parallel):
            step = jax.pmap(f) if parallel else jax.jit(f)
            rate = 0.1
            if parallel:
                rate = jax_utils.replicate(rate)
            return step(batch, rate)
    """,
    "SHL301 nested axes": """
        step = jax.pmap(lambda batch: batch["x"], in_axes=({"x": 0, "weight": None},))
        step({"x": x, "weight": 0.5})
    """,
    "SHL301 scalar entry popped": """
        step = jax.pmap(lambda batch: batch["x"])
        def run(x):
            batch = {"x": x, "epoch": 3}
            batch.pop("epoch")
            return step(batch)
    """,
    "SHL301 number times an array": """
        step = jax.pmap(lambda x, rate: x * rate)
        step(batch, 0.1 * jnp.ones(jax.local_device_count()))
    """,
    "SHL301 stacked by a tree map": """
        n = jax.local_device_count()
        state = optax.adam(0.1).init(params)
        state = jax.tree.map(lambda leaf: jnp.stack([leaf] * n), state)
        jax.pmap(lambda state, x: x)(state, batch)
    """,
    "SHL301 static field of a struct": """
        from flax import struct
        @struct.dataclass
        class State:
            params: dict
            depth: int = struct.field(pytree_node=False)
        jax.pmap(lambda state: state.params)(State(jax_utils.replicate(params), 3))
    """,
    "SHL301 options replicated in place": """
        step = jax.pmap(lambda x, options: x * options["rate"])
        options = {"rate": 0.1}
        for name in options:
            options[name] = jax_utils.replicate(options[name])
        step(batch, options)
    """,
    "SHL301 attribute replicated by a later method": """
        class Learner:
            def __init__(self, f):
                self.step = jax.pmap(f)
                self.count = 0
                self.spread()
            def spread(self):
                self.count = jax_utils.replicate(self.count)
            def run(self, batch):
                return self.step(batch, self.count)
    """,
    "SHL301 a decorator replicates the arguments": """
        def replicating(f):
            def wrapper(x, rate):
                return f(x, jax_utils.replicate(rate))
            return wrapper
        @replicating
        @jax.pmap
        def step(x, rate):
            return x * rate
        step(batch, 0.1)
    """,
    "SHL301 axes spread from a dictionary of options": """
        OPTIONS = dict(axis_name="batch", in_axes=(0, None))
        step = jax.pmap(update, **OPTIONS)
        step(batch, 0.1)
    """,
    "SHL301 one flag chooses both pmap and replication": """
        def train(batch, parallel):
            rate = 0.1
            if parallel:
                step = jax.pmap(update)
                rate = jax_utils.replicate(rate)
            else:
                step = jax.jit(update)
            return step(batch, rate)
    """,
    "SHL301 a static field of a struct": """
        from flax import struct
        @struct.dataclass
        class State:
            params: dict
            decay: float = struct.field(pytree_node=False, default=0.99)
        step = jax.pmap(update)
        step(State(jax_utils.replicate(params), decay=0.9), batch)
    """,
    "SHL301 a class with its own flattening": """
        @jax.tree_util.register_pytree_node_class
        class Scaled:
            def __init__(self, values, scale):
                self.values, self.scale = values, scale
            def tree_flatten(self):
                return (self.values,), self.scale
            @classmethod
            def tree_unflatten(cls, scale, children):
                return cls(*children, scale)
        jax.pmap(apply)(Scaled(values, 2.0))
    """,
    "SHL301 a leaf is deleted before the call": """
        def run(x):
            batch = dict(x=x, index=0)
            del batch["index"]
            return jax.pmap(update)(batch)
    """,
    "SHL301 options replicated by a comprehension": """
        step = jax.pmap(lambda x, options: x * options["rate"])
        options = {"rate": 0.1, "decay": 0.9}
        options = {k: jnp.full(jax.local_device_count(), v) for k, v in options.items()}
        step(batch, options)
    """,
    "SHL301 sentinel replaced": """
        step = jax.pmap(lambda x, limit: x[:limit])
        def run(batch, limit=-1):
            if limit == -1:
                limit = jnp.ones(jax.local_device_count())
            return step(batch, limit)
        run(batch)
    """,
    "SHL301 a test expects the error": """
        import pytest
        def test_scalars_are_refused():
            with pytest.raises(ValueError):
                jax.pmap(lambda x, y: x * y)(jnp.ones(jax.device_count()), 2.0)
    """,
    "SHL301 the default of a state that JAX made": """
        import flax
        @flax.struct.dataclass
        class State:
            step: int = 0
        def train(state: State, batch):
            return jax.pmap(update)(state.step, batch)
    """,
    "SHL301 a static field of a replicated state is replaced": """
        import flax
        @flax.struct.dataclass
        class State:
            params: dict
            epoch: int = flax.struct.field(pytree_node=False)
        state = jax_utils.replicate(State(init(), 0)).replace(epoch=3)
        jax.pmap(step)(state, batch())
    """,
    "SHL301 an inner function fills the placeholder": """
        def main():
            rate = 0.0
            def load():
                nonlocal rate
                rate = jax_utils.replicate(0.1)
            load()
            jax.pmap(step)(batch(), rate)
    """,
    "SHL301 one flag chooses both the value and the pmap": """
        divide = jax.pmap(lambda total, weight: total / weight)
        class Mean:
            def __init__(self, total, weight, is_spread):
                self.total, self.weight, self._spread = total, weight, is_spread
            @classmethod
            def zeros(cls, total, on_all):
                weight = jax_utils.replicate(0) if on_all else jnp.zeros([])
                return cls(total, weight, on_all)
            def value(self):
                return divide(self.total, self.weight) if self._spread else self.total / self.weight
    """,
    "SHL301 ones times the clock": """
        import time
        jax.pmap(average)(jnp.ones(jax.local_device_count()) * time.time())
    """,
    "SHL301 one attribute picks both pmap and replicate": """
        def create(replicate):
            state = {"step": jnp.array(0)}
            return jax_utils.replicate(state) if replicate else state
        class Trainer:
            def __init__(self, settings):
                self.is_spread = settings.spread
                self.state = create(replicate=self.is_spread)
                self.step = jax.pmap(update) if self.is_spread else jax.jit(update)
            def train(self):
                self.step(self.state)
    """,
    "SHL302 bound method": """
        class Model:
            def __init__(self):
                self.run = jax.pmap(self.apply, in_axes=(None, 0))
            def apply(self, params, x):
                return params * x
    """,
    "SHL303 starred target": """
        first, *others = jax.random.split(key, jax.device_count())
    """,
    "SHL303 a helper forces that many devices": """
        def force(n):
            os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={n}"
        force(4)
        x = jax.device_put_replicated(weights, jax.local_devices())
        jax.pmap(step)(jax.random.split(key, 4), x)
    """,
    "SHL304 first copy taken by a tree map": """
        params = jax_utils.replicate(load())
        params = jax.tree.map(lambda leaf: leaf[0], params)
        params = jax_utils.replicate(params)
    """,
    "SHL304 each round reads a checkpoint into the last state": """
        from flax import serialization
        state = create()
        for data in checkpoints:
            state = serialization.from_bytes(state, data)
            state = jax_utils.replicate(state)
    """,
    "SHL305 gradients summed by a partial": """
        @functools.partial(jax.pmap, axis_name="i")
        def step(params, batch):
            grads = jax.grad(objective)(params, batch)
            grads = jax.tree.map(functools.partial(jax.lax.psum, axis_name="i"), grads)
            return jax.tree.map(lambda p, g: p - 0.1 * g, params, grads)
        step(jax_utils.replicate(params), batch)
    """,
    "SHL305 a dictionary is updated with tangents": """
        @jax.pmap
        def trace(inputs):
            tangents = {}
            tangents.update(zip(names, jax.grad(total)(inputs)))
            return tangents
    """,
    "SHL305 the collective is mapped over the tree": """
        import tree
        @jax.pmap
        def step(params, state, x):
            grads = jax.grad(loss)(params, x)
            if several:
                grads = tree.map_structure(functools.partial(jax.lax.pmean, axis_name="i"), grads)
            return optimiser.update(grads, state)
    """,
    "SHL302 one setting picks the pmap and its caller": """
        def sample(config, step, state):
            if config.model in ["rnn", "lstm"]:
                return step(state)
            elif config.model == "transformer":
                return step(state, 3)
        def main(config, state):
            if config.model in ["transformer", "performer"]:
                step = jax.pmap(attend, in_axes=(0, None))
            else:
                step = unroll
            sample(config, step, state)
    """,
    "SHL301 a mode picks pmap, and the shape of an index": """
        class Sampler:
            def wrap(self, function, mode):
                return jax.pmap(function) if mode == "pmap" else jax.jit(function)
            def index(self):
                if self.mode == "jit":
                    return 0
                return np.zeros(jax.local_device_count())
            def sample(self):
                self.wrap(decode, self.mode)(self.index())
    """,
    "SHL301 a queue's time-out is no default": """
        def fetch(batches, block, timeout):
            return batches.get(block, timeout)
        jax.pmap(update)(fetch(pipeline, True, 1))
    """,
    "SHL303 only a test saves a checkpoint of that size": """
        import store
        def train(step, path):
            steps = jnp.zeros((jax.local_device_count(),))
            jax.pmap(step)(store.load(path).moments, steps)
        # store.py
        @dataclass
        class Saved:
            moments: object
        def save(file, moments):
            pickle.dump(Saved(moments), file)
        def load(file):
            return pickle.load(file)
        # test_store.py
        import store
        def test_save(file):
            store.save(file, jnp.zeros(3))
    """,
    "SHL302 the call that does not fit is in a method that the program never uses": """
        from sampling import Sampler
        if __name__ == "__main__":
            Sampler(step).sample(x)
        # sampling.py
        class Sampler:
            def __init__(self, step):
                self.step = jax.pmap(step, in_axes=(0, None))
            def sample(self, x):
                return self.step(x, 1.0)
            def sample_as_before(self, x):
                return self.step(x, 1.0, x)
        class Other:
            def sample_as_before(self, x):
                return x
    """,
    "SHL305 each device runs a whole fit": """
        def fit(params, optimiser):
            state = optimiser.init(params)
            for _ in range(100):
                updates, state = optimiser.update(jax.grad(loss)(params), state)
                params = optax.apply_updates(params, updates)
            return params
        def fit_all(starts):
            return jax.pmap(functools.partial(fit, optimiser=optax.adam(0.1)))(starts)
    """,
    "SHL301 one comparison decides both the replication and the pmap": """
        class Trainer:
            def __init__(self, step):
                self.devices = count_devices()
                self.step = jax.pmap(step)
            def start(self):
                steps = jnp.zeros(())
                if self.devices > 1:
                    steps = jax_utils.replicate(steps)
                return steps
            def advance(self, steps):
                return steps if self.devices <= 1 else self.step(steps)
            def run(self):
                return self.advance(self.start())
    """,
    "SHL303 each process of a cluster has one device": """
        jax.distributed.initialize()
        jax.pmap(step)(jax_utils.replicate(state), jax.random.split(key, 1))
    """,
    "SHL301 a state is replicated unless a replicated one is restored": """
        from flax.training import checkpoints, train_state
        state = train_state.TrainState.create(apply_fn=model.apply, params=params, tx=tx)
        if resume:
            state = checkpoints.restore_checkpoint(folder, state)
        else:
            state = jax_utils.replicate(state)
        state = jax.pmap(step)(state, batch)
        checkpoints.save_checkpoint(folder, state, 1)
    """,
    "SHL305 the optimiser averages": """
        from functools import partial
        tx = optax.chain(optax.stateless(lambda g, p: jax.lax.pmean(g, "b")), optax.adam(1e-3))
        @partial(jax.pmap, axis_name="b")
        def step(p, o, b):
            g = jax.grad(loss)(p, b)
            u, o = tx.update(g, o)
            return optax.apply_updates(p, u), o
    """,
    "SHL301 a helper replicates when it is given devices": """
        def counters(devices):
            count = jnp.zeros(())
            if devices:
                count = jax_utils.replicate(count)
            return count
        jax.pmap(step)(counters(min(limit, jax.local_device_count())), batch)
    """,
}
