"""Bugs and near misses: what only some ranks do, and what a wrapper hides without an error."""

from .twins import twins

_JOB = """
    import sys
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.width = 3
        def forward(self, x):
            return x * self.width
    dist.init_process_group()
    rank, net = dist.get_rank(), Net()
    model = DDP(net)
"""
_EPOCHS = """
    sampler, first = DistributedSampler(rows), 0
    loader = DataLoader(rows, sampler=sampler)
    for epoch in range(first, int(sys.argv[1])):
        {}
        for x in loader:
            model(x).sum().backward()
"""
_CASES = {
    "SHL601": {
        "an exit with an error, which ends the whole job": (
            """
            for epoch in range(int(sys.argv[1])):
                dist.barrier()
                if rank == 0 and epoch > 3:
                    sys.exit(0)
            """,
            ("exit(0)", "exit(1)"),
        ),
    },
    "SHL602": {
        "a key that is asked for with a default": (
            """
            scores = {}
            if rank == 0:
                scores["accuracy"] = evaluate()
            print(scores["accuracy"])
            """,
            ('(scores["accuracy"])', '(scores.get("accuracy"), [scores[k] for k in scores])'),
        ),
        "a key behind a test for it": (
            """
            scores = {}
            if rank == 0:
                scores["accuracy"] = evaluate()
            if len(sys.argv) > 1:
                print(scores["accuracy"])
            """,
            ("len(sys.argv) > 1", '"accuracy" in scores'),
        ),
        "a log behind a test for the run": (
            """
            import wandb
            if rank == 0:
                wandb.init()
            if len(sys.argv) > 1:
                wandb.log({"loss": 0})
            """,
            ("len(sys.argv) > 1", "wandb.run is not None"),
        ),
    },
    "SHL604": {
        "a test that goes on to the module": (
            """
            width = model.width if hasattr(model, "width") else 1
            """,
            ("else 1", "else model.module.width"),
        ),
        "a default for what the model lacks too": (
            """
            size = getattr(model, "width", 1)
            """,
            ('"width"', '"depth"'),
        ),
    },
    "SHL606": {
        "a part of the module that is frozen": (
            """
            class Pair(Net):
                def __init__(self):
                    super().__init__()
                    self.encoder = Net()
            pair = DDP(Pair())
            pair.module.encoder.requires_grad_(True)
            for x in batches:
                pair.module.encoder(x).sum().backward()
            """,
            ("(True)", "(False)"),
        ),
    },
    "SHL701": {
        "an epoch that changes": (
            _EPOCHS.format("sampler.set_epoch(first)"),
            ("h(first)", "h(epoch)"),
        ),
        "an epoch that all ranks set": (
            _EPOCHS.format("if rank == 0: sampler.set_epoch(epoch)"),
            ("rank == 0", "rank >= 0"),
        ),
    },
}
_TWINS = [twins(code, _JOB, cases) for code, cases in _CASES.items()]
BUGS = {name: text for bugs, _ in _TWINS for name, text in bugs.items()}
NEAR_MISSES = {name: text for _, near_misses in _TWINS for name, text in near_misses.items()}
