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
_ON_THEIR_OWN = {
    "SHL601": {
        "detectron2's barrier on all ranks": (
            """
            from detectron2.utils import comm
            if comm.is_main_process():
                comm.synchronize()
            """,
            ("comm.is_main_process()", "comm.get_world_size() > 1"),
        ),
        "MMEngine's results, collected by all": (
            """
            from mmengine.dist import collect_results, master_only
            @master_only
            def report(results):
                print(collect_results(results, 100))
            report([])
            """,
            ("@master_only\n", ""),
        ),
        "Ray's report from each worker": (
            """
            from ray import train
            if train.get_context().get_world_rank() == 0:
                train.report({"loss": 0})
            """,
            ("== 0", ">= 0"),
        ),
        "XLA's rendezvous in both arms": (
            """
            import torch_xla.core.xla_model as xm
            if xm.is_master_ordinal():
                xm.rendezvous("saved")
            else:
                print("waiting")
            """,
            ('print("waiting")', 'xm.rendezvous("saved")'),
        ),
        "the state of a model that FSDP is not asked about": (
            """
            from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
            def save(model, teacher, kind):
                with FSDP.state_dict_type(model, kind):
                    if dist.get_rank() == 0:
                        torch.save(model.state_dict(), "last.pt")
            """,
            ("model.state_dict()", "teacher.state_dict()"),
        ),
    },
    "SHL602": {
        "a bar that is tested for": (
            """
            from tqdm import tqdm
            loader = DataLoader(rows)
            batches = tqdm(loader) if dist.get_rank() == 0 else loader
            if len(loader) > 1:
                batches.set_postfix(loss=0)
            """,
            ("len(loader) > 1", "isinstance(batches, tqdm)"),
        ),
        "a bar on each rank": (
            """
            from tqdm import tqdm
            batches = enumerate(load())
            if dist.get_rank() == 0:
                batches = tqdm(batches)
            for batch in batches:
                batches.set_description("training")
            """,
            ("== 0", ">= 0"),
        ),
    },
    "SHL606": {
        "the model that the Trainer passes": (
            """
            from transformers import Trainer, TrainingArguments
            class Own(Trainer):
                def compute_loss(self, model, inputs):
                    return self.model(inputs).loss
            Own(model=load(), args=TrainingArguments("out")).train()
            # run.sh
            torchrun --nproc-per-node 8 main.py
            """,
            ("self.model(", "model("),
        ),
    },
}
_TWINS = [
    *(twins(code, _JOB, cases) for code, cases in _CASES.items()),
    *(twins(code, "", {}, cases) for code, cases in _ON_THEIR_OWN.items()),
]
BUGS = {name: text for bugs, _ in _TWINS for name, text in bugs.items()}
NEAR_MISSES = {name: text for _, near_misses in _TWINS for name, text in near_misses.items()}
