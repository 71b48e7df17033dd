_LOADER = """
        def load(size):
            return DataLoader(range(100), batch_size=size // dist.get_world_size())
"""
_TAKES_A_FILE = f"""{_LOADER}
        import yaml
        parser = argparse.ArgumentParser()
        parser.add_argument("--config")
        config = yaml.safe_load(open(parser.parse_args().config))
        load(config["size"] * config["repeats"])
"""
_HYDRA = f"""{_LOADER}
        import hydra
        @hydra.main(config_path="conf", config_name="config")
        def main(config):
            load(config.data.size)
        main()
        # conf/config.yaml
        defaults: [data: books]
        # conf/data/books.yaml
        size: 32
"""
_CHECKED = """
        import json
        import torch.multiprocessing as mp
        def work(rank):
            size = json.load(open("job.json"))["size"]
            assert size % dist.get_world_size() == 0
            DataLoader(range(100), batch_size=size // dist.get_world_size())
"""
_ACCUMULATING = """
        def train(size, micro):
            steps = size // micro // dist.get_world_size()
            return 100 // {divisor}
        train(8, 4)
"""
_SHARE_FIRST = """
        def train(size, micro):
            steps = size // dist.get_world_size() // micro
            return DataLoader(range(100), batch_size=micro), steps
"""
_ENGINE = """
        import deepspeed
        args = deepspeed.add_config_arguments(argparse.ArgumentParser()).parse_args()
        deepspeed.initialize(args=args, model=model{more})
        # ds.json
        {{"train_batch_size": 48, "train_micro_batch_size_per_gpu": 4}}
        # run.sh
        deepspeed --num_gpus {gpus} main.py --deepspeed_config ds.json
"""

BUGS = {
    "SHL603 the kind of device is an option": """
        parser = argparse.ArgumentParser()
        parser.add_argument("--device", default="cuda")
        kind, *index = parser.parse_args().device.split(":", maxsplit=1)
        dist.init_process_group()
        rank = int(os.environ["RANK"]) if input() else dist.get_rank()
        torch.cuda.set_device(f"{kind}:{rank}")
    """,
    "SHL401 the shares are multiplied back in a check": """
        import click
        @click.command()
        @click.option("--size", default=32)
        @click.option("--micro", type=int)
        def main(size, micro):
            share = size // dist.get_world_size()
            if micro is None or micro > share:
                micro = share
            assert size == micro * (share // micro) * dist.get_world_size()
            DataLoader(rows, batch_size=share)
        main()
        # run.sh
        torchrun --nproc-per-node 8 main.py --size 30
    """,
    "SHL308 one stream of a model's keys is the same everywhere": """
        @jax.pmap
        def step(params, keys, batch):
            return jax.grad(lambda p: model.apply(p, *batch, rngs=keys).sum())(params)
        key = jax.random.key(0)
        own = jax.random.split(key, jax.local_device_count())
        step(jax_utils.replicate(params), {"mixup": own, "dropout": jax_utils.replicate(key)}, rows)
    """,
    "SHL704 an heir of the sampler is made for one rank": """
        class Buckets(torch.utils.data.DistributedSampler):
            def __init__(self, rows, rank):
                super().__init__(rows, num_replicas=4, rank=rank, shuffle=False)
            def __iter__(self):
                return iter(order[self.rank :: 4])
        dist.init_process_group()
        model = DDP(torch.nn.Linear(1, 1))
        for batch in DataLoader(rows, sampler=Buckets(rows, 0)):
            model(batch).mean().backward()
    """,
    "SHL401 two scripts share the configs of ml_collections": """
        from absl import flags
        from ml_collections import config_flags
        config_flags.DEFINE_config_file("config")
        DataLoader(rows, batch_size=flags.FLAGS.config.size // dist.get_world_size())
        # sample.py
        from ml_collections import config_flags
        config_flags.DEFINE_config_file("config")
        # configs/large.py
        import ml_collections
        def get_config():
            return ml_collections.ConfigDict({"size": 30})
    """,
    "SHL401 DeepSpeed's batch is no whole micro-batches": _ENGINE.format(gpus=8, more=""),
    "SHL401 only a config names the code that a program trains": """
        from lightning.pytorch.cli import LightningCLI
        LightningCLI()
        # parts.py
        import lightning
        class Model(lightning.LightningModule):
            def __init__(self, size):
                self.size = size
            def train_dataloader(self):
                return DataLoader(rows, batch_size=self.size // self.trainer.world_size)
        # job.yaml
        model: {class_path: parts.Model, init_args: {size: 30}}
        # run.sh
        python main.py fit --config job.yaml
    """,
    "SHL401 a share is cut into micro-batches": _SHARE_FIRST + "        train(40, 2)",
    "SHL401 a config that no launch names": f"""{_TAKES_A_FILE}
        # configs/a.yaml
        {{size: 32, repeats: 1}}
        # configs/b.yaml
        {{size: 30, repeats: 1}}
    """,
    "SHL401 another option of a Hydra group": f"""{_HYDRA}
        # conf/data/films.yaml
        size: 30
    """,
    "SHL401 a config is the only argument": f"""{_LOADER}
        import sys, yaml
        config = yaml.safe_load(open(sys.argv[1]))
        config.update(dict(word.split("=") for word in sys.argv[2:]))
        load(config["size"])
        # base.yml
        size: 30
    """,
    "SHL401 a dictionary that gives its keys as attributes": f"""{_LOADER}
        import yaml
        class Node(dict):
            def __getattr__(self, name):
                return self[name]
        config = Node()
        config.update(yaml.safe_load(open("job.yaml")))
        load(config.size)
        # job.yaml
        size: 30
    """,
    "SHL401 a config fails the check on the program's own nprocs": f"""{_CHECKED}
        mp.spawn(work, nprocs=2)
        # job.json
        {{"size": 3}}
    """,
    "SHL401 no micro-batch is left for a rank": _ACCUMULATING.format(divisor="steps"),
}

NEAR_MISSES = {
    "SHL401 DeepSpeed's batch is whole micro-batches": _ENGINE.format(gpus=4, more=""),
    "SHL401 DeepSpeed has fewer replicas than GPUs": _ENGINE.format(gpus=8, more=", mpu=mpu"),
    "SHL401 a share is whole micro-batches": _SHARE_FIRST + "        train(48, 2)",
    "SHL401 a config that no launch names is for debugging": f"""{_TAKES_A_FILE}
        # configs/debug.yaml
        {{size: 2, repeats: 1}}
    """,
    "SHL401 a config is launched on a count that it fits": f"""{_TAKES_A_FILE}
        # configs/b.yaml
        {{size: 30, repeats: 1}}
        # run.sh
        torchrun --nproc-per-node 6 main.py --config configs/b.yaml
    """,
    "SHL401 a config lacks a key, and so is another program's": f"""{_TAKES_A_FILE}
        print(config["steps"])
        # configs/sample.yaml
        {{size: 3, repeats: 1}}
    """,
    "SHL401 a file has other keys than the program reads": f"""{_TAKES_A_FILE}
        # deploy.yaml
        {{size: 3, repeats: 1, image: a, ports: b, volumes: c, replicas: d}}
    """,
    "SHL401 a file is in no Hydra group": f"""{_HYDRA}
        # conf/unused/films.yaml
        size: 30
    """,
    "SHL401 a broken file is all that could change the size": f"""{_HYDRA}
        # conf/data/films.yaml
        size: [30
    """,
    "SHL401 a config is checked, and any count may be used": f"""{_CHECKED}
        mp.spawn(work, nprocs=torch.cuda.device_count())
        # job.json
        {{"size": 3}}
    """,
    "SHL401 at least one micro-batch is left": _ACCUMULATING.format(divisor="max(steps, 1)"),
}
