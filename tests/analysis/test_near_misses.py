"""Correct programs that look like the bug in their name, never run. No rule may report one."""

import pytest

from .projects import codes, project

NEAR_MISSES = {
    "SHL101 the whole list is pickled": """
        class Files:
            def __init__(self, paths, rank, world_size):
                self.rank, self.world_size, self.everything = rank, world_size, paths
                self.paths = paths[rank::world_size]
            def __reduce__(self):
                return type(self), (self.everything, self.rank, self.world_size)
    """,
    "SHL101 slice taken when iterating": """
        class Rows:
            def __init__(self, rows, shard_id, num_shards):
                assert 0 <= shard_id < num_shards
                self.rows, self.shard_id, self.num_shards = rows, shard_id, num_shards
            def __iter__(self):
                return iter(self.rows[self.shard_id :: self.num_shards])
            def __reduce__(self):
                return Rows, (self.rows, self.shard_id, self.num_shards)
    """,
    "SHL101 setstate bypasses the constructor": """
        class Rows:
            def __init__(self, rows, shard_id, num_shards):
                self.shard_id = shard_id
                self.num_shards = num_shards
                self.rows = rows[shard_id::num_shards]
            def __getstate__(self):
                return self.__dict__.copy()
            def __setstate__(self, state):
                self.__dict__.update(state)
    """,
    "SHL101 constructor rejects only nonsense": """
        class Reader:
            def __init__(self, path, num_shards=1):
                if num_shards < 1:
                    raise ValueError(num_shards)
                self.path = path
                self.num_shards = num_shards
            def __reduce__(self):
                return self.__class__, (self.path, self.num_shards)
    """,
    "SHL101 broadcast and recomputed": """
        class Cursor:
            def __init__(self, items):
                self.items = items
                self._locate()
            def _locate(self):
                self._rank = dist.get_rank()
                self._world_size = dist.get_world_size()
            def __getstate__(self):
                return dict(vars(self))
            def __setstate__(self, state):
                vars(self).update(state)
                self._locate()
        box = [Cursor(load()) if dist.get_rank() == 0 else None]
        dist.broadcast_object_list(box, src=0)
    """,
    "SHL101 a flag stops the second slicing": """
        class Files:
            def __init__(self, paths, rank, world_size, is_split=False):
                self.rank = rank
                self.world_size = world_size
                self.paths = paths if is_split else paths[rank::world_size]
            def __reduce__(self):
                return Files, (self.paths, self.rank, self.world_size, True)
    """,
    "SHL101 rebuilt without the constructor": """
        import copyreg
        class Prompts:
            def __init__(self, prompts, rank, world_size):
                self.rank, self.world_size = rank, world_size
                self.prompts = prompts[rank::world_size]
            def __reduce__(self):
                return copyreg.__newobj__, (type(self),), self.__dict__
    """,
    "SHL101 the copy is told that it is alone": """
        class Prompts:
            def __init__(self, prompts, rank=0, world_size=1):
                self.rank, self.world_size = rank, world_size
                self.prompts = prompts[rank::world_size]
            def __reduce__(self):
                return Prompts, (self.prompts,), {"rank": self.rank, "world_size": self.world_size}
    """,
    "SHL101 a marker in the state prevents a second cut": """
        class Urls:
            def __init__(self, urls, rank, world_size):
                self.urls, self.rank, self.world_size = urls, rank, world_size
                self._is_split = False
                self._prepare()
            def _prepare(self):
                if not self._is_split:
                    self.urls = self.urls[self.rank :: self.world_size]
                    self._is_split = True
                self._file = open(self.urls[0])
            def __getstate__(self):
                return {k: v for k, v in self.__dict__.items() if k != "_file"}
            def __setstate__(self, state):
                self.__dict__.update(state)
                self._prepare()
    """,
    "SHL101 an error that reports its rank": """
        class WorkerFailed(Exception):
            def __init__(self, rank, world_size, reason):
                if not 0 <= rank < world_size:
                    raise ValueError(rank)
                super().__init__(f"rank {rank}/{world_size}: {reason}")
                self.rank, self.world_size, self.reason = rank, world_size, reason
            def __reduce__(self):
                return WorkerFailed, (self.rank, self.world_size, self.reason)
        def report(reason):
            failures = [None] * dist.get_world_size()
            mine = WorkerFailed(dist.get_rank(), dist.get_world_size(), reason)
            dist.all_gather_object(failures, mine)
            return failures
    """,
    "SHL101 keys popped in a loop over a class constant": """
        class Stream:
            _LOCAL = ("_rank", "_world_size")
            def __init__(self, files):
                self.files = files
                self._locate()
            def _locate(self):
                self._rank, self._world_size = dist.get_rank(), dist.get_world_size()
            def __iter__(self):
                yield from self.files[self._rank :: self._world_size]
            def __getstate__(self):
                state = vars(self).copy()
                for key in self._LOCAL:
                    state.pop(key, None)
                return state
            def __setstate__(self, state):
                vars(self).update(state)
                self._locate()
        box = [Stream(["a", "b"])]
        dist.broadcast_object_list(box)
    """,
    "SHL102 rank of a factorisation": """
        class LowRank:
            def __init__(self, matrix, rank):
                self._rank = rank
                self._basis = matrix[:, :rank]
            def __reduce__(self):
                return LowRank, (self._basis, self._rank)
    """,
    "SHL201 single index handled first": """
        import operator
        def offsets(lengths, ids):
            if len(ids) == 1:
                return [lengths[ids[0]]]
            return list(itertools.accumulate(np.array(operator.itemgetter(*ids)(lengths))))
    """,
    "SHL201 reduction over one axis": """
        def centre(points):
            x, y = jnp.mean(points, 0)
            low, high = points.min(axis=0)
            return x, y, low, high
    """,
    "SHL201 flattened after the squeeze": """
        def predict(model, data):
            out = []
            for x, _ in DataLoader(data, batch_size=32):
                out.extend(model(x).squeeze().view(-1).tolist())
            return out
    """,
    "SHL201 repaired behind an ndim test": """
        def shards(path):
            ids = np.loadtxt(path, dtype=int)
            if ids.ndim == 0:
                ids = ids[None]
            return [f"part-{i}" for i in ids]
    """,
    "SHL201 None replaced by a list": """
        def starts(sizes=None):
            sizes = sizes or [1]
            return [size for size in np.array(sizes)]
        starts()
    """,
    "SHL201 sorted set": """
        def hosts(devices):
            return len(np.array(sorted({d.process_index for d in devices})))
    """,
    "SHL201 a stranger's max": """
        class Box:
            def max(self):
                return 1, 2
        x, y = Box().max()
    """,
    "SHL201 number wrapped by an isinstance test": """
        def starts(sizes=4):
            if isinstance(sizes, int):
                sizes = [sizes]
            return list(zip(np.array(sizes), "ab"))
        starts()
    """,
    "SHL201 getter of two items": """
        from operator import itemgetter
        def ends(lengths):
            return list(itertools.accumulate(np.array(itemgetter(0, -1)(lengths))))
    """,
    "SHL201 array of a list made from the getter": """
        from operator import itemgetter
        def starts(lengths, ids):
            picked = itemgetter(*ids)(lengths)
            if not isinstance(picked, tuple):
                picked = (picked,)
            return list(itertools.accumulate(np.array(picked)))
    """,
    "SHL201 a float is wrapped after tolist": """
        def predict(model, data):
            out = []
            for x in DataLoader(data, batch_size=8):
                scores = model(x).squeeze().tolist()
                if isinstance(scores, float):
                    scores = [scores]
                out.extend(scores)
            return out
    """,
    "SHL201 the TypeError is handled": """
        def read_ids(path):
            ids = np.loadtxt(path, dtype=int)
            try:
                return list(ids)
            except TypeError:
                return [ids.item()]
    """,
    "SHL201 a mean taken under pmap has a device axis": """
        @functools.partial(jax.pmap, axis_name="i")
        def losses(x):
            return jnp.mean(x**2)
        def log(x):
            for device, loss in enumerate(losses(x)):
                print(device, loss)
    """,
    "SHL201 one id is handled before the getter": """
        from operator import itemgetter
        def offsets(sizes, ids):
            if len(ids) == 1:
                return [sizes[ids[0]]]
            return list(itertools.accumulate(np.array(itemgetter(*ids)(sizes))))
    """,
    "SHL201 an attribute is loaded before use": """
        class Index:
            def __init__(self, path):
                self.sizes = None
                self._load(path)
            def _load(self, path):
                self.sizes = [len(line) for line in open(path)]
            def ends(self):
                return list(itertools.accumulate(np.array(self.sizes)))
    """,
    "SHL201 the sum of a data frame is a series": """
        import pandas as pd
        def totals(path):
            frame = pd.read_csv(path)
            return [total for total in frame.sum()], list(frame.mean())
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
    "SHL401 checked in post_init": """
        @dataclass
        class Settings:
            batch_size: int = 30
            def __post_init__(self):
                if self.batch_size % jax.device_count():
                    raise ValueError("uneven")
        def split(settings):
            return np.zeros((settings.batch_size, 3)).reshape(jax.device_count(), -1, 3)
        split(Settings())
    """,
    "SHL401 rounded up with ceil": """
        import math
        n = jax.device_count()
        batch_size = math.ceil(30 / n) * n
        np.zeros((batch_size, 3)).reshape(n, -1, 3)
    """,
    "SHL401 rounded up by negation": """
        batch_size = 30
        per_rank = -(-batch_size // dist.get_world_size())
        loader = DataLoader(data, batch_size=per_rank)
    """,
    "SHL401 scaled in place": """
        batch_size = 3
        batch_size *= jax.local_device_count()
        np.zeros((batch_size, 3)).reshape(jax.local_device_count(), -1, 3)
    """,
    "SHL401 second axis is sharded": """
        mesh = Mesh(np.array(jax.devices()), ("model",))
        x = jnp.ones((3, 16 * jax.device_count()))
        jax.device_put(x, NamedSharding(mesh, P(None, "model")))
    """,
    "SHL401 data axis of size one": """
        mesh = jax.make_mesh((1, jax.device_count()), ("data", "model"))
        jax.device_put(jnp.ones((3, 16)), NamedSharding(mesh, P("data")))
    """,
    "SHL401 remainder goes to the first ranks": """
        batch_size = 30
        n = dist.get_world_size()
        mine = batch_size // n + (dist.get_rank() < batch_size % n)
        loader = DataLoader(data, batch_size=mine)
    """,
    "SHL401 checked by multiplying back": """
        batch_size = 30
        per_rank = batch_size // dist.get_world_size()
        assert per_rank * dist.get_world_size() == batch_size
        loader = DataLoader(data, batch_size=per_rank)
    """,
    "SHL401 mesh sized by gcd": """
        import math
        batch_size = 6
        mesh = Mesh(jax.devices()[: math.gcd(batch_size, jax.device_count())], ("data",))
        jax.device_put(jnp.ones((batch_size, 4)), NamedSharding(mesh, P("data")))
    """,
    "SHL401 default replaced with dataclasses.replace": """
        import dataclasses
        @dataclasses.dataclass
        class Settings:
            batch_size: int = 1
        settings = dataclasses.replace(Settings(), batch_size=4 * jax.device_count())
        np.zeros((settings.batch_size, 3)).reshape(jax.device_count(), -1, 3)
    """,
    "SHL401 ConfigDict default overridden": """
        import ml_collections
        def base():
            config = ml_collections.ConfigDict()
            config.batch_size = 1
            return config
        def scaled():
            config = base()
            config.batch_size = 4 * jax.device_count()
            return config
        np.zeros((scaled().batch_size, 3)).reshape(jax.device_count(), -1, 3)
    """,
    "SHL401 divmod and a parser error": """
        parser = argparse.ArgumentParser()
        parser.add_argument("--batch-size", type=int, default=100)
        args = parser.parse_args()
        _, rest = divmod(args.batch_size, dist.get_world_size())
        if rest:
            parser.error("uneven batch")
        loader = DataLoader(data, batch_size=args.batch_size // dist.get_world_size())
    """,
    "SHL401 replicated when it does not divide": """
        def place(x, mesh):
            spec = P("data") if x.shape[0] % mesh.size == 0 else P()
            return jax.device_put(x, NamedSharding(mesh, spec))
        place(jnp.ones((3, 8)), Mesh(jax.devices(), ("data",)))
    """,
    "SHL401 filler rows are joined on": """
        def run(step):
            x = np.zeros((5, 16))
            n = jax.local_device_count()
            missing = -len(x) % n
            if missing:
                x = np.concatenate([x, np.zeros((missing, 16))])
            return step(x.reshape(n, -1, 16))
    """,
    "SHL401 the data axis has size one": """
        def serve(params):
            mesh = Mesh(np.array(jax.devices()).reshape(1, -1), ("data", "model"))
            tokens = jnp.zeros((1, 128), jnp.int32)
            return jax.device_put(tokens, NamedSharding(mesh, P("data")))
    """,
    "SHL401 workers and warm-up steps are divided among ranks": """
        def settings(num_workers=6, warmup_steps=500, log_every=50):
            world_size = dist.get_world_size()
            loader = DataLoader(data, batch_size=8, num_workers=num_workers // world_size)
            return loader, warmup_steps // world_size, max(1, log_every // world_size)
        settings()
    """,
    "SHL401 a helper divides exactly or raises": """
        from maths import divide
        def make(data, batch_size=100):
            return DataLoader(data, batch_size=divide(batch_size, dist.get_world_size()))
        make(data)
        # maths.py
        def ensure_divisible(a, b):
            assert a % b == 0, f"{a} is not divisible by {b}"
        def divide(a, b):
            ensure_divisible(a, b)
            return a // b
    """,
    "SHL501 length checked by a helper": """
        def require(segment, size):
            if len(segment.buf) < size:
                raise RuntimeError("stale")
        def total(name, n):
            try:
                shm = SharedMemory(name, create=True, size=n * 8)
            except FileExistsError:
                shm = SharedMemory(name)
            require(shm, n * 8)
            result = np.ndarray((n,), buffer=shm.buf).sum()
            shm.unlink()
            return result
    """,
    "SHL501 stale segment replaced": """
        def total(name, n):
            try:
                shm = SharedMemory(name, create=True, size=n * 8)
            except FileExistsError:
                shm = SharedMemory(name)
                shm.unlink()
                shm = SharedMemory(name, create=True, size=n * 8)
            result = np.ndarray((n,), buffer=shm.buf).sum()
            shm.unlink()
            return result
    """,
    "SHL501 shape taken from the segment": """
        def total(name):
            try:
                shm = SharedMemory(name, create=True, size=800)
            except FileExistsError:
                shm = SharedMemory(name)
            result = np.ndarray((shm.size // 8,), buffer=shm.buf).sum()
            shm.unlink()
            return result
    """,
    "SHL501 frombuffer without a count": """
        def total(name):
            try:
                shm = SharedMemory(name, create=True, size=800)
            except FileExistsError:
                shm = SharedMemory(name)
            result = np.frombuffer(shm.buf, np.uint8).sum()
            shm.unlink()
            return result
    """,
    "SHL501 a leftover is removed and made afresh": """
        def fresh(name, n):
            try:
                shm = SharedMemory(name, create=True, size=n * 8)
            except FileExistsError:
                shm = SharedMemory(name)
                shm.close()
                shm.unlink()
                shm = SharedMemory(name, create=True, size=n * 8)
            total = np.ndarray((n,), buffer=shm.buf).sum()
            shm.unlink()
            return total
    """,
    "SHL501 the local leader creates and the others attach": """
        def total(name, n, local_rank):
            if local_rank == 0:
                shm = SharedMemory(name, create=True, size=n * 8)
            dist.barrier()
            if local_rank != 0:
                shm = SharedMemory(name)
            result = np.ndarray((n,), buffer=shm.buf).sum()
            dist.barrier()
            if local_rank == 0:
                shm.unlink()
            return result
    """,
    "SHL501 a method validates the segment": """
        class Block:
            def __init__(self, name, n):
                self.nbytes = n * 8
                try:
                    self.shm = SharedMemory(name, create=True, size=self.nbytes)
                except FileExistsError:
                    self.shm = SharedMemory(name)
                if not self.fits():
                    raise RuntimeError("stale")
                self.values = np.ndarray((n,), buffer=self.shm.buf)
            def fits(self):
                return self.shm.buf.nbytes >= self.nbytes
            def close(self):
                self.shm.unlink()
    """,
    "SHL502 exit stack": """
        import contextlib
        with contextlib.ExitStack() as stack:
            shm = SharedMemory(create=True, size=64)
            stack.callback(shm.unlink)
    """,
    "SHL502 registry emptied elsewhere": """
        SEGMENTS = {}
        def allocate(key):
            SEGMENTS[key] = SharedMemory(create=True, size=64)
        def release():
            while SEGMENTS:
                _, segment = SEGMENTS.popitem()
                segment.unlink()
    """,
    "SHL502 weakref finalizer": """
        import weakref
        def free(segment):
            segment.close()
            segment.unlink()
        class Store:
            def __init__(self):
                self.shm = SharedMemory(create=True, size=64)
                weakref.finalize(self, free, self.shm)
    """,
    "SHL502 generator context manager": """
        from contextlib import contextmanager
        @contextmanager
        def scratch(size):
            shm = SharedMemory(create=True, size=size)
            try:
                yield shm
            finally:
                shm.unlink()
    """,
    "SHL502 handed to a library": """
        import pools
        pools.adopt(SharedMemory(create=True, size=64))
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
    "SHL304 first copy taken by a tree map": """
        params = jax_utils.replicate(load())
        params = jax.tree.map(lambda leaf: leaf[0], params)
        params = jax_utils.replicate(params)
    """,
    "SHL305 gradients summed by a partial": """
        @functools.partial(jax.pmap, axis_name="i")
        def step(params, batch):
            grads = jax.grad(objective)(params, batch)
            grads = jax.tree.map(functools.partial(jax.lax.psum, axis_name="i"), grads)
            return jax.tree.map(lambda p, g: p - 0.1 * g, params, grads)
        step(jax_utils.replicate(params), batch)
    """,
    "SHL402 short batch skipped": """
        from flax.training.common_utils import shard
        size = 8 * jax.device_count()
        for x, y in DataLoader(data, batch_size=size):
            if len(x) < size:
                continue
            step(shard(x.numpy()))
    """,
    "SHL502 a registry is drained at exit": """
        from registry import track
        def publish(size):
            return track(SharedMemory(create=True, size=size)).name
        # registry.py
        import atexit
        _OPEN = {}
        def track(shm):
            _OPEN.setdefault(shm.name, shm)
            return shm
        @atexit.register
        def _drain():
            while _OPEN:
                _, shm = _OPEN.popitem()
                shm.unlink()
    """,
    "SHL502 the consumer of a returned name unlinks": """
        from concurrent.futures import ProcessPoolExecutor
        def produce(payload):
            shm = SharedMemory(create=True, size=len(payload))
            shm.buf[:] = payload
            shm.close()
            return {"name": shm.name, "size": len(payload)}
        def collect(payloads):
            with ProcessPoolExecutor() as pool:
                for ticket in pool.map(produce, payloads):
                    block = SharedMemory(ticket["name"])
                    yield bytes(block.buf)
                    block.unlink()
    """,
    "SHL503 copied before the handle closes": """
        def read(name):
            shm = SharedMemory(name)
            values = np.ndarray((4,), buffer=shm.buf).copy()
            shm.close()
            return values
    """,
    "SHL601 both sides broadcast": """
        def share(tensor):
            if dist.get_rank() == 0:
                dist.broadcast(tensor, 0)
                return tensor
            received = torch.empty_like(tensor)
            dist.broadcast(received, 0)
            return received
    """,
    "SHL601 a context manager lets the main rank go first": """
        import contextlib
        @contextlib.contextmanager
        def main_first(rank):
            if rank not in (-1, 0):
                dist.barrier()
            yield
            if rank == 0:
                dist.barrier()
        with main_first(dist.get_rank()):
            download()
    """,
    "SHL602 the same test spelled another way": """
        def train(steps):
            if jax.process_index() == 0:
                bar = make_bar(steps)
            for _ in range(steps):
                if jax.process_index() > 0:
                    continue
                bar.update(1)
    """,
    "SHL603 rank modulo the device count": """
        index = dist.get_rank()
        index %= torch.cuda.device_count()
        torch.cuda.set_device(index)
    """,
    "SHL604 getattr unwraps": """
        class Net(torch.nn.Module):
            def encode(self, x):
                return x
        net = DDP(Net())
        getattr(net, "module", net).encode(batch)
    """,
    "SHL701 set through the loader": """
        def fit(data, epochs):
            loader = DataLoader(data, sampler=DistributedSampler(data))
            for epoch in range(epochs):
                if hasattr(loader.sampler, "set_epoch"):
                    loader.sampler.set_epoch(epoch)
                for batch in loader:
                    step(batch)
    """,
    "SHL702 shuffle is the negation": """
        def make(data, distributed):
            sampler = DistributedSampler(data) if distributed else None
            return DataLoader(data, shuffle=not distributed, sampler=sampler)
    """,
    "SHL703 a single worker": """
        class Lines(torch.utils.data.IterableDataset):
            def __iter__(self):
                yield from open("corpus.txt")
        loader = DataLoader(Lines(), num_workers=1)
    """,
    "SHL101 the copy is told that it is whole": """
        class Base:
            def __init__(self, items, rank=0, world_size=1):
                self.rank = rank
                self.world_size = world_size
                self.items = items[rank::world_size]
            def __reduce__(self):
                return Base, (self.items, 0, 1)
    """,
    "SHL101 restorer bypasses the constructor": """
        def rebuild(cls, items, rank, world_size):
            copy = cls.__new__(cls)
            copy.items, copy.rank, copy.world_size = items, rank, world_size
            return copy
        class Part:
            def __init__(self, items, rank, world_size):
                self.rank = rank
                self.world_size = world_size
                self.items = items[rank::world_size]
            def __reduce__(self):
                return rebuild, (Part, self.items, self.rank, self.world_size)
    """,
    "SHL201 sum of a data frame": """
        import pandas as pd
        def totals(path):
            for total in pd.read_csv(path).sum():
                print(total)
    """,
    "SHL201 sum of groups": """
        def totals(frame):
            return len(frame.groupby("host").sum())
    """,
    "SHL201 torch.max with a dimension": """
        def predict(logits):
            _, labels = torch.max(logits, 1)
            return labels
    """,
    "SHL201 loadtxt of columns unpacked": """
        def read(path):
            x, y = np.loadtxt(path, usecols=(0, 1), unpack=True)
            return x, y
    """,
    "SHL201 iterable guard": """
        def shards(path):
            ids = np.loadtxt(path)
            return list(ids) if np.iterable(ids) else [ids]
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
    "SHL401 sentinel replaced": """
        def make(batch_size=1):
            if batch_size < jax.device_count():
                batch_size = jax.device_count()
            return np.zeros((batch_size, 3)).reshape(jax.device_count(), -1, 3)
        make()
    """,
    "SHL401 padded with np.pad": """
        n = jax.device_count()
        x = np.zeros((6, 3))
        x = np.pad(x, ((0, -len(x) % n), (0, 0)))
        x.reshape(n, -1, 3)
    """,
    "SHL401 one example tiled": """
        x = jnp.tile(jnp.ones((1, 3)), (jax.device_count(), 1))
        jax.device_put(x, NamedSharding(Mesh(jax.devices(), "x"), P("x")))
    """,
    "SHL401 only on one device": """
        n = jax.device_count()
        batch_size = 1 if n == 1 else 2 * n
        np.zeros((batch_size, 3)).reshape(n, -1, 3)
    """,
    "SHL501 size asserted in a constructor": """
        class Board:
            def __init__(self, name, n):
                try:
                    self.shm = SharedMemory(name, create=True, size=n * 8)
                except FileExistsError:
                    self.shm = SharedMemory(name)
                    assert self.shm.size >= n * 8
                self.values = np.ndarray((n,), buffer=self.shm.buf)
            def free(self):
                self.shm.unlink()
    """,
    "SHL501 worker waits for its parent": """
        import time
        def total(name, n):
            while True:
                try:
                    shm = SharedMemory(name)
                    break
                except FileNotFoundError:
                    time.sleep(0.1)
            return np.ndarray((n,), buffer=shm.buf).sum()
    """,
    "SHL502 unlinked by name elsewhere": """
        NAME = "board"
        def start():
            SharedMemory(NAME, create=True, size=64).close()
        def stop():
            SharedMemory(NAME).unlink()
    """,
    "SHL502 unlinked by a loop over bound methods": """
        def run():
            shm = SharedMemory(create=True, size=64)
            for release in (shm.close, shm.unlink):
                release()
    """,
    "SHL502 a subclass unlinks": """
        from base import Block
        class Owned(Block):
            def __exit__(self, *error):
                self.shm.unlink()
        # base.py
        class Block:
            def __init__(self):
                self.shm = SharedMemory(create=True, size=64)
    """,
    "SHL703 a helper module splits by worker": """
        from splitting import mine
        class Lines(torch.utils.data.IterableDataset):
            def __init__(self, files):
                self.files = files
            def __iter__(self):
                return iter(mine(self.files))
        loader = DataLoader(Lines(files), num_workers=4)
        # splitting.py
        def mine(items):
            info = torch.utils.data.get_worker_info()
            return items if info is None else items[info.id :: info.num_workers]
    """,
    "SHL401 a product is compared with the total": """
        def local_size(batch_size=100):
            n = jax.process_count()
            local = batch_size // n
            assert local * n == batch_size
            return local
        loader = DataLoader(data, batch_size=local_size())
    """,
    "SHL201 an option with nargs is a list": """
        parser = argparse.ArgumentParser()
        parser.add_argument("--shard-sizes", type=int, nargs="+", required=True)
        args = parser.parse_args()
        starts = list(itertools.accumulate(np.asarray(args.shard_sizes)))
    """,
    "SHL201 a number is repeated for each layer": """
        def widths(width=64, depth=4):
            if np.isscalar(width):
                width = [width] * depth
            return list(itertools.accumulate(np.array(width)))
        widths()
    """,
    "SHL301 a test expects the error": """
        import pytest
        def test_scalars_are_refused():
            with pytest.raises(ValueError):
                jax.pmap(lambda x, y: x * y)(jnp.ones(jax.device_count()), 2.0)
    """,
    "SHL401 chex checks the size": """
        import chex
        def run(batch_size=12):
            chex.assert_is_divisible(batch_size, jax.device_count())
            return np.zeros((batch_size, 3)).reshape(jax.device_count(), -1, 3)
        run()
    """,
    "SHL401 the last rank takes what is left": """
        def share(batch_size=100):
            rank, world_size = dist.get_rank(), dist.get_world_size()
            local_batch_size = batch_size // world_size
            if rank == world_size - 1:
                local_batch_size = batch_size - local_batch_size * (world_size - 1)
            return DataLoader(data, batch_size=local_batch_size)
        share()
    """,
    "SHL403 failure is caught": """
        def run(batch_size=32):
            x = jnp.zeros((batch_size, 3))
            try:
                return x.reshape(jax.device_count(), -1, 3)
            except TypeError:
                return x[None]
        run()
    """,
    "SHL501 the view's TypeError is handled": """
        def total(name, n):
            try:
                shm = SharedMemory(name, create=True, size=n * 8)
            except FileExistsError:
                shm = SharedMemory(name)
            try:
                return np.ndarray((n,), buffer=shm.buf).sum()
            except TypeError:
                return 0.0
            finally:
                shm.unlink()
    """,
    "SHL601 both sides broadcast, with a local import": """
        def load(accelerator, tensor):
            import torch.distributed as distributed
            if accelerator.is_main_process:
                distributed.broadcast(tensor, src=0)
            else:
                distributed.broadcast(tensor, src=0)
    """,
    "SHL604 a helper has a branch for another engine": """
        def save(model, scaler):
            if scaler is None:
                model.save_checkpoint("out")
        def main(args):
            model = torch.nn.parallel.DistributedDataParallel(create_model())
            save(model, args.scaler)
    """,
    "SHL201 a loss reduces only when asked to": """
        def loss(errors, reduction):
            if reduction == "mean":
                return np.mean(errors)
            return errors
        scores.extend(loss(errors, options.reduction))
    """,
    "SHL201 a text file with columns": """
        table = np.loadtxt(path)
        print(len(table), table[:, 0])
    """,
    "SHL305 a dictionary is updated with tangents": """
        @jax.pmap
        def trace(inputs):
            tangents = {}
            tangents.update(zip(names, jax.grad(total)(inputs)))
            return tangents
    """,
    "SHL301 the default of a state that JAX made": """
        import flax
        @flax.struct.dataclass
        class State:
            step: int = 0
        def train(state: State, batch):
            return jax.pmap(update)(state.step, batch)
    """,
    "SHL604 the other branch took the module": """
        def sample(model, is_distributed):
            inner = model.module if is_distributed else model
            return inner.reverse(z)
        sample(torch.nn.parallel.DistributedDataParallel(Flow()), flag)
    """,
    "SHL303 a helper forces that many devices": """
        def force(n):
            os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={n}"
        force(4)
        x = jax.device_put_replicated(weights, jax.local_devices())
        jax.pmap(step)(jax.random.split(key, 4), x)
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
    "SHL401 one factory serves two programs": """
        import ml_collections
        def config(batch_size=3):
            made = ml_collections.ConfigDict()
            made.batch_size = batch_size
            return made
        def shares(settings):
            return settings.batch_size // jax.process_count()
        print(config(batch_size=2))
        chosen = config()
        chosen.batch_size = 8
        shares(chosen)
    """,
    "SHL601 the other side is in a callback": """
        def search(study, trials):
            if dist.get_rank() == 0:
                def objective(trial):
                    dist.broadcast_object_list([trial], src=0)
                study.optimize(objective, n_trials=trials)
            else:
                for _ in range(trials):
                    dist.broadcast_object_list([None], src=0)
    """,
    "SHL602 unbound for another reason than the rank": """
        def train(accelerator, steps):
            for step in range(steps):
                if accelerator.is_main_process:
                    if False:
                        images = []
            if accelerator.is_main_process:
                print(images)
    """,
    "SHL603 only a sibling program spans hosts": """
        import placing
        placing.put(batch, jax.devices()[0])
        # placing.py
        import jax
        def put(x, device):
            return jax.device_put(x, device)
        # pod.py
        import jax
        import placing
        print(jax.process_count())
    """,
    "SHL603 the launcher meets on this host": """
        import os
        import module
        os.environ["MASTER_ADDR"] = "localhost"
        # module.py
        import torch
        def claim():
            torch.cuda.set_device(torch.distributed.get_rank())
    """,
    "SHL401 the share is only logged": """
        def train(data, batch_size=4):
            logger.info("per GPU = %d", batch_size // torch.cuda.device_count())
            return DataLoader(data, batch_size=batch_size)
    """,
    "SHL401 the share is clamped": """
        def load(data, batch_size=1):
            share = batch_size // torch.cuda.device_count()
            if share < 1:
                share = 1
            return DataLoader(data, batch_size=share)
    """,
    "SHL401 another object has the same attribute": """
        def initialise(hps):
            fake = clone(hps)
            fake.batch_size = 2
        def share(hps):
            return load(hps.batch_size // jax.device_count())
    """,
    "SHL401 a test is one host": """
        def get_data(batch_size):
            return load(batch_size // jax.process_count())
        def test_data():
            get_data(1)
    """,
    "SHL603 the device is never used": """
        class Executor:
            def __init__(self):
                self.device = torch.device(f"cuda:{dist.get_rank()}")
    """,
    "SHL604 the fallback after trying the module": """
        model = torch.nn.parallel.DistributedDataParallel(Net()) if distributed else Net()
        try:
            teacher = model.module.teacher
        except AttributeError:
            teacher = model.teacher
    """,
    "SHL402 no caller turns the repeat off": """
        import tensorflow as tf
        def batches(data, size, repeat=True):
            if repeat:
                data = data.repeat()
            for x in data.batch(size):
                yield x.reshape((jax.local_device_count(), -1, 3))
    """,
    "SHL603 the caller insists on one host": """
        def main():
            local, everything = jax.local_devices(), jax.devices()
            assert len(local) == len(everything)
            return jax.jit(step, device=jax.devices("cpu")[0])(jax.process_count())
    """,
    "SHL401 a data set is shared out among the hosts": """
        TRAIN_IMAGES = 1281167
        def first_row():
            share = TRAIN_IMAGES // jax.process_count()
            return share * jax.process_index()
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
    "SHL501 another caller of the helper tolerates a missing segment": """
        def segment(name, create):
            return SharedMemory(name, create=create)
        def is_taken(name):
            try:
                segment(name, False).close()
            except FileNotFoundError:
                return False
            return True
        def read(name, rows):
            shm = segment(name, False)
            return np.ndarray((rows,), np.int64, buffer=shm.buf).sum()
    """,
    "SHL401 the function with the constraint is jitted": """
        def place(x):
            mesh = Mesh(jax.devices(), "d")
            return jax.lax.with_sharding_constraint(x, NamedSharding(mesh, P("d")))
        def forward(x):
            return place(x) * 2
        jax.jit(forward)(jnp.ones((6, 3)))
    """,
    "SHL101 a restored rank is refused only when out of range": """
        class Rows:
            def __init__(self, rows, rank, world_size):
                self.rows, self.rank, self.world_size = rows, rank, world_size
            def __getstate__(self):
                return dict(self.__dict__)
            def __setstate__(self, state):
                self.__dict__.update(state)
                if self.rank is not None and self.rank >= self.world_size:
                    raise ValueError(self.rank)
    """,
    "SHL101 the receiver binds the copy to its own rank": """
        class Cursor:
            def __init__(self, items):
                self.items = items
                self.rank, self.world_size = dist.get_rank(), dist.get_world_size()
            def bind(self, rank):
                self.rank = rank
            def __getstate__(self):
                return dict(vars(self))
        box = [Cursor(load()) if dist.get_rank() == 0 else None]
        dist.broadcast_object_list(box)
        box[0].bind(dist.get_rank())
    """,
    "SHL101 the copy reads its rank if there is a job": """
        class Cursor:
            def __init__(self, items):
                self.items = items
                self.rank, self.world_size = dist.get_rank(), dist.get_world_size()
            def __getstate__(self):
                return dict(vars(self))
            def __setstate__(self, state):
                vars(self).update(state)
                if dist.is_available() and dist.is_initialized():
                    self.rank = dist.get_rank()
        box = [Cursor(load()) if dist.get_rank() == 0 else None]
        dist.broadcast_object_list(box)
    """,
    "SHL502 a module's list is unlinked at exit": """
        _OWNED = []
        def make(size):
            shm = SharedMemory(create=True, size=size)
            _OWNED.append(shm)
            return shm.name
        def release():
            for each in _OWNED:
                each.unlink()
    """,
    "SHL502 an object's dict is unlinked on close": """
        class Pool:
            def __init__(self):
                self._blocks = {}
            def make(self, key, size):
                self._blocks[key] = SharedMemory(create=True, size=size)
            def close(self):
                for block in self._blocks.values():
                    block.unlink()
    """,
    "SHL502 an enclosing function's list is unlinked": """
        def main():
            owned = []
            def make(size):
                shm = SharedMemory(create=True, size=size)
                owned.append(shm)
            make(8)
            for each in owned:
                each.unlink()
    """,
    "SHL603 the rank modulo a fixed number of GPUs": """
        torch.cuda.set_device(dist.get_rank() % 8)
    """,
    "SHL201 a ragged array of another library": """
        import ragged_ops
        def best(shape, scores):
            table = ragged_ops.Ragged(shape, torch.tensor(scores))
            return [row for row in table.argmax().tolist()]
    """,
    "SHL604 one of two wrappers is taken off": """
        def train(model, args):
            if args.n_gpu > 1:
                model = torch.nn.DataParallel(model)
            if args.local_rank != -1:
                model = DDP(model)
            best = {"model": model}
            bare = best["model"].module if hasattr(model, "module") else best["model"]
            bare.save_pretrained(args.out)
    """,
    "SHL602 a script that starts no job shares the helper": """
        import tools
        def main():
            scores = tools.evaluate()
            print(scores[0])
        if __name__ == "__main__":
            main()
        # tools.py
        def start():
            dist.init_process_group()
        def evaluate():
            if not dist.is_initialized() or dist.get_rank() == 0:
                return measure()
            return None
    """,
    "SHL602 a result of rank 0 is only printed or tested": """
        def evaluate():
            if dist.get_rank() == 0:
                return measure()
        score = evaluate()
        print(f"{score}", "%s" % score, score == 1)
        if score is not None and score > 0.5:
            save()
        if dist.get_rank() == 0:
            print(f"{score:.3f}")
    """,
    "SHL201 the rows of a file are taken apart": """
        areas = np.loadtxt(path, dtype=str)
        names = [row[0] for row in areas]
        width, height = np.loadtxt(other)
    """,
    "SHL201 a published list is read by its name": """
        scenes = np.loadtxt(root / "splits" / "train.txt", dtype=str)
        print(len(scenes))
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
    "SHL401 the last host takes the rest": """
        def share(files=973):
            each = files // jax.process_count()
            start = jax.process_index() * each
            return start, files if jax.process_index() == jax.process_count() - 1 else start + each
    """,
    "SHL401 another object has an attribute of the flag's name": """
        from absl import flags
        flags.DEFINE_integer("batch_size", 64, "")
        def example(settings):
            dummy = clone(settings)
            dummy.batch_size = 2
        def run():
            return flags.FLAGS.batch_size // jax.process_count()
    """,
    "SHL601 the other ranks serve the closure of rank 0": """
        def step(optimizer, signal, rank):
            def closure():
                if rank == 0:
                    dist.broadcast(signal, src=0)
                dist.all_reduce(loss())
            if rank == 0:
                optimizer.step(closure)
                dist.broadcast(signal, src=0)
            else:
                while True:
                    dist.broadcast(signal, src=0)
                    closure()
    """,
    "SHL601 every caller has gathered already": """
        def show(metrics=None):
            if dist.get_rank() != 0:
                return
            if metrics is None:
                dist.all_reduce(local())
        show(gathered())
    """,
    "SHL604 the handler unwraps": """
        model = DDP(net)
        try:
            save = model.save
        except:
            save = model.module.save
    """,
    "SHL604 members are copied to the wrapper": """
        model = DDP(net)
        for name in names:
            setattr(model, name, getattr(model.module, name))
        print(model.output_dim)
    """,
    "SHL604 a frozen model and an optimiser are prepared": """
        def main(accelerator, encoder, optimizer):
            encoder.requires_grad_(False)
            print(len(encoder.parameters()))
            encoder, optimizer = accelerator.prepare(encoder, optimizer)
            print(encoder.config, optimizer.param_groups)
    """,
    "SHL702 shuffled in training if there is no sampler": """
        def build(data, distributed, training=True):
            sampler = DistributedSampler(data) if distributed else None
            return DataLoader(data, sampler=sampler, shuffle=(sampler is None) and training)
        build(rows, options.distributed, True)
    """,
    "SHL701 the epoch is set at each restart": """
        sampler = DistributedSampler(data)
        loader = DataLoader(data, sampler=sampler)
        batches = iter(loader)
        for step in range(1000):
            try:
                batch = next(batches)
            except StopIteration:
                sampler.set_epoch(step)
                batches = iter(loader)
    """,
    "SHL304 each round reads a checkpoint into the last state": """
        from flax import serialization
        state = create()
        for data in checkpoints:
            state = serialization.from_bytes(state, data)
            state = jax_utils.replicate(state)
    """,
    "SHL604 a tuple of another length is for another caller": """
        def setup(net, with_optimiser):
            if with_optimiser:
                return net, make_optimiser(), DDP(net)
            return net, DDP(net)
        model, optimiser, wrapped = setup(build(), options.train)
        optimiser.step()
    """,
    "SHL604 the caller tries again with the module": """
        def load(model):
            print(model.head)
        model = DDP(net)
        try:
            load(model)
        except Exception:
            load(model.module)
    """,
    "SHL101 the constructor takes the rank out of its keywords": """
        class Rows:
            def __init__(self, **options):
                self.rank, self.world_size = options.pop("rank", 0), options.pop("world_size", 1)
                if options:
                    raise TypeError(options)
            def __getstate__(self):
                return dict(vars(self))
            def __setstate__(self, state):
                self.__init__(**state)
    """,
    "SHL201 a loss for each example": """
        import torch.nn.functional as F
        print(list(zip(ids, F.cross_entropy(logits, labels, reduction="none"))))
    """,
    "SHL101 the hook takes the rank out of the seed again": """
        class Masker:
            def __init__(self, seed, rank):
                self.rank = rank
                self.seed = seed + rank
            def __reduce__(self):
                return Masker, (self.seed - self.rank, self.rank)
    """,
    "SHL604 a dictionary of models is prepared": """
        def main(accelerator, model):
            model = accelerator.prepare(model)
            print(model["decoder"], model.decoder)
    """,
    "SHL604 a flag holds the test of its type": """
        def load(model):
            is_branched = isinstance(model, Branched)
            return model.branch if is_branched else None
        load(DDP(net))
    """,
    "SHL602 only rank 0 calls the function": """
        def make_writer():
            if dist.get_rank() == 0:
                writer = Writer()
            return writer
        if dist.get_rank() == 0:
            make_writer()
    """,
    "SHL602 a computed rank is tested in the same words": """
        def work(gpu, args):
            if args.from_env:
                args.rank = int(os.environ["RANK"])
            if args.spawned:
                args.rank = args.rank * torch.cuda.device_count() + gpu
            writer = Writer() if args.rank == 0 else None
            train(writer, args)
        def train(writer, args):
            if args.rank == 0:
                writer.add_scalar("loss", 1)
        torch.multiprocessing.spawn(work, args=(parse(),))
    """,
    "SHL201 what is read is reduced along an axis, or only asserted on": """
        energies = np.loadtxt(path)
        print(len(energies), np.mean(energies, axis=0))
        assert len(np.loadtxt(other)) == epochs
    """,
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_miss_is_silent(name):
    assert codes(project(NEAR_MISSES[name])) == []
