"""SHL604 and SHL702: no fix trades a crash for replicas that drift, or for data left in order."""

import programs
import pytest

from .harness import fix, fix_and_run

slow = pytest.mark.slow

MODEL = """
import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore
dist.init_process_group("fake", rank=0, world_size=4, store=FakeStore())

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.width = 2
        self.head = torch.nn.Linear(2, 1)
    def forward(self, x):
        return self.head(x)
    def loss(self, x):
        return self.head(x).sum()
    def learn(self, x):
        self.loss(x).backward()

def run(x):
    model = {wrapper}(Net())
    {body}
run(torch.ones(2))
"""
DDP = "torch.nn.parallel.DistributedDataParallel"
WRAPPERS = [DDP, "torch.nn.DataParallel"]

LOADER = """
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, SequentialSampler
def load(data, ranks):
    sampler = {sampler} if ranks > 1 else None
    return DataLoader(data, batch_size=64, shuffle=True, sampler=sampler)
for ranks in (1, 2):
    loader = load(range(64), ranks)
    {loop}
"""
ONE_PASS = "for batch in loader: print(batch.tolist() == sorted(batch.tolist()))"


def model(body, wrapper=DDP):
    return MODEL.format(wrapper=wrapper, body=body.replace("\n", "\n    "))


@pytest.mark.parametrize(
    "body",
    [
        "model.loss(x).backward()",
        "loss = model.loss(x)\ntotal = loss / 2\ntotal.backward()",
        "return model.loss(x)",
        "model.head(x).sum().backward()",
        "compute = model.loss\ncompute(x).backward()",
        "loss = model.loss(x)\nengine.step(loss)",
        "model.learn(x)",
    ],
)
def test_training_loss_is_not_sent_around_the_wrapper(tmp_path, body):
    fixed = fix(tmp_path, model(body), "--select", "SHL604", "--unsafe-fixes")
    (finding,) = fixed.left
    assert ".module" not in finding["message"]
    assert not fixed.changed


@pytest.mark.parametrize(
    "body", ["with torch.no_grad():\n    return model.loss(x)", "print(model.loss(x).item())"]
)
def test_call_without_gradients_is_unwrapped_on_request(tmp_path, body):
    assert not fix(tmp_path / "safe", model(body), "--select", "SHL604").changed
    fixed = fix(tmp_path / "unsafe", model(body), "--select", "SHL604", "--unsafe-fixes")
    assert "model.module.loss(x)" in fixed.text


@slow
def test_plain_data_is_read_from_the_module(tmp_path):
    program = model("print(model(x).shape[0], model.width)")
    trial = fix_and_run(tmp_path, program, "--select", "SHL604", repaired="1 2\n")
    assert trial.after[4].stdout == "1 2\n"


@slow
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_what_a_real_wrapper_has_is_not_reported(tmp_path, wrapper):
    (tmp_path / "main.py").write_text(model("print(*dir(model))", wrapper))
    names = programs.run(tmp_path, 1).stdout.split()
    assert "module" in names
    reads = "\n".join(f"print(model.{name})" for name in [*names, "width"])
    (finding,) = fix(tmp_path / "reads", model(reads, wrapper), "--select", "SHL604").found
    assert "`width`" in finding["message"]


@pytest.mark.parametrize(("wrapper", "count"), [(DDP, 0), ("torch.nn.DataParallel", 1)])
def test_data_parallel_lacks_what_only_ddp_has(tmp_path, wrapper, count):
    program = model("print(model.device)", wrapper).replace("self.width", "self.device")
    assert len(fix(tmp_path, program, "--select", "SHL604").found) == count


@slow
def test_data_is_shuffled_with_and_without_a_sampler(tmp_path):
    program = LOADER.format(sampler="DistributedSampler(data, ranks, 0)", loop=ONE_PASS)
    trial = fix_and_run(tmp_path, program, "--select", "SHL702", repaired="False\nFalse\n")
    assert trial.after[4].stdout == "False\nFalse\n"


@pytest.mark.parametrize(
    "sampler",
    [
        "DistributedSampler(data, shuffle=False)",
        "(DistributedSampler(data) if ranks > 2 else DistributedSampler(data, shuffle=False))",
        "BatchSampler(SequentialSampler(data), 2, False)",
    ],
)
def test_sampler_that_keeps_the_order_gets_no_fix(tmp_path, sampler):
    program = LOADER.format(sampler=sampler, loop=ONE_PASS)
    fixed = fix(tmp_path, program, "--select", "SHL702", "--unsafe-fixes")
    assert fixed.found
    assert not fixed.changed


@pytest.mark.parametrize("reseed", ["pass", "loader.sampler.set_epoch(epoch)"])
def test_sampler_must_shuffle_anew_in_each_epoch(tmp_path, reseed):
    loop = f"for epoch in range(3):\n        {reseed}\n        for batch in loader: print(batch)"
    program = LOADER.format(sampler="DistributedSampler(data)", loop=loop)
    assert fix(tmp_path, program, "--select", "SHL702").changed == (reseed != "pass")
