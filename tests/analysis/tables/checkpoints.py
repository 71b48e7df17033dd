"""Bugs and near misses: what a copy or a checkpoint cannot hold for every rank."""

from .twins import twins

_BLOCK = """
    import copy, multiprocessing
    class Block(torch.nn.Module):
        def __init__(self, group=None):
            super().__init__()
            self.group = group
    dist.init_process_group()
    pair = dist.new_group([0, 1])
"""
_HANDLES = twins(
    "SHL103",
    _BLOCK,
    {
        "a group among the saved options": (
            """
            args = argparse.Namespace(rate=0.1, group=pair)
            pickle.dumps({"args": args})
            """,
            ("group=pair", "group=None"),
        ),
        "the forked workers of a loader": (
            """
            DataLoader(Block(pair), num_workers=2, multiprocessing_context="spawn")
            """,
            ('"spawn"', '"fork"'),
        ),
        "a hook that drops it": (
            """
            class Saved(Block):
                def __getstate__(self):
                    state = self.__dict__.copy()
                    state["cache"] = None
                    return state
            torch.save(Saved(pair), f"{dist.get_rank()}.pt")
            """,
            ('"cache"', '"group"'),
        ),
        "a copy of its own making": (
            """
            class Shared(Block):
                def __copy__(self, memo=None):
                    return Shared(self.group)
            ema = copy.deepcopy(torch.nn.Sequential(Shared(pair), Shared(pair)))
            """,
            ("__copy__", "__deepcopy__"),
        ),
        "a fork": (
            """
            multiprocessing.get_context("spawn").Process(target=print, args=(Block(pair),)).start()
            """,
            ("spawn", "fork"),
        ),
        "the state_dict": (
            "pickle.dumps({'model': Block(pair)})",
            ("Block(pair)", "Block(pair).state_dict()"),
        ),
        "the wrapper's own group": (
            "copy.deepcopy(DDP(Block(pair), process_group=pair))",
            ("Block(pair)", "Block()"),
        ),
        "a value that is not used as a group": (
            """
            import plugin
            block = Block(plugin.make().peers)
            ema = copy.deepcopy(block)
            dist.all_reduce(x, group=block.group)
            """,
            ("group=block.group", "group=pair"),
        ),
    },
    {
        "the number of a device": (
            """
            class Feeder:
                def __init__(self):
                    self.device = jax.local_devices()[0]
            pickle.dumps(Feeder())
            """,
            ("[0]", "[0].id"),
        ),
        "a deep copy of a mesh": (
            """
            import copy
            pickle.dumps({"mesh": Mesh(np.array(jax.devices()), ("data",))})
            """,
            ("pickle.dumps", "copy.deepcopy"),
        ),
    },
)

_RESUMED = """
    import random
    parser = argparse.ArgumentParser()
    parser.add_argument("--resume")
    args = parser.parse_args()
    dist.init_process_group()
    rank = dist.get_rank()
"""
_SAVED_BY_ONE = """
            if rank == 0:
                torch.save({"rng": {"python": random.getstate()}}, "last.pt")
            """
_STATES = twins(
    "SHL104",
    _RESUMED,
    {
        "a file for each rank": (
            """
            torch.manual_seed(rank)
            def path(rank=0):
                return f"rng-{rank}.pt"
            torch.set_rng_state(torch.load(path()))
            dist.barrier()
            if rank == 0: torch.save(torch.get_rng_state(), path())
            """,
            ("path(rank=0)", "path(rank=rank)"),
        ),
        "one seed on all ranks": (
            """
            random.seed(7 + rank)
            if args.resume:
                random.setstate(torch.load(args.resume)["rng"]["python"])
            """
            + _SAVED_BY_ONE,
            (" + rank", ""),
        ),
        "a generator that is seeded again": (
            """
            random.seed(7 + rank)
            random.setstate(torch.load(args.resume).get("rng")["python"])
            pass
            """
            + _SAVED_BY_ONE,
            ("pass", "random.seed(random.random() + rank)"),
        ),
        "options whose rank is set again": (
            """
            args.rank = rank
            if args.resume:
                args = torch.load(args.resume)["args"]
                args.resume = None
            rows = data[args.rank :: 8]
            if rank == 0:
                torch.save({"args": args}, "last.pt")
            """,
            ("args.resume = None", "args.rank = rank"),
        ),
        "options from another file than the saved one": (
            """
            import yaml
            args.rank = rank
            if args.resume:
                with open(os.path.join(args.resume, "options.yaml")) as file:
                    args = argparse.Namespace(**yaml.safe_load(file))
            rows = data[args.rank :: 8]
            if rank == 0:
                with open("out/options.yaml", "w") as file:
                    yaml.safe_dump(vars(args), file)
            """,
            ("out/options", "out/record"),
        ),
        "states that are gathered": (
            """
            torch.manual_seed(rank)
            torch.set_rng_state(torch.load(args.resume)["rng"].cpu())
            states = [None] * dist.get_world_size()
            dist.all_gather_object(states, torch.get_rng_state())
            if rank == 0:
                torch.save({"rng": torch.get_rng_state()}, "last.pt")
            """,
            ('"rng": torch.get_rng_state()', '"rng": states'),
        ),
        "a dataset that is saved whole": (
            """
            class Feed:
                def __init__(self):
                    self.shard = rank
                def __iter__(self):
                    yield from rows[self.shard :: 8]
            if rank == 0:
                torch.save(Feed(), "feed.pt")
            dist.barrier()
            feed = torch.load("feed.pt")
            pass
            for row in feed:
                print(row)
            """,
            ("pass", "feed.shard = rank"),
        ),
        "a position that is worked out again": (
            """
            class Reader:
                def __init__(self):
                    self.start = 1024 * rank
                def restore(self, saved):
                    self.start = saved["start"]
                    pass
            reader = Reader()
            if args.resume:
                reader.restore(torch.load(args.resume))
            if rank == 0:
                torch.save({"start": reader.start}, "last.pt")
            """,
            ("pass", "self.start += 1024 * rank"),
        ),
    },
)

BUGS = _HANDLES[0] | _STATES[0]
NEAR_MISSES = _HANDLES[1] | _STATES[1]
