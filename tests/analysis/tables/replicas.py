"""Bugs and near misses: training that is silently wrong, since the replicas disagree."""

from .twins import twins

_WRAPPED = """
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)
        def forward(self, x):
            return self.layer(x)
        def loss(self, x):
            return {"total": self(x).mean()}
    dist.init_process_group()
    net = Net()
    model = DDP(net)
    optimizer = torch.optim.SGD(net.parameters())
"""
_BYPASSES = twins(
    "SHL606",
    _WRAPPED,
    {
        "evaluation": (
            """
            for x in batches:
                loss = model.module(x).mean()
                loss.backward()
            """,
            ("loss.backward()", "print(loss)"),
        ),
        "a model whose copy is wrapped": (
            """
            import copy, vendor
            reference = vendor.Model()
            spread = DDP(reference)
            for x in batches:
                reference(x).mean().backward()
            """,
            ("DDP(reference)", "DDP(copy.deepcopy(reference))"),
        ),
        "a target under no_grad": (
            """
            student = torch.nn.Linear(2, 1)
            for x in batches:
                with torch.enable_grad():
                    target = net(x)
                (student(x) - target).square().sum().backward()
            """,
            ("enable_grad", "no_grad"),
        ),
        "a detached target": (
            """
            student = torch.nn.Linear(2, 1)
            (student(x) - net(x).clone()).sum().backward()
            """,
            ("clone", "detach"),
        ),
        "a manual reduction": (
            """
            for x in batches:
                loss = model.module.loss(x)["total"]
                loss.backward()
                for parameter in model.parameters():
                    dist.all_reduce(loss)
            """,
            ("all_reduce(loss)", "all_reduce(parameter.grad)"),
        ),
        "the step calls the wrapper too": (
            """
            for x in batches:
                loss = net(x).sum() + net(x.flip(0)).sum()
                loss.backward()
            """,
            ("= net(x)", "= model(x)"),
        ),
        "a critic that passes gradients on": (
            """
            generator = DDP(torch.nn.Linear(2, 2))
            for x in batches:
                model(x).sum().backward()
                model.module(generator(x).detach()).sum().backward()
            """,
            (".detach()", ""),
        ),
    },
    {
        "a model that is wrapped only where there is a job": (
            """
            import timm
            is_job = int(os.environ.get("WORLD_SIZE", 1)) > 1
            model = raw = timm.create_model("vit").to("cuda")
            if is_job:
                dist.init_process_group()
                model = DDP(model)
            for x in batches:
                torch.amp.GradScaler().scale(raw(x).mean()).backward()
            """,
            ("raw(x)", "model(x)"),
        ),
        "Accelerate": (
            """
            from accelerate import Accelerator
            accelerator = Accelerator()
            model = build()
            optimizer = torch.optim.SGD(model.parameters())
            model, optimizer = accelerator.prepare(model, optimizer)
            for x in batches:
                accelerator.backward(accelerator.unwrap_model(model)(x).loss)
            """,
            ("accelerator.unwrap_model(model)(x)", "model(x)"),
        ),
        "a model of which only the call shows that it is one": (
            """
            from accelerate import Accelerator
            accelerator = Accelerator()
            policy = accelerator.prepare(build())
            loss, extra = accelerator.unwrap_model(policy)(batch)
            accelerator.backward(loss)
            """,
            ("accelerator.unwrap_model(policy)", "policy"),
        ),
        "a plugin that is passed under an option": (
            """
            from accelerate import Accelerator
            options = {}
            if os.environ.get("SHARDED"):
                options["fsdp_plugin"] = make_plugin()
            accelerator = Accelerator(**options)
            policy = accelerator.prepare(build())
            accelerator.backward(accelerator.unwrap_model(policy)(batch))
            """,
            ('os.environ.get("SHARDED")', "True"),
        ),
        "Fabric": (
            """
            import lightning
            fabric = lightning.Fabric(devices=4, strategy="ddp")
            net = torch.nn.Linear(2, 1)
            model = fabric.setup(net)
            fabric.backward(net(x).sum())
            """,
            ("net(x)", "model(x)"),
        ),
        "DataParallel": (
            """
            model = DDP(torch.nn.Linear(2, 1))
            model.module(x).sum().backward()
            """,
            ("DDP(", "torch.nn.DataParallel("),
        ),
    },
)

_JOB = """
    import random, time
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    dist.init_process_group()
    rank, world = dist.get_rank(), dist.get_world_size()
"""
_DIFFERENCES = twins(
    "SHL607",
    _JOB,
    {
        "a folder that every rank makes for itself": (
            """
            import time
            out = "runs/" + time.strftime("%H%M%S")
            if rank == 0:
                os.makedirs(out, exist_ok=True)
            dist.barrier()
            torch.save(state, f"{out}/optimizer{rank}.pt")
            """,
            ("if rank == 0", "if True"),
        ),
        "a broadcast seed": (
            """
            seed = [int(time.time())]
            pass
            sampler = DistributedSampler(rows, seed=seed[0])
            """,
            ("pass", "dist.broadcast_object_list(seed)"),
        ),
        "a broadcast tensor": (
            """
            seed = torch.tensor(args.seed + rank, device=rank % 8)
            pass
            sampler = DistributedSampler(rows, seed=seed.item())
            """,
            ("pass", "dist.broadcast(seed, 0)"),
        ),
        "a draw after one seed for all": (
            """
            random.seed(args.seed + rank)
            sampler = DistributedSampler(rows, seed=random.randint(0, 999))
            """,
            (" + rank", ""),
        ),
        "a sampler that does not shuffle": (
            "sampler = DistributedSampler(rows, shuffle=True, seed=rank)",
            ("True", "False"),
        ),
        "the epoch": (
            """
            sampler = DistributedSampler(rows)
            for epoch in range(9):
                sampler.set_epoch(epoch + rank)
            """,
            (" + rank", ""),
        ),
        "a split with a generator of its own": (
            """
            torch.manual_seed(args.seed + rank)
            train, held_out = torch.utils.data.random_split(rows, [0.9, 0.1])
            sampler = DistributedSampler(train)
            """,
            ("0.1])", "0.1], torch.Generator().manual_seed(args.seed))"),
        ),
        "a shuffle of what is this rank's already": (
            """
            names = sorted(os.listdir("data"))
            random.shuffle(names); names = names[rank::world]
            """,
            (
                "random.shuffle(names); names = names[rank::world]",
                "names = names[rank::world]; random.shuffle(names)",
            ),
        ),
        "a permutation from one seed": (
            """
            order = np.random.default_rng(args.seed + rank).permutation(1000)
            mine = order[rank::world]
            """,
            (" + rank", ""),
        ),
        "a distributed checkpoint": (
            """
            import torch.distributed.checkpoint as dcp
            stamp = time.strftime("%H%M%S")
            dcp.save(state, checkpoint_id=f"runs/{stamp}")
            """,
            ("{stamp}", "{args.seed}"),
        ),
        "the source of a broadcast": ("dist.broadcast(weights, src=rank)", ("=rank", "=0")),
    },
    {
        "a value that the parent chose": (
            """
            import random
            def work(rank, port):
                port = random.randint(20000, 30000)  # here
                dist.init_process_group(init_method=f"tcp://localhost:{port}", rank=rank)
            torch.multiprocessing.spawn(work, (random.randint(20000, 30000),), nprocs=4)
            """,
            ("port = random.randint(20000, 30000)  # here", "pass"),
        ),
        "Orbax on one host": (
            """
            import time
            import orbax.checkpoint as ocp
            jax.distributed.initialize()
            ocp.StandardCheckpointer().save(os.path.abspath(f"run-{int(time.time())}"), state)
            """,
            ("jax.distributed.initialize()", "pass"),
        ),
        "parameters from one key": (
            """
            jax.distributed.initialize()
            key = jax.random.key(0)
            own = jax.random.fold_in(key, jax.process_index())
            params = jax_utils.replicate(model.init(own, example))
            """,
            ("init(own", "init(key"),
        ),
    },
)

_TRAINING = """
    import torchvision
    dist.init_process_group()
    rank, world = dist.get_rank(), dist.get_world_size()
    model = DDP(torch.nn.Linear(2, 1))
    images = torchvision.datasets.ImageFolder("data")
    def train(loader):
        for index, (x, y) in enumerate(loader):
            torch.nn.functional.mse_loss(model(x.cuda()), y).backward()
"""
_SAME_ROWS = twins(
    "SHL704",
    _TRAINING,
    {
        "a sampler that is told the rank": (
            """
            train(DataLoader(images, sampler=DistributedSampler(images, world, 0, shuffle=False)))
            """,
            ("world, 0", "world, rank"),
        ),
        "weighted draws with a seed for each rank": (
            """
            own = torch.Generator().manual_seed(7)
            sampler = torch.utils.data.WeightedRandomSampler(weights, 100, generator=own)
            train(DataLoader(images, sampler=sampler))
            """,
            ("(7)", "(7 + rank)"),
        ),
        "a sampler that is passed": (
            """
            sampler = DistributedSampler(images)
            train(DataLoader(images, 8, sampler=None))
            """,
            ("=None", "=sampler"),
        ),
        "a sampler of the project's": (
            """
            import samplers
            train(DataLoader(images, sampler=torch.utils.data.RandomSampler(images)))
            """,
            ("torch.utils.data.RandomSampler", "samplers.Balanced"),
        ),
        "a split by rank": (
            """
            train(DataLoader(torch.utils.data.Subset(images, range(0, 800, world)), shuffle=True))
            """,
            ("range(0", "range(rank"),
        ),
        "a shuffle that is seeded by rank": (
            """
            torch.manual_seed(7)
            train(DataLoader(images, 8, shuffle=True))
            """,
            ("(7)", "(7 + rank)"),
        ),
        "a stream that is split by rank": (
            """
            class Lines(torch.utils.data.IterableDataset):
                def __iter__(self):
                    yield from np.arange(840)[0::world]
            train(DataLoader(Lines()))
            """,
            ("[0::", "[dist.get_rank() ::"),
        ),
        "a stream that may split itself": (
            """
            import streaming
            train(DataLoader(images, 8))
            """,
            ("(images, 8)", '(streaming.StreamingDataset(local="data"), 8)'),
        ),
        "a file for each rank": (
            """
            class Rows(torch.utils.data.Dataset):
                def __init__(self, path):
                    self.rows = np.load(path)
                def __getitem__(self, index):
                    return self.rows[index]
            train(DataLoader(Rows(f"part-{0}.npy"), 8))
            """,
            ("{0}", "{rank}"),
        ),
        "evaluation": (
            """
            train(DataLoader(images, sampler=DistributedSampler(images)))
            for x, y in DataLoader(images, 64):
                model(x).sum().backward()
            """,
            (".sum().backward()", ".sum().item()"),
        ),
        "rows that are drawn with a seed for each rank": (
            """
            torch.manual_seed(1337)
            tokens = np.memmap("train.bin", mode="r")
            while True:
                starts = torch.randint(len(tokens) - 64, (8,))
                x = torch.stack([torch.from_numpy(tokens[i : i + 64]) for i in starts])
                model(x.to(f"cuda:{rank % torch.cuda.device_count()}")).mean().backward()
            """,
            ("(1337)", "(1337 + rank)"),
        ),
        "made-up inputs": (
            """
            torch.manual_seed(0)
            for step in range(100):
                model(torch.load("rows.pt")[torch.randint(100, (8,))]).sum().backward()
            """,
            ('torch.load("rows.pt")[torch.randint(100, (8,))]', "torch.randn(8, 2)"),
        ),
    },
    {
        "a framework that shards the loader": (
            """
            import datasets
            from accelerate import Accelerator
            accelerator = Accelerator()
            loader = DataLoader(datasets.load_dataset("imdb")["train"], 8, shuffle=True)
            model = build()
            optimizer = torch.optim.SGD(model.parameters())
            model, optimizer = accelerator.prepare(model, optimizer)
            for batch in loader:
                accelerator.backward(model(batch).loss)
                if accelerator.is_main_process:
                    print("a step")
            """,
            (
                "model, optimizer = accelerator.prepare(model, optimizer)",
                "model, optimizer, loader = accelerator.prepare(model, optimizer, loader)",
            ),
        ),
        "the sampler that Lightning adds": (
            """
            import lightning, torchvision
            class Classifier(lightning.LightningModule):
                def training_step(self, batch, index):
                    return self.net(batch[0]).mean()
            trainer = lightning.Trainer(strategy="ddp", use_distributed_sampler=False)
            trainer.fit(Classifier(), DataLoader(torchvision.datasets.ImageFolder("data"), 8))
            """,
            ("False", "True"),
        ),
        "the hosts of a JAX job": (
            """
            jax.distributed.initialize()
            rows, rng = np.load("rows.npy"), np.random.default_rng(0)
            @functools.partial(jax.pmap, axis_name="i")
            def step(x):
                return jax.lax.pmean(jax.grad(lambda w: (x @ w).sum())(jnp.ones(4)), "i")
            for _ in range(1000):
                step(rows[rng.integers(0, len(rows), (jax.local_device_count(), 8))])
            """,
            ("default_rng(0)", "default_rng(jax.process_index())"),
        ),
    },
)

BUGS = _BYPASSES[0] | _DIFFERENCES[0] | _SAME_ROWS[0]
NEAR_MISSES = _BYPASSES[1] | _DIFFERENCES[1] | _SAME_ROWS[1]
