"""Bugs and near misses: the count of a host's devices, and that of the job's."""

from .twins import twins

# What shows that the program is for several hosts.
_ON_HOSTS = """
    parser = argparse.ArgumentParser()
    parser.add_argument("--global-batch-size", type=int, default=64)
    parser.add_argument("--batch-size", type=int, default=64)
    args = parser.parse_args()
    gpus = torch.cuda.device_count()
    dist.init_process_group(world_size=2 * gpus)
    world = dist.get_world_size()
"""

BUGS, NEAR_MISSES = twins(
    "SHL404",
    _ON_HOSTS,
    {
        "a batch size that may be one host's": (
            "loader = DataLoader(rows, args.global_batch_size // gpus)",
            ("global_batch_size", "batch_size"),
        ),
        "a size that is divided by the hosts too": (
            "size = args.global_batch_size // gpus",
            ("// gpus", "// gpus // 2"),
        ),
        "a size that is checked against the world": (
            """
            assert args.batch_size % world == 0
            size = args.batch_size // gpus
            """,
            ("// gpus", "// world"),
        ),
        "steps of accumulation": (
            """
            for step in range(1000):
                for micro in range(16 // gpus):
                    loss().backward()
            """,
            ("// gpus", "// world"),
        ),
        "a slice of the files": (
            """
            local = int(os.environ["LOCAL_RANK"])
            mine = sorted(os.listdir("data"))[local::world]
            """,
            ('"LOCAL_RANK"', '"RANK"'),
        ),
        "the size of a mesh": (
            """
            dist.init_device_mesh("cuda", (gpus,))
            """,
            ("(gpus,)", "(world,)"),
        ),
        "a mean over the ranks": (
            """
            total = torch.tensor(loss)
            dist.all_reduce(total)
            print(total.item() / gpus)
            """,
            ("/ gpus", "/ world"),
        ),
        "the CPUs": ("torch.set_num_threads(os.cpu_count() // world)", ("// world", "// gpus")),
        "the parts of a sampler": (
            "sampler = DistributedSampler(rows, num_replicas=gpus)",
            ("=gpus", "=world"),
        ),
        "the part that a sampler takes": (
            'sampler = DistributedSampler(rows, world, int(os.environ["LOCAL_RANK"]))',
            ("LOCAL_RANK", "RANK"),
        ),
        "the list of a gather": (
            "dist.all_gather([torch.zeros(1) for _ in range(gpus)], score)",
            ("range(gpus)", "range(world)"),
        ),
    },
    {
        "a program for one host": (
            """
            jax.distributed.initialize()
            jax.pmap(step)(batch.reshape(len(jax.devices()), -1, 4))
            """,
            ("jax.distributed.initialize()", "assert jax.process_count() == 1"),
        ),
        "a shard for each host": (
            "rows = dataset.shard(jax.device_count(), jax.process_index())",
            ("device_count", "process_count"),
        ),
        "a sum under pmap": (
            """
            jax.distributed.initialize()
            mean = jax.pmap(lambda x: jax.lax.psum(x, "i") / jax.local_device_count(), "i")
            mean(losses)
            """,
            ("local_device_count", "device_count"),
        ),
    },
)

BUGS["SHL404 the devices are asked for before the hosts join"] = """
    COUNT = jax.device_count()
    if input():
        jax.distributed.initialize()
"""
NEAR_MISSES["SHL404 the devices are asked for where no hosts join"] = """
    if input():
        print(jax.devices())
    else:
        jax.distributed.initialize()
    print(jax.device_count())
"""
NEAR_MISSES["SHL404 a new process joins the hosts"] = """
    import multiprocessing
    def work():
        jax.distributed.initialize()
    print(jax.devices())
    multiprocessing.get_context("spawn").Process(target=work).start()
"""
