"""Bugs and near misses: batch sizes."""

BUGS = {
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
    "SHL401 a remainder by the rows of an array is no check": """
        from flax.training.common_utils import shard
        def repeat(prompt, latents):
            assert len(prompt) % latents.shape[0] == 0
        def main(tokenizer):
            prompt = ["a cat"] * 6
            shard(tokenizer(prompt).input_ids)
    """,
    "SHL401 the shardings of jit skip a static argument": """
        rows = NamedSharding(Mesh(jax.devices(), ("d",)), P("d"))
        jax.jit(scale, static_argnums=0, in_shardings=(rows,))(2, jnp.zeros((6, 3)))
    """,
    "SHL402 loader straight into shard": """
        from flax.training.common_utils import shard
        for x, y in DataLoader(data, batch_size=8 * jax.device_count()):
            step(shard(x.numpy()))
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
    "SHL403 thirty-two rows": """
        from flax.training import common_utils
        batch_size = 32
        common_utils.shard(np.ones((batch_size, 2)))
    """,
    "SHL401 a module is reached through its package": """
        import pkg.utils as utils
        utils.spread.split(jnp.zeros((10, 5)))
        # pkg/__init__.py
        # pkg/utils/__init__.py
        from . import spread
        # pkg/utils/spread.py
        def split(x):
            return x.reshape((jax.device_count(), -1) + x.shape[1:])
    """,
    "SHL402 later axes are added and reordered": """
        def evaluate(data):
            n = jax.local_device_count()
            for x, text_padding in DataLoader(data, batch_size=8 * n):
                x = jnp.expand_dims(x.transpose(0, 2, 1), axis=1)
                x.reshape((n, -1, *x.shape[1:]))
    """,
    "SHL401 one of the config files that a flag can name": """
        from absl import app, flags
        from ml_collections import config_flags
        import train
        config_flags.DEFINE_config_file("config", None)
        def main(_):
            train.run(flags.FLAGS.config)
        app.run(main)
        # train.py
        from flax.training.common_utils import shard
        def run(config):
            return shard(np.zeros((config.batch_size, 3)))
        # configs/small.py
        import ml_collections
        def get_config():
            config = ml_collections.ConfigDict()
            config.batch_size = 6
            return config
        # configs/large.py
        import ml_collections
        def get_config():
            config = ml_collections.ConfigDict()
            config.batch_size = 64 * jax.device_count()
            return config
    """,
    "SHL401 a config file behind the holder of a flag": """
        from flax.training.common_utils import shard
        from ml_collections import config_flags
        _CONFIG = config_flags.DEFINE_config_file("config")
        def main(_):
            config = _CONFIG.value
            return shard(np.zeros((config.batch_size, 3)))
        # configs/small.py
        import ml_collections
        def get_config():
            config = ml_collections.ConfigDict()
            config.batch_size = 6
            return config
    """,
    "SHL401 a section of one of many config files": """
        from absl import flags
        from flax.training.common_utils import shard
        from ml_collections import config_flags
        config_flags.DEFINE_config_file("config", None)
        shard(np.zeros((flags.FLAGS.config.data.batch_size, 3)))
        # configs/a.py
        from ml_collections import ConfigDict
        def get_config():
            config = ConfigDict()
            config.data = data = ConfigDict()
            data.batch_size = jax.device_count()
            return config
        # configs/b.py
        from ml_collections import ConfigDict
        def get_config():
            config = ConfigDict()
            config.data = data = ConfigDict()
            data.batch_size = jax.device_count()
            return config
        # configs/c.py
        from ml_collections import ConfigDict
        def get_config():
            config = ConfigDict()
            config.data = data = ConfigDict()
            data.batch_size = jax.device_count()
            return config
        # configs/d.py
        from ml_collections import ConfigDict
        def get_config():
            config = ConfigDict()
            config.data = data = ConfigDict()
            data.batch_size = jax.device_count()
            return config
        # configs/e.py
        from ml_collections import ConfigDict
        def get_config():
            config = ConfigDict()
            config.data = data = ConfigDict()
            data.batch_size = jax.device_count()
            return config
        # configs/f.py
        from ml_collections import ConfigDict
        def get_config():
            config = ConfigDict()
            config.data = data = ConfigDict()
            data.batch_size = 6
            return config
    """,
    "SHL401 the size comes through a chain of star imports": """
        from flax.training.common_utils import shard
        from settings import *
        shard(np.zeros((BATCH, 3)))
        # settings/__init__.py
        from .names import *
        from .sizes import *
        # settings/names.py
        def describe(BATCH):
            return BATCH
        # settings/sizes.py
        from .small import *
        # settings/small.py
        BATCH = 6
    """,
    "SHL401 a config file of a script with a main guard": """
        from absl import flags
        from flax.training.common_utils import shard
        from ml_collections import config_flags
        config_flags.DEFINE_config_file("config", None)
        def run(config):
            return shard(np.zeros((config.batch_size, 3)))
        if __name__ == "__main__":
            run(flags.FLAGS.config)
        # configs/small.py
        import ml_collections
        def get_config():
            config = ml_collections.ConfigDict()
            config.batch_size = 6
            return config
    """,
    "SHL401 the size does not suit the GPUs that the script shows": """
        os.environ["CUDA_VISIBLE_DEVICES"] = "0,1,2,3"
        BATCH_SIZE = 6
        DataLoader(data, batch_size=BATCH_SIZE // torch.cuda.device_count())
    """,
    "SHL401 a mesh of a written shape": """
        mesh = jax.make_mesh((4, 2), ("data", "model"))
        jax.device_put(np.ones((30, 8)), NamedSharding(mesh, P("data")))
    """,
    "SHL401 a vocabulary on the model axis": """
        mesh = Mesh(np.array(jax.devices()).reshape(1, -1), ("data", "model"))
        jax.device_put(np.ones((4, 50257)), NamedSharding(mesh, P(None, "model")))
    """,
    "SHL401 a bare spec on the mesh that was set": """
        jax.set_mesh(jax.make_mesh((jax.device_count(),), ("data",)))
        jax.shard_map(step, in_specs=P("data"), out_specs=P())(jnp.ones((30, 8)))
    """,
    "SHL401 a bare spec inside a mesh": """
        with Mesh(jax.devices(), ("data",)):
            jax.jit(step, in_shardings=P("data"))(np.ones((30, 8)))
    """,
    "SHL401 the result of jit is sharded": """
        rows = NamedSharding(Mesh(jax.devices(), ("d",)), P("d"))
        jax.jit(lambda x: x * 2, out_shardings=rows)(np.ones((30, 8)))
    """,
    "SHL401 a positional sharding": """
        sharding = jax.sharding.PositionalSharding(jax.devices()).reshape(-1, 1)
        jax.device_put(np.ones((30, 8)), sharding)
    """,
    "SHL401 a device's share is split again": """
        from flax.training.common_utils import shard
        shard(np.ones((32 // jax.device_count(), 3)))
    """,
    "SHL401 the micro-batches do not add up": """
        TOTAL, MICRO = 96, 8
        rounds = TOTAL // MICRO // dist.get_world_size()
        loader = DataLoader(data, batch_size=MICRO)
    """,
    "SHL401 a share is given to unseen code": """
        from vendor import make_loader
        make_loader(data, batch_size=int(100 / dist.get_world_size()))
    """,
    "SHL401 a sampler fills its batches up to a share": """
        def batches(indices, total=100):
            share, batch = total // dist.get_world_size(), []
            for index in indices:
                batch.append(index)
                if len(batch) == share:
                    yield batch
                    batch = []
    """,
    "SHL401 each rank slices its rows": """
        def mine(batch, size=50):
            rank, share = dist.get_rank(), size // dist.get_world_size()
            return batch[rank * share : (rank + 1) * share]
    """,
    "SHL401 einops splits the rows": """
        import einops
        einops.rearrange(np.ones((6, 3)), "(d b) c -> d b c", d=jax.local_device_count())
    """,
    "SHL401 numbered slices of an option's size": """
        from flax.training.common_utils import shard
        def train(data, steps, size=20):
            for step in range(steps):
                shard(data[step * size : (step + 1) * size])
    """,
    "SHL402 one flag repeats and drops": """
        import tensorflow as tf
        from flax.training.common_utils import shard
        def batches(data, size, split):
            is_training = split == "train"
            if is_training:
                data = data.repeat()
            return map(shard, data.batch(size, drop_remainder=is_training))
    """,
    "SHL402 slices are clipped to the data": """
        from flax.training.common_utils import shard
        def predict(data):
            size = 4 * jax.local_device_count()
            for start in range(0, len(data), size):
                shard(data[start : min(start + size, len(data))])
    """,
}

NEAR_MISSES = {
    "SHL401 the written mesh suits the size": """
        mesh = jax.make_mesh((4, 2), ("data", "model"))
        jax.device_put(np.ones((12, 6)), NamedSharding(mesh, P("data", "model")))
    """,
    "SHL401 a quotient is only called a batch size": """
        batch_size = 30 // dist.get_world_size()
        DataLoader(data, batch_size=8, num_workers=batch_size)
    """,
    "SHL401 the steps of an epoch": """
        ROWS, SIZE = 1000, 10
        loader = DataLoader(np.zeros((ROWS, 3)), batch_size=SIZE)
        steps = ROWS // (SIZE * dist.get_world_size())
    """,
    "SHL401 checked against a count that the user gives": """
        def load(data, replicas, size=100):
            assert size % replicas == 0
            return DataLoader(data, batch_size=size // dist.get_world_size())
    """,
    "SHL401 the total is set to what the loaders take": """
        def load(data, size=100):
            share = size // dist.get_world_size()
            size = share * dist.get_world_size()
            return DataLoader(data, batch_size=share), size
    """,
    "SHL402 the length of a batch of pairs is tested": """
        from flax.training.common_utils import shard
        for x, y in DataLoader(data, batch_size=8 * jax.device_count()):
            if y.shape[0] % jax.device_count() == 0:
                step(shard(x.numpy()))
    """,
    "SHL402 a batch of an option's size is padded when it is short": """
        import tensorflow as tf
        from flax.training.common_utils import shard
        def predict(data, each=8):
            for batch in data.batch(each * jax.local_device_count()):
                missing = -batch["x"].shape[0] % jax.local_device_count()
                if missing:
                    batch = pad(batch, missing)
                shard(batch)
    """,
    "SHL402 the data repeats before it is mapped": """
        import tensorflow as tf
        from flax.training.common_utils import shard
        for batch in load().repeat().map(decode).batch(8 * jax.device_count()):
            step(shard(batch))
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
    "SHL401 a product is compared with the total": """
        def local_size(batch_size=100):
            n = jax.process_count()
            local = batch_size // n
            assert local * n == batch_size
            return local
        loader = DataLoader(data, batch_size=local_size())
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
    "SHL401 a data set is shared out among the hosts": """
        TRAIN_IMAGES = 1281167
        def first_row():
            share = TRAIN_IMAGES // jax.process_count()
            return share * jax.process_index()
    """,
    "SHL401 the function with the constraint is jitted": """
        def place(x):
            mesh = Mesh(jax.devices(), "d")
            return jax.lax.with_sharding_constraint(x, NamedSharding(mesh, P("d")))
        def forward(x):
            return place(x) * 2
        jax.jit(forward)(jnp.ones((6, 3)))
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
    "SHL402 short batch skipped": """
        from flax.training.common_utils import shard
        size = 8 * jax.device_count()
        for x, y in DataLoader(data, batch_size=size):
            if len(x) < size:
                continue
            step(shard(x.numpy()))
    """,
    "SHL402 no caller turns the repeat off": """
        import tensorflow as tf
        def batches(data, size, repeat=True):
            if repeat:
                data = data.repeat()
            for x in data.batch(size):
                yield x.reshape((jax.local_device_count(), -1, 3))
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
    "SHL401 the config file may be meant for another script": """
        from absl import app, flags
        from ml_collections import config_flags
        import train
        config_flags.DEFINE_config_file("config", None)
        def main(_):
            train.run(flags.FLAGS.config)
        app.run(main)
        # train.py
        from flax.training.common_utils import shard
        def run(config):
            return shard(np.zeros((config.batch_size, 3)))
        # configs/small.py
        import ml_collections
        def get_config():
            config = ml_collections.ConfigDict()
            config.batch_size = 6
            config.update(opset=1, target=2, quantise=3)
            return config
        # export.py
        from ml_collections import config_flags
        config_flags.DEFINE_config_file("config", None)
    """,
    "SHL401 a loop makes batches of batches": """
        import tensorflow as tf
        from flax.training.common_utils import shard
        def batches(data):
            for size in [3, jax.device_count()]:
                data = data.batch(size, drop_remainder=True)
            for batch in data:
                yield shard(batch)
    """,
    "SHL401 another class sets the size in its own settings": """
        class Tester:
            def __init__(self, settings):
                self.settings = settings
                self.settings.batch_size = 1
        class Trainer:
            def __init__(self, settings):
                self.settings = settings
            def loader(self, data):
                return DataLoader(data, self.settings.batch_size // dist.get_world_size())
    """,
    "SHL401 the size is set in another instance of the settings": """
        class Settings:
            def __init__(self):
                self.batch_size = 64
        def test(settings):
            settings.batch_size = 1
        def train(settings):
            return DataLoader(data, settings.batch_size // dist.get_world_size())
        if is_training:
            train(Settings())
        else:
            test(Settings())
    """,
    "SHL401 a helper scales the config's size": """
        from absl import flags
        from flax.training.common_utils import shard
        from ml_collections import config_flags
        config_flags.DEFINE_config_file("config", None)
        def scale(config):
            config.batch_size = config.batch_size * jax.device_count()
        def run(config):
            return shard(np.zeros((config.batch_size, 3)))
        if __name__ == "__main__":
            scale(flags.FLAGS.config)
            run(flags.FLAGS.config)
        # configs/small.py
        import ml_collections
        def get_config():
            config = ml_collections.ConfigDict()
            config.batch_size = 6
            return config
    """,
    "SHL401 a config's size is replaced by key": """
        from absl import flags
        from flax.training.common_utils import shard
        from ml_collections import config_flags
        config_flags.DEFINE_config_file("config", None)
        def run(config):
            return shard(np.zeros((config.batch_size, 3)))
        if __name__ == "__main__":
            run(flags.FLAGS.config)
        # configs/small.py
        import ml_collections
        def get_config():
            config = ml_collections.ConfigDict()
            config.batch_size = 6
            config["batch_size"] = 6 * jax.device_count()
            return config
    """,
    "SHL401 a config's size is replaced by an update": """
        from absl import flags
        from flax.training.common_utils import shard
        from ml_collections import config_flags
        config_flags.DEFINE_config_file("config", None)
        def run(config):
            return shard(np.zeros((config.batch_size, 3)))
        if __name__ == "__main__":
            run(flags.FLAGS.config)
        # configs/small.py
        import ml_collections
        def get_config():
            config = ml_collections.ConfigDict()
            config.batch_size = 6
            config.update(batch_size=6 * jax.device_count())
            return config
    """,
    "SHL401 the config file is for another flag": """
        from absl import flags
        from flax.training.common_utils import shard
        from ml_collections import config_flags
        config_flags.DEFINE_config_file("config", "configs/train.py")
        config_flags.DEFINE_config_file("sampler", "configs/small.py")
        def run(config):
            return shard(np.zeros((config.batch_size, 3)))
        if __name__ == "__main__":
            run(flags.FLAGS.config)
        # configs/small.py
        import ml_collections
        def get_config():
            config = ml_collections.ConfigDict()
            config.batch_size = 6
            return config
        # configs/train.py
        import ml_collections
        def get_config():
            config = ml_collections.ConfigDict()
            config.batch_size = 64 * jax.device_count()
            return config
    """,
    "SHL401 a base config that its heir overrides": """
        from absl import flags
        from flax.training.common_utils import shard
        from ml_collections import config_flags
        config_flags.DEFINE_config_file("config", None)
        def run(config):
            return shard(np.zeros((config.batch_size, 3)))
        if __name__ == "__main__":
            run(flags.FLAGS.config)
        # configs/small.py
        import ml_collections
        def get_config():
            config = ml_collections.ConfigDict()
            config.batch_size = 6
            return config
        # configs/large.py
        from configs import small
        def get_config():
            config = small.get_config()
            config.batch_size = 64 * jax.device_count()
            return config
    """,
    "SHL401 a program for one device keeps a device axis": """
        @jax.jit
        def step(params, x):
            return jax.grad(loss)(params, x)
        step(params, np.zeros((100, 3)).reshape(jax.local_device_count(), -1, 3)[0])
    """,
    "SHL401 a share is clamped at both ends": """
        total = 7
        share = max(1, min(16, total // dist.get_world_size()))
        run(share)
    """,
    "SHL401 the shape chooses the sharding": """
        mesh = Mesh(jax.devices(), ("x",))
        def choose(shape):
            if len(shape) < len(wanted):
                return NamedSharding(mesh, P(None))
            return NamedSharding(mesh, P("x"))
        bias = jnp.zeros((10,))
        jax.device_put(bias, choose(bias.shape))
    """,
    "SHL401 the total is rounded down on purpose": """
        from flax.training.common_utils import shard
        def main(batch_size=100):
            per = batch_size // jax.device_count()
            batch_size = per * jax.device_count()
            return shard(np.zeros((batch_size, 3)))
    """,
    "SHL401 two processes are spawned": """
        def worker(rank, world_size, batch_size=20):
            dist.init_process_group("nccl", rank=rank, world_size=world_size)
            return DataLoader(ds, batch_size=batch_size // dist.get_world_size())
        torch.multiprocessing.spawn(worker, args=(2,), nprocs=2)
    """,
    "SHL401 the job has two ranks": """
        def run(rank, size):
            dist.init_process_group("gloo", rank=rank, world_size=2)
            batch_size = 50
            return DataLoader(ds, batch_size=batch_size // dist.get_world_size())
    """,
    "SHL401 the script shows two GPUs": """
        os.environ["CUDA_VISIBLE_DEVICES"] = "0,1"
        BATCH_SIZE = 6
        loader = DataLoader(ds, batch_size=BATCH_SIZE // torch.cuda.device_count())
    """,
    "SHL401 the default GPUs suit the default size": """
        def main():
            p = argparse.ArgumentParser()
            p.add_argument("--batch_size", type=int, default=12)
            p.add_argument("--gpus", default="0,1,2")
            a = p.parse_args()
            os.environ["CUDA_VISIBLE_DEVICES"] = a.gpus
            return DataLoader(ds, batch_size=a.batch_size // torch.cuda.device_count())
    """,
    "SHL401 one host is asserted": """
        def main():
            p = argparse.ArgumentParser()
            p.add_argument("--batch_size", type=int, default=2)
            a = p.parse_args()
            assert jax.process_count() == 1
            return ds.batch(a.batch_size // jax.process_count())
    """,
    "SHL401 a small batch takes another way": """
        from flax.training.common_utils import shard
        def main(batch_size=4):
            n = jax.local_device_count()
            x = np.zeros((batch_size, 3))
            if batch_size < n:
                return jax.jit(f)(x)
            return jax.pmap(f)(shard(x))
    """,
    "SHL401 spare devices are left out": """
        def main(batch_size=4):
            n = torch.cuda.device_count()
            if n > batch_size:
                n = batch_size
            return DataLoader(ds, batch_size=batch_size // n)
    """,
    "SHL401 a test is skipped on other counts": """
        import pytest
        from flax.training.common_utils import shard
        @pytest.mark.skipif(jax.device_count() != 2, reason="two devices")
        def test_x():
            batch_size = 6
            jax.pmap(f)(shard(jnp.ones((batch_size, 3))))
    """,
    "SHL401 the mesh and the batch are of different runs": """
        def trainer(mesh=None):
            def train(batch):
                if mesh is not None:
                    batch = jax.device_put(batch, NamedSharding(mesh, P("x")))
            return train
        def alone():
            trainer()(jnp.ones((6, 3)))
        def together():
            trainer(Mesh(jax.devices(), ("x",)))(jnp.ones((jax.device_count(), 3)))
    """,
    "SHL401 a share is rounded up for a count that may be one": """
        def share(rows, ranks):
            return (rows + ranks - 1) // ranks
        class Loader:
            def __init__(self, ranks=1):
                self.ranks = ranks
            def join(self):
                self.ranks = dist.get_world_size()
            def load(self):
                return share(35, self.ranks)
        Loader().load()
    """,
    "SHL401 one data set is sharded, and another has the small batch": """
        class Data:
            def __init__(self, size):
                self.size = size
            def batch(self, mesh=None):
                sharding = NamedSharding(mesh, P("x")) if mesh else None
                return jax.device_put(np.zeros((self.size, 3)), sharding)
        def predict():
            Data(1).batch()
        def fit(data: Data):
            data.batch(Mesh(jax.devices(), ("x",)))
    """,
}
