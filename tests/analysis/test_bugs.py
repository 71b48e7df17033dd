"""Bugs in other styles than the fixtures', never run. Each gives the code in its name, once."""

import pytest

from .projects import codes, project

BUGS = {
    "SHL101 type(self) rebuilt from an already strided list": """
        class Files:
            def __init__(self, paths, rank, world_size):
                self.rank, self.world_size = rank, world_size
                self.paths = paths[rank::world_size]
            def __reduce__(self):
                return type(self), (self.paths, self.rank, self.world_size)
    """,
    "SHL101 constructor raises on a preset shard count": """
        class Reader:
            def __init__(self, path, num_shards=1):
                if num_shards != 1:
                    raise ValueError("call shard() instead")
                self.path = path
                self._num_shards = num_shards
            def shard(self):
                self._num_shards = dist.get_world_size()
            def __reduce__(self):
                return self.__class__, (self.path, self._num_shards)
    """,
    "SHL101 setstate runs the slicing constructor again": """
        class Rows:
            def __init__(self, rows, shard_id, num_shards):
                self.shard_id = shard_id
                self.num_shards = num_shards
                self.rows = rows[shard_id::num_shards]
            def __getstate__(self):
                return dict(rows=self.rows, shard_id=self.shard_id, num_shards=self.num_shards)
            def __setstate__(self, state):
                self.__init__(**state)
    """,
    "SHL101 classmethod restorer splits again": """
        class Table:
            def __init__(self, rows, shard_index, num_shards):
                self.shard_index = shard_index
                self.num_shards = num_shards
                self.rows = np.array_split(rows, num_shards)[shard_index]
            @classmethod
            def restore(cls, rows, index, count):
                return cls(rows, index, count)
            def __reduce__(self):
                return self.restore, (self.rows, self.shard_index, self.num_shards)
    """,
    "SHL101 broadcast with the sender's rank": """
        from cursor import Cursor
        box = [Cursor(load()) if dist.get_rank() == 0 else None]
        dist.broadcast_object_list(box, src=0)
        train(box[0].mine())
        # cursor.py
        class Cursor:
            def __init__(self, items):
                self.items = items
                self._rank = dist.get_rank()
                self._world_size = dist.get_world_size()
            def mine(self):
                return self.items[self._rank :: self._world_size]
            def __getstate__(self):
                return {k: v for k, v in vars(self).items() if k != "handle"}
    """,
    "SHL101 modulo filter applied twice": """
        class Urls:
            def __init__(self, urls, rank, world_size):
                self.rank = rank
                self.world_size = world_size
                self.urls = [url for i, url in enumerate(urls) if i % world_size == rank]
            def __reduce_ex__(self, protocol):
                arguments = (self.urls, self.rank, self.world_size)
                return Urls, arguments
    """,
    "SHL101 contiguous chunk cut twice": """
        class Chunk:
            def __init__(self, items, rank, world_size):
                self._rank = rank
                self._world_size = world_size
                share = len(items) // world_size
                items = items[rank * share : (rank + 1) * share]
                self._items = items
            def __reduce__(self):
                return Chunk, (self._items, self._rank, self._world_size)
    """,
    "SHL101 setstate calls the method that cuts the list": """
        class TarShards:
            def __init__(self, urls):
                self.urls = list(urls)
                self.rank = int(os.environ.get("RANK", 0))
                self.world_size = int(os.environ.get("WORLD_SIZE", 1))
                self._setup()
            def _setup(self):
                self.urls = self.urls[self.rank :: self.world_size]
                self._stream = open(self.urls[0], "rb")
            def __getstate__(self):
                state = self.__dict__.copy()
                del state["_stream"]
                return state
            def __setstate__(self, state):
                self.__dict__.update(state)
                self._setup()
    """,
    "SHL101 the whole dictionary given to a constructor without those names": """
        def _rebuild(cls, fields):
            return cls(**fields)
        class Episodes:
            def __init__(self, root, seed=0):
                self.root = root
                self.seed = seed
            def shard(self):
                self._process_index = jax.process_index()
                self._process_count = jax.process_count()
                return self
            def __reduce__(self):
                return _rebuild, (self.__class__, dict(self.__dict__))
    """,
    "SHL101 dataset shard method applied by the constructor": """
        class Wrapped:
            def __init__(self, dataset, shard_id, num_shards):
                self.shard_id, self.num_shards = shard_id, num_shards
                self.dataset = dataset.shard(num_shards=num_shards, index=shard_id)
            def __reduce__(self):
                return self.__class__, (self.dataset, self.shard_id, self.num_shards)
    """,
    "SHL101 saved on rank zero and loaded on all": """
        class Stream:
            def __init__(self, files):
                self.files = files
                self._rank = dist.get_rank()
                self._world_size = dist.get_world_size()
                self._reader = None
            def __iter__(self):
                yield from self.files[self._rank :: self._world_size]
            def __getstate__(self):
                return {**self.__dict__, "_reader": None}
        def save(files, path):
            stream = Stream(files)
            if dist.get_rank() == 0:
                torch.save(stream, path)
            dist.barrier()
            return torch.load(path, weights_only=False)
    """,
    "SHL102 underscore state as the third element": """
        class Feed:
            def __init__(self, path):
                self.path = path
                self._rank = dist.get_rank()
                self._world_size = dist.get_world_size()
            def __reduce__(self):
                return Feed, (self.path,), {"_rank": self._rank, "_world_size": self._world_size}
    """,
    "SHL201 getter kept in a name": """
        import operator
        def offsets(lengths, ids):
            pick = operator.itemgetter(*ids)
            return [0, *itertools.accumulate(np.asarray(pick(lengths)))]
    """,
    "SHL201 array of a map in a property": """
        class Index:
            def __init__(self, documents):
                self._sizes = np.array(map(len, documents))
            @property
            def sizes(self):
                return self._sizes
            def __len__(self):
                return len(self.sizes)
    """,
    "SHL201 array of dictionary keys enumerated": """
        owners = {"a": 0, "b": 1}
        names = np.array(owners.keys())
        for i, name in enumerate(names):
            print(i, name)
    """,
    "SHL201 unpacked full reduction": """
        def centre(points):
            x, y = jnp.mean(points)
            return x, y
    """,
    "SHL201 squeezed predictions extend a list": """
        def predict(model, data):
            out = []
            for x, _ in DataLoader(data, batch_size=32):
                out.extend(model(x).squeeze().cpu().tolist())
            return out
    """,
    "SHL201 genfromtxt in a comprehension": """
        def shards(path):
            return [f"part-{i}" for i in np.genfromtxt(path, dtype=int)]
    """,
    "SHL201 array of a set comprehension": """
        def hosts(devices):
            ids = np.array({d.process_index for d in devices})
            return len(ids)
    """,
    "SHL201 squeezed predictions added to a list": """
        def predict(model, data):
            out = []
            for x, _ in DataLoader(data, batch_size=32):
                out += torch.squeeze(model(x)).tolist()
            return out
    """,
    "SHL201 tensor of a count in another module": """
        from counting import counts
        print(sorted(counts([1, 2])))
        # counting.py
        def counts(batch):
            return torch.tensor(len(batch))
    """,
    "SHL201 array of a zip in a dictionary": """
        def table(xs, ys):
            columns = {"pairs": np.array(zip(xs, ys))}
            for pair in columns["pairs"]:
                print(pair)
    """,
    "SHL201 sum with a dtype only": """
        def report(counts):
            totals = np.sum(counts, dtype=np.int64)
            return dict(zip("abc", totals))
    """,
    "SHL201 lengths of a rank's documents through a package": """
        from packing import offsets
        def build(sizes, rank, world_size):
            ids = list(range(rank, len(sizes), world_size))
            return offsets(sizes, ids)
        # packing/__init__.py
        from ._offsets import offsets
        # packing/_offsets.py
        import operator
        from itertools import accumulate
        def offsets(sizes, ids):
            pick = operator.itemgetter(*ids)
            chosen = np.asarray(pick(sizes))
            return [0, *accumulate(chosen)]
    """,
    "SHL201 scores squeezed in an evaluator's method": """
        class Evaluator:
            def __init__(self, model, data):
                self.model = model
                self.loader = DataLoader(data, batch_size=16)
            def _score(self, batch):
                return self.model(batch["x"]).squeeze().detach().cpu().numpy()
            def run(self):
                scores = []
                with torch.no_grad():
                    for batch in self.loader:
                        scores.extend(self._score(batch))
                return scores
    """,
    "SHL201 weights default to None in a config": """
        from typing import Optional
        @dataclass
        class Blend:
            paths: tuple = ()
            weights: Optional[list] = None
        class Mixer:
            def __init__(self, config):
                self.paths = config.paths
                self.weights = np.array(config.weights)
            def plan(self):
                return {path: weight for path, weight in zip(self.paths, self.weights)}
        Mixer(Blend(paths=("a", "b"))).plan()
    """,
    "SHL201 array of a generator function's result": """
        def _lengths(files):
            for file in files:
                yield os.path.getsize(file)
        def boundaries(files):
            sizes = np.array(_lengths(files))
            return list(itertools.accumulate(sizes, initial=0))
    """,
    "SHL201 ids read from a file by a property": """
        class Manifest:
            def __init__(self, folder, rank):
                self.path = f"{folder}/ids_{rank}.txt"
            @functools.cached_property
            def ids(self):
                return np.loadtxt(self.path, dtype=np.int64)
            def __len__(self):
                return len(self.ids)
    """,
    "SHL202 accumulate over an array of a parameter": """
        def starts(sizes):
            return list(itertools.accumulate(np.array(sizes)))
    """,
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
    "SHL401 upper-case class constant": """
        class Settings:
            BATCH = 30
        def place():
            mesh = Mesh(np.array(jax.devices()), ("data",))
            x = jnp.ones((Settings.BATCH, 8))
            return jax.device_put(x, NamedSharding(mesh, P("data")))
    """,
    "SHL401 dictionary of settings": """
        SETTINGS = {"batch_size": 50, "width": 7}
        def per_rank(settings):
            return settings["batch_size"] // dist.get_world_size()
        loader = DataLoader(data, batch_size=per_rank(SETTINGS))
    """,
    "SHL401 absl flag": """
        from absl import flags
        FLAGS = flags.FLAGS
        flags.DEFINE_integer("batch_size", 100, "")
        def main(_):
            x = np.zeros((FLAGS.batch_size, 3))
            return x.reshape((jax.local_device_count(), -1) + x.shape[1:])
    """,
    "SHL401 tree map over a dictionary": """
        def split(tree):
            n = jax.local_device_count()
            return jax.tree.map(lambda a: a.reshape(n, -1, *a.shape[1:]), tree)
        split({"x": np.zeros((10, 3))})
    """,
    "SHL401 np.split over the devices": """
        def pieces(batch_size=12):
            return np.split(np.random.randn(batch_size, 4), len(jax.devices()))
        pieces()
    """,
    "SHL401 augmented division": """
        parser = argparse.ArgumentParser()
        parser.add_argument("-b", "--batch-size", type=int, default=20)
        args = parser.parse_args()
        args.batch_size //= int(os.environ["WORLD_SIZE"])
        loader = DataLoader(data, batch_size=args.batch_size)
    """,
    "SHL401 check of another quantity": """
        def run(batch_size, steps):
            assert steps % 10 == 0
            mesh = jax.make_mesh((jax.device_count(),), ("x",))
            return jnp.zeros((batch_size, 4), device=NamedSharding(mesh, P("x")))
        run(batch_size=3, steps=100)
    """,
    "SHL401 a flag reaches a prefetching generator": """
        from absl import app, flags
        from pipeline import batches
        FLAGS = flags.FLAGS
        flags.DEFINE_integer("eval_batch_size", 10, "Examples in a batch.")
        def main(_):
            for batch in batches(load(), FLAGS.eval_batch_size):
                print(batch.shape)
        app.run(main)
        # pipeline.py
        def batches(data, size):
            sharding = NamedSharding(Mesh(np.array(jax.devices()), ("data",)), P("data"))
            for start in range(0, len(data) - size + 1, size):
                yield jax.device_put(data[start : start + size], sharding)
    """,
    "SHL401 a dummy input for a sharded initialisation": """
        from jax.experimental import mesh_utils
        class Trainer:
            def __init__(self, model):
                devices = mesh_utils.create_device_mesh((jax.device_count(), 1))
                self.mesh = Mesh(devices, axis_names=("data", "model"))
                self.rows = NamedSharding(self.mesh, P("data", None))
                self.model = model
            def init(self, key):
                dummy = jnp.ones((1, 128), jnp.int32)
                return self.model.init(key, jax.device_put(dummy, self.rows))
    """,
    "SHL401 a nested config divided by the world size": """
        from dataclasses import dataclass, field
        @dataclass
        class DataConfig:
            global_batch_size: int = 100
        @dataclass
        class Config:
            data: DataConfig = field(default_factory=DataConfig)
        def make_loader(config: Config, data):
            local = config.data.global_batch_size // dist.get_world_size()
            return DataLoader(data, batch_size=local)
        make_loader(Config(), data)
    """,
    "SHL401 three prompts are tokenized and sharded": """
        from flax.training.common_utils import shard
        def generate(pipeline, params):
            num_samples = 3
            prompts = ["a photo of an astronaut"] * num_samples
            ids = pipeline.prepare_inputs(prompts)
            return pipeline(shard(ids), params, jit=True)
    """,
    "SHL401 a replay buffer sample is put on all devices": """
        class Buffer:
            def __init__(self, observations):
                self.observations = observations
            def sample(self, batch_size):
                ids = np.random.randint(0, len(self.observations), size=batch_size)
                return {"observations": self.observations[ids]}
        def train(observations):
            sharding = NamedSharding(jax.make_mesh((len(jax.devices()),), ("d",)), P("d"))
            buffer = Buffer(observations)
            return jax.device_put(buffer.sample(250), sharding)
    """,
    "SHL401 a class constant and a sharding property": """
        class Server:
            MAX_BATCH = 3
            def __init__(self):
                self.mesh = jax.make_mesh((jax.device_count(),), ("data",))
            @property
            def sharding(self):
                return NamedSharding(self.mesh, P("data"))
            def warm_up(self, f):
                step = jax.jit(f, in_shardings=(None, self.sharding))
                step(self.params, jnp.zeros((self.MAX_BATCH, 128)))
    """,
    "SHL403 thirty-two rows": """
        from flax.training import common_utils
        batch_size = 32
        common_utils.shard(np.ones((batch_size, 2)))
    """,
    "SHL501 frombuffer with a count": """
        def total(name, n):
            try:
                shm = SharedMemory(name, True, n * 4)
            except OSError:
                shm = SharedMemory(name, False, n * 4)
            result = np.frombuffer(shm.buf, np.float32, count=n).sum()
            shm.unlink()
            return result
    """,
    "SHL501 subclass views what its base opened": """
        from base import Block
        class Grid(Block):
            def total(self, rows):
                return np.ndarray((rows, 4), dtype="f4", buffer=self.shm.buf).sum()
        # base.py
        class Block:
            def __init__(self, name, size):
                try:
                    self.shm = SharedMemory(name=name, create=True, size=size)
                except FileExistsError:
                    self.shm = SharedMemory(name=name)
            def free(self):
                self.shm.unlink()
    """,
    "SHL501 suppressed creation": """
        import contextlib
        def counters(name):
            with contextlib.suppress(FileExistsError):
                SharedMemory(name, create=True, size=800)
            shm = SharedMemory(name)
            print(np.ndarray((100,), np.int64, shm.buf).sum())
            shm.unlink()
    """,
    "SHL501 size is only logged": """
        def total(name, shape, size):
            try:
                shm = SharedMemory(name=name)
                print("reusing", shm.size, "bytes")
            except FileNotFoundError:
                shm = SharedMemory(name=name, create=True, size=size)
            result = np.ndarray(shape, buffer=shm.buf).sum()
            shm.unlink()
            return result
    """,
    "SHL501 failed create ignored": """
        def total(name, n):
            try:
                SharedMemory(name, create=True, size=n * 8)
            except FileExistsError:
                pass
            shm = SharedMemory(name)
            result = np.ndarray((n,), buffer=shm.buf).sum()
            shm.unlink()
            return result
    """,
    "SHL501 a context manager yields a reused segment": """
        import contextlib
        @contextlib.contextmanager
        def segment(name, size):
            try:
                shm = SharedMemory(name, True, size)
            except OSError:
                shm = SharedMemory(name, False)
            try:
                yield shm
            finally:
                shm.unlink()
        def total(n):
            with segment("totals", 4 * n) as shm:
                return float(np.frombuffer(shm.buf, dtype=np.float32, count=n).sum())
    """,
    "SHL501 segments in a dictionary by field": """
        class Rollouts:
            def __init__(self, shapes):
                self.blocks, self.arrays = {}, {}
                for key, shape in shapes.items():
                    try:
                        self.blocks[key] = SharedMemory(key, True, int(np.prod(shape)) * 8)
                    except FileExistsError:
                        self.blocks[key] = SharedMemory(key)
                    self.arrays[key] = np.ndarray(shape, buffer=self.blocks[key].buf)
            def close(self):
                for block in self.blocks.values():
                    block.unlink()
    """,
    "SHL501 a wrapper class exposes the buffer": """
        from shared import Memory
        class Counters:
            def __init__(self, name, n):
                self.memory = Memory(name, n * 8)
                self.values = np.ndarray(n, buffer=self.memory.buf, dtype=np.int64)
        # shared/__init__.py
        from shared.memory import Memory
        # shared/memory.py
        import atexit
        from multiprocessing.shared_memory import SharedMemory as Builtin
        class Memory:
            def __init__(self, name, size):
                try:
                    shm = Builtin(name, True, size)
                    atexit.register(shm.unlink)
                except FileExistsError:
                    shm = Builtin(name, False, size)
                self.shm = shm
            @property
            def buf(self):
                return self.shm.buf
    """,
    "SHL502 list of segments only closed": """
        def run(n):
            blocks = [SharedMemory(create=True, size=64) for _ in range(n)]
            for block in blocks:
                block.close()
    """,
    "SHL502 closing does not unlink": """
        from contextlib import closing
        def run(payload):
            with closing(SharedMemory(create=True, size=len(payload))) as shm:
                shm.buf[:] = payload
    """,
    "SHL502 atexit only closes": """
        import atexit
        shm = SharedMemory("board", True, 1024)
        atexit.register(shm.close)
    """,
    "SHL502 only a file is unlinked": """
        class Store:
            def __init__(self, lock_path):
                self.lock_path = lock_path
                self.shm = SharedMemory(create=True, size=64)
            def __del__(self):
                self.shm.close()
                os.unlink(self.lock_path)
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
    "SHL402 loader straight into shard": """
        from flax.training.common_utils import shard
        for x, y in DataLoader(data, batch_size=8 * jax.device_count()):
            step(shard(x.numpy()))
    """,
    "SHL502 only a lock file is unlinked": """
        from pathlib import Path
        class Store:
            def __init__(self, size):
                self.lock = Path("store.lock")
                self.shm = SharedMemory(create=True, size=size)
            def close(self):
                self.shm.close()
                self.lock.unlink()
    """,
    "SHL502 the name goes through a queue to a consumer that closes": """
        def produce(queue, payload):
            shm = SharedMemory(create=True, size=len(payload))
            shm.buf[:] = payload
            queue.put(shm.name)
            shm.close()
        def consume(queue):
            shm = SharedMemory(name=queue.get())
            payload = bytes(shm.buf)
            shm.close()
            return payload
    """,
    "SHL502 one of two segments is forgotten": """
        class Buffers:
            def __init__(self):
                self.obs = SharedMemory(create=True, size=64)
                self.act = SharedMemory(create=True, size=64)
            def close(self):
                self.obs.close()
                self.act.close()
                self.obs.unlink()
    """,
    "SHL503 view of a temporary handle": """
        def read(name):
            return np.ndarray((4,), buffer=SharedMemory(name).buf)
        print(read("board")[0])
    """,
    "SHL601 short-circuit test of the environment": """
        def log(step, loss):
            if step % 10 == 0 and int(os.environ["RANK"]) == 0:
                dist.all_reduce(loss)
    """,
    "SHL601 others return early": """
        def save(model):
            if dist.get_rank():
                return
            torch.save(model.state_dict(), "model.pt")
            dist.barrier()
    """,
    "SHL601 a decorator keeps validation on the main rank": """
        def main_only(f):
            @functools.wraps(f)
            def wrapper(*args, **kwargs):
                if dist.get_rank() == 0:
                    return f(*args, **kwargs)
            return wrapper
        @main_only
        def report(loss):
            dist.all_reduce(loss)
            print(loss)
        report(loss)
    """,
    "SHL602 progress bar": """
        def train(steps):
            if jax.process_index() == 0:
                bar = make_bar(steps)
            for _ in range(steps):
                bar.update(1)
    """,
    "SHL603 torch.device with an index": """
        def place(model):
            return model.to(torch.device("cuda", dist.get_rank()))
    """,
    "SHL603 a context object keeps the global rank": """
        @dataclass
        class Context:
            rank: int
            local_rank: int
        def setup():
            dist.init_process_group("nccl")
            return Context(int(os.environ["RANK"]), int(os.environ["LOCAL_RANK"]))
        def main(model):
            context = setup()
            model.to(f"cuda:{context.rank}")
    """,
    "SHL604 method of a DataParallel model": """
        class Net(torch.nn.Module):
            def encode(self, x):
                return x
        net = Net()
        if torch.cuda.device_count() > 1:
            net = torch.nn.DataParallel(net)
        net.encode(batch)
    """,
    "SHL701 while loop": """
        def fit(data, epochs):
            loader = DataLoader(data, sampler=DistributedSampler(data))
            epoch = 0
            while epoch < epochs:
                for batch in loader:
                    step(batch)
                epoch += 1
    """,
    "SHL701 loaders kept in a dictionary by phase": """
        def loaders(data):
            return {"train": DataLoader(data, sampler=DistributedSampler(data))}
        def fit(data, epochs):
            by_phase = loaders(data)
            for epoch in range(epochs):
                for batch in by_phase["train"]:
                    batch.sum().backward()
    """,
    "SHL702 conditional sampler": """
        def make(data):
            sampler = DistributedSampler(data) if dist.is_initialized() else None
            return DataLoader(data, 8, True, sampler)
    """,
    "SHL702 the sampler comes in spread options": """
        def make(data, distributed):
            options = {"batch_size": 8, "shuffle": True}
            if distributed:
                options["sampler"] = DistributedSampler(data)
            return DataLoader(data, **options)
    """,
    "SHL703 lines of a file": """
        class Lines(torch.utils.data.IterableDataset):
            def __iter__(self):
                with open("corpus.txt") as file:
                    yield from file
        loader = DataLoader(Lines(), num_workers=4)
    """,
    "SHL101 partial hands the count to a strict subclass": """
        from base import Source
        class Remote(Source):
            def __init__(self, url, num_shards=None):
                assert num_shards is None, "the server shards"
                super().__init__(url, dist.get_world_size())
        # base.py
        class Source:
            def __init__(self, url, num_shards):
                self.url = url
                self._num_shards = num_shards
            def __reduce__(self):
                build = functools.partial(type(self), num_shards=self._num_shards)
                return build, (self.url,)
    """,
    "SHL201 accumulate with a function and an initial value": """
        from itertools import accumulate as running
        from operator import add, itemgetter
        class Split:
            def __init__(self, lengths, ids):
                self.lengths = np.array(itemgetter(*ids)(lengths), dtype=np.int64)
            def starts(self):
                return list(running(self.lengths, add, initial=0))
    """,
    "SHL201 gathered values squeezed": """
        def collect(accelerator, losses):
            gathered = accelerator.gather(losses).squeeze()
            return [loss.item() for loss in gathered]
    """,
    "SHL201 missing entry wrapped": """
        def lengths(meta):
            if "lengths" not in meta:
                return None
            return meta["lengths"]
        def starts(meta):
            return list(itertools.accumulate(np.asarray(lengths(meta))))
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
    "SHL401 ConfigDict in another module": """
        from flax.training.common_utils import shard
        from defaults import get_config
        def train(config):
            for batch in DataLoader(data, batch_size=config.batch_size, drop_last=True):
                step(shard(batch))
        train(get_config())
        # defaults.py
        import ml_collections
        def get_config():
            config = ml_collections.ConfigDict()
            config.batch_size = 50
            return config
    """,
    "SHL401 rows drawn at random": """
        BATCH = 10
        sharding = NamedSharding(Mesh(jax.devices(), "x"), P("x"))
        def sample(data, rng):
            ids = rng.integers(0, len(data), size=BATCH)
            return jax.device_put(data[ids], sharding)
    """,
    "SHL401 mesh from mesh_utils": """
        from jax.experimental import mesh_utils
        mesh = Mesh(mesh_utils.create_device_mesh((jax.device_count(), 1)), ("data", "model"))
        x = jax.random.normal(jax.random.key(0), (6, 128))
        jax.device_put(x, NamedSharding(mesh, P("data", None)))
    """,
    "SHL401 world size from the environment": """
        BATCH_SIZE = 20
        world_size = int(os.environ.get("WORLD_SIZE", 1))
        loader = DataLoader(data, batch_size=BATCH_SIZE // world_size)
    """,
    "SHL501 torch view reshaped": """
        def total(name, rows):
            try:
                shm = SharedMemory(name, create=True, size=rows * 16)
            except FileExistsError:
                shm = SharedMemory(name)
            result = torch.frombuffer(shm.buf, dtype=torch.float32).view(rows, 4).sum()
            shm.unlink()
            return result
    """,
    "SHL502 made by a factory and closed by its caller": """
        from blocks import allocate
        block = allocate(64)
        try:
            block.buf[0] = 1
        finally:
            block.close()
        # blocks.py
        def allocate(size):
            return SharedMemory(create=True, size=size)
    """,
    "SHL502 workers attach and close": """
        import multiprocessing
        def work(name):
            shm = SharedMemory(name)
            shm.buf[0] = 1
            shm.close()
        def main():
            shm = SharedMemory(create=True, size=64)
            with multiprocessing.Pool(2) as pool:
                pool.map(work, [shm.name] * 2)
            shm.close()
    """,
    "SHL201 squeezed indices of a shard": """
        def per_device(x):
            for part in np.array_split(x, jax.local_device_count()):
                first, *rest = np.squeeze(part)
                print(first, rest)
    """,
    "SHL201 a count gathered as a plain tensor": """
        def offsets(local):
            size = torch.tensor(local.shape[0], device=local.device)
            dist.all_reduce(size)
            return list(itertools.accumulate(size.tolist()))
    """,
    "SHL201 torch tolist chain": """
        def predict(model, data):
            out = []
            for x in DataLoader(data, batch_size=8):
                out.extend(
                    model(x)
                    .squeeze()  # drop the class axis
                    .tolist()
                )
            return out
    """,
    "SHL101 a rejected keyword": """
        def _build(cls, kwargs):
            return cls(**kwargs)
        class Reader:
            def __init__(self, path):
                self.path = path
                self._rank = dist.get_rank()
            def __reduce__(self):
                return _build, (Reader, {'path': self.path, '_rank': self._rank})
    """,
    "SHL701 a subclass of the sampler": """
        class Buckets(torch.utils.data.DistributedSampler):
            pass
        loader = DataLoader(data, sampler=Buckets(data))
        for epoch in range(3):
            for batch in loader:
                step(batch)
    """,
    "SHL701 the epoch is set once": """
        sampler = torch.utils.data.DistributedSampler(data)
        sampler.set_epoch(0)
        loader = DataLoader(data, sampler=sampler)
        for epoch in range(3):
            for batch in loader:
                step(batch)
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
    "SHL305 only the normaliser is summed": """
        @jax.pmap
        def step(state, batch):
            def loss(params):
                return model(params, batch).sum() / jax.lax.psum(batch.mask.sum(), "batch")
            return state.apply_gradients(grads=jax.grad(loss)(state.params))
    """,
    "SHL402 only training repeats and drops": """
        import tensorflow as tf
        def batches(data, size, train):
            if train:
                data = data.repeat()
            for x in data.batch(size, drop_remainder=train):
                yield x.reshape((jax.local_device_count(), -1, 3))
        batches(load(), size(), train=False)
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
    "SHL501 a helper is told to create, and then not to": """
        def segment(name, size, create):
            return SharedMemory(name, create=create, size=size)
        def table(name, rows):
            try:
                shm = segment(name, rows * 8, True)
            except FileExistsError:
                shm = segment(name, rows * 8, False)
            return shm, np.ndarray((rows,), np.int64, buffer=shm.buf)
    """,
    "SHL501 created only if its file is missing": """
        def table(name, rows):
            shm = SharedMemory(name, create=not os.path.exists("/dev/shm/" + name), size=rows * 8)
            return shm, np.ndarray((rows,), np.int64, buffer=shm.buf)
    """,
    "SHL301 a sweep over linspace": """
        for temperature in np.linspace(1.5, 3.5, 3):
            jax.pmap(relax)(spins(), 1 / temperature)
    """,
    "SHL303 keys are split in a helper": """
        def keys(seed):
            return jax.random.split(jax.random.key(seed), jax.local_device_count())
        first, second = keys(0)
    """,
    "SHL401 rows of a table of indices": """
        from flax.training.common_utils import shard
        def batches(data, size):
            steps = len(data["ids"]) // size
            for chosen in np.arange(steps * size).reshape((steps, size)):
                yield {key: column[chosen] for key, column in data.items()}
        for batch in batches(load(), 6):
            shard(batch)
    """,
    "SHL401 an eager sharding constraint": """
        def place(x, mesh):
            return jax.lax.with_sharding_constraint(x, NamedSharding(mesh, P("data")))
        place(jnp.linspace(0, 1, 25), Mesh(jax.devices(), ("data",)))
    """,
    "SHL401 rank and size are read together": """
        def local_queries(batch_size):
            me, everyone = dist.get_rank(), dist.get_world_size()
            return torch.empty(batch_size // everyone, 8)
        local_queries(10)
    """,
    "SHL401 noise is added to one field": """
        def members(field, count):
            return field + np.random.normal(size=(count, *field.shape))
        sharding = NamedSharding(Mesh(jax.devices(), ("x",)), P("x"))
        jax.device_put(members(np.zeros((8, 16)), 51), sharding)
    """,
    "SHL401 random tokens are viewed by rank": """
        prompts = torch.randint(100, (6, 5))
        prompts.view(dist.get_world_size(), -1, 5)
    """,
    "SHL101 the copy reads its rank only if it has none": """
        class Cursor:
            def __init__(self, items):
                self.items = items
                self.rank, self.world_size = dist.get_rank(), dist.get_world_size()
            def __getstate__(self):
                return dict(vars(self))
            def __setstate__(self, state):
                vars(self).update(state)
                if self.rank is None:
                    self.rank = dist.get_rank()
        box = [Cursor(load()) if dist.get_rank() == 0 else None]
        dist.broadcast_object_list(box)
    """,
    "SHL101 a data-parallel rank is applied twice": """
        class Files:
            def __init__(self, files, dp_rank, dp_size):
                self.dp_rank, self.dp_size = dp_rank, dp_size
                self.files = files[dp_rank::dp_size]
            def __reduce__(self):
                return Files, (self.files, self.dp_rank, self.dp_size)
    """,
    "SHL603 the rank modulo the size of the job": """
        torch.cuda.set_device(dist.get_rank() % dist.get_world_size())
    """,
    "SHL602 a script that starts the job through a helper": """
        import tools
        def main():
            tools.prepare()
            scores = tools.evaluate()
            print(scores[0])
        if __name__ == "__main__":
            main()
        # tools.py
        def start():
            dist.init_process_group()
        def prepare():
            start()
        def evaluate():
            if not dist.is_initialized() or dist.get_rank() == 0:
                return measure()
            return None
    """,
    "SHL601 the file's other barriers are paired among themselves": """
        def load():
            if dist.get_rank() != 0:
                dist.barrier()
            download()
            if dist.get_rank() == 0:
                dist.barrier()
        def train():
            if dist.get_rank() == 0:
                evaluate()
                dist.barrier()
    """,
    "SHL602 the other ranks run off the end of a function": """
        def evaluate():
            if dist.get_rank() == 0:
                return measure()
        loss, accuracy = evaluate()
    """,
    "SHL602 the other ranks return early, and the result is compared": """
        def evaluate():
            if dist.get_rank() != 0:
                return
            return measure()
        def train(best):
            score = evaluate()
            if score > best:
                save()
        train(0.0)
    """,
    "SHL201 a squeezed batch is clamped": """
        def evaluate(model, data):
            for names, images in DataLoader(data, batch_size=8):
                scores = model(images).squeeze()
                print(dict(zip(names, scores.clamp(0, 1).tolist())))
    """,
    "SHL201 the matches are squeezed": """
        for row in torch.nonzero(scores > 0.5).squeeze():
            keep(row)
    """,
    "SHL201 the project writes the file that it names": """
        def save(root, sizes):
            np.savetxt(root / "sizes.txt", sizes)
        def count(root):
            return len(np.loadtxt(root / "sizes.txt"))
    """,
    "SHL305 the parameters are copied by stacking": """
        @jax.pmap
        def update(params, xs):
            return jax.tree.map(lambda p, g: p - 0.01 * g, params, jax.grad(loss)(params, xs))
        params = jax.tree.map(lambda leaf: jnp.stack([leaf] * jax.local_device_count()), start)
        update(params, xs)
    """,
    "SHL401 a remainder by the rows of an array is no check": """
        from flax.training.common_utils import shard
        def repeat(prompt, latents):
            assert len(prompt) % latents.shape[0] == 0
        def main(tokenizer):
            prompt = ["a cat"] * 6
            shard(tokenizer(prompt).input_ids)
    """,
    "SHL503 a spawned process object holds the view": """
        import multiprocessing
        class Worker(multiprocessing.Process):
            def __init__(self, name):
                self.segment = SharedMemory(name)
                self.rows = np.ndarray((4,), np.float32, buffer=self.segment.buf)
        multiprocessing.set_start_method("spawn")
    """,
    "SHL601 only the main process prepares the model": """
        from accelerate import Accelerator
        def main(model):
            accelerator = Accelerator()
            if accelerator.is_main_process:
                model = accelerator.prepare(model)
    """,
    "SHL602 updated in a loop": """
        ema = None
        if dist.get_rank() == 0:
            ema = Average()
        for batch in batches:
            ema.update(batch)
    """,
    "SHL604 Accelerate prepared the model": """
        def main(accelerator, unet, loader):
            optimizer = torch.optim.SGD(unet.parameters())
            unet, optimizer, loader = accelerator.prepare(unet, optimizer, loader)
            print(loader.dataset, unet.config)
    """,
    "SHL604 wrapped by a helper and read behind another test": """
        def wrap(model):
            return DDP(model)
        def main(model, last_epoch):
            model = wrap(model)
            if last_epoch:
                print(model.names)
        def other_script(detector, names):
            detector = wrap(detector)
            detector.names = names
    """,
    "SHL701 the class is chosen, and the loader restarted": """
        def train(data, options):
            kind = RandomSampler if options.alone else torch.utils.data.DistributedSampler
            loader = DataLoader(data, sampler=kind(data))
            batches = iter(loader)
            for _ in range(1000):
                try:
                    step(next(batches))
                except StopIteration:
                    batches = iter(loader)
    """,
    "SHL701 shuffling is an option, and the loader keeps state": """
        from torchdata.stateful_dataloader import StatefulDataLoader
        def train(data, options):
            sampler = DistributedSampler(data, shuffle=options["shuffle"])
            loader = StatefulDataLoader(data, sampler=sampler)
            for epoch in range(9):
                for batch in loader:
                    step(batch)
    """,
    "SHL702 torch comes by a star import": """
        from helpers import *
        DataLoader(data, shuffle=True, sampler=td.DistributedSampler(data))
        # helpers.py
        import torch.utils.data as td
    """,
    "SHL703 a generator is sliced by rank only": """
        from torch.utils.data import IterableDataset
        class Windows(IterableDataset):
            def __iter__(self):
                windows = (self.tokens[i : i + 4] for i in range(0, len(self.tokens), 4))
                return itertools.islice(windows, self.rank, None, self.world_size)
        DataLoader(Windows(), num_workers=2)
    """,
    "SHL101 asdict carries fields that the constructor does not take": """
        import dataclasses
        def build(values):
            return Plan(**values)
        @dataclass
        class Plan:
            tasks: list
            process_index: int = dataclasses.field(init=False)
            def __post_init__(self):
                self.process_index = jax.process_index()
            def __reduce__(self):
                return build, (dataclasses.asdict(self),)
    """,
    "SHL101 setstate spreads everything into the constructor": """
        class Rows:
            def __init__(self, rows, **unknown):
                if unknown:
                    raise TypeError(unknown)
                self.rows, self.rank, self.world_size = rows, dist.get_rank(), dist.get_world_size()
            def __getstate__(self):
                return dict(vars(self))
            def __setstate__(self, state):
                self.__init__(**state)
    """,
    "SHL101 a lone rank is added to the seed twice": """
        class Masker:
            def __init__(self, seed, rank):
                self.rank = rank
                self.seed = seed + rank
            def __reduce__(self):
                return Masker, (self.seed, self.rank)
    """,
    "SHL101 a tuple of state is chunked again": """
        class Bank:
            def __init__(self, rows, rank, world_size):
                self.rank, self.world_size = rank, world_size
                self._load(rows)
            def _load(self, rows):
                self.rows = rows.chunk(self.world_size)[self.rank]
            def __getstate__(self):
                return self.rows, self.rank, self.world_size
            def __setstate__(self, state):
                rows, self.rank, self.world_size = state
                self._load(rows)
    """,
    "SHL201 a norm is handed to a helper": """
        def factors(norms):
            return [1 / norm for norm in norms]
        factors(np.linalg.norm(gradients))
    """,
    "SHL201 a loss is averaged by default": """
        import torch.nn.functional as F
        def hardest(ids, losses):
            return sorted(zip(losses, ids))
        losses = F.cross_entropy(logits, labels)
        hardest(range(8), losses.detach())
    """,
    "SHL201 a module keeps a number as a tensor": """
        class Patches(torch.nn.Module):
            def __init__(self, size=4):
                self.size_of_patch = torch.as_tensor(size)
            def forward(self, images):
                height, width = self.size_of_patch
    """,
    "SHL401 the shardings of jit skip a static argument": """
        rows = NamedSharding(Mesh(jax.devices(), ("d",)), P("d"))
        jax.jit(scale, static_argnums=0, in_shardings=(rows,))(2, jnp.zeros((6, 3)))
    """,
}


@pytest.mark.parametrize("name", BUGS)
def test_bug_is_found(name):
    assert codes(project(BUGS[name])) == name.split()[:1]
