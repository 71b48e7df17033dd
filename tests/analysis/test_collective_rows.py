"""A call counts as a collective exactly if the real library communicates, on two CPU ranks."""

import json
import shutil
import textwrap

import programs
import pytest

from .projects import FIXTURES, codes

IMPORTS = """
import accelerate
import lightning
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
import torch.distributed.checkpoint as dcp
import torch.distributed.nn.functional as autograd
import torchmetrics
from lightning.fabric.plugins.environments import TorchElasticEnvironment
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader

x = torch.ones(4, 2)
"""
# What every rank does first, with the calls that are then tried.
STACKS = {
    "mesh = init_device_mesh('cpu', (2, 1), mesh_dim_names=('dp', 'tp'))": [
        "dist.all_reduce(x, group=mesh.get_group('dp'))",
        "dist.all_gather_single(torch.ones(8, 2), x)",
        "funcol.all_reduce(x, 'sum', mesh['dp']).tolist()",
        "autograd.all_gather(x)",
        "distribute_tensor(x, mesh['dp'], [Shard(0)])",
        "distribute_tensor(x, mesh['dp'], [Shard(0)], src_data_rank=None)",
        "mesh.get_local_rank('dp')",
    ],
    "plain, normed = DDP(torch.nn.Linear(2, 2)), DDP(torch.nn.BatchNorm1d(2))": [
        "plain(x).sum().backward()",
        "with torch.no_grad(): normed(x)",
        "normed.state_dict()",
    ],
    "model = torch.nn.Linear(2, 2); fully_shard(model, mesh=init_device_mesh('cpu', (2,)))": [
        "model(x).sum().backward()",
        "torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)",
        "model.weight.full_tensor()",
        "model.state_dict()",
        "get_model_state_dict(model)",
        "get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))",
        "dcp.save({'x': x}, checkpoint_id='together')",
        "dcp.save({'x': x}, checkpoint_id=f'alone{dist.get_rank()}', no_dist=True)",
        "with torch.no_grad(): model(x)",
    ],
    "mean, own = torchmetrics.MeanMetric(), torchmetrics.SumMetric(sync_on_compute=False)": [
        "mean(x)",
        "mean.compute()",
        "own.update(x); own.compute()",
    ],
    "total = torchmetrics.SumMetric(); total.update(x); total.compute()": [
        "total.compute()",
        "total.update(x); total.compute()",
    ],
    "accelerator = accelerate.Accelerator(cpu=True); "
    "ordered, shuffled = accelerator.prepare(DataLoader(x), DataLoader(x, shuffle=True))": [
        "accelerator.wait_for_everyone()",
        "accelerator.gather_for_metrics(x)",
        "accelerator.reduce(x)",
        "accelerator.pad_across_processes(x)",
        "accelerator.check_trigger()",
        "accelerator.save_state(f'state{dist.get_rank()}')",
        "accelerator.get_state_dict(torch.nn.Linear(2, 2))",
        "with accelerator.main_process_first(): pass",
        "list(ordered)",
        "list(shuffled)",
    ],
    "fabric = lightning.Fabric(accelerator='cpu', devices=2, plugins=TorchElasticEnvironment()); "
    "fabric.launch(); wrapped = fabric.setup(torch.nn.Linear(2, 2))": [
        "fabric.barrier()",
        "fabric.broadcast(1)",
        "fabric.all_gather(x)",
        "fabric.save('fabric.ckpt', {})",
        "fabric.backward(wrapped(x).sum())",
        "fabric.setup_dataloaders(DataLoader(x))",
        "fabric.print('')",
    ],
}
CALLS = [(start, call) for start, calls in STACKS.items() for call in calls]
MEASURE = """
import json
from launch import launch

def count():
    groups = dist.distributed_c10d._world.pg_map
    return sum(group._get_sequence_number_for_group() for group in groups)

def main():
    found, names = {}, dict(globals())
    for start, calls in STACKS.items():
        exec(start, names)
        for call in calls:
            before = count()
            exec(call, names)
            found[start + call] = count() > before
    dist.barrier()
    if dist.get_rank() == 0:
        print(json.dumps(found))

launch(main)
"""


@pytest.fixture(scope="module")
def communicates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    shutil.copy(FIXTURES / "SHL601-accelerate-skips-a-spike" / "good" / "launch.py", folder)
    (folder / "main.py").write_text(f"{IMPORTS}\nSTACKS = {STACKS!r}\n{MEASURE}")
    result = programs.run(folder)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


@pytest.mark.slow
@pytest.mark.parametrize(("start", "call"), CALLS, ids=[call for _, call in CALLS])
def test_call_on_one_rank_is_reported_if_it_communicates(communicates, start, call):
    guarded = f"if dist.get_rank() == 0:\n{textwrap.indent(call, '    ')}\n"
    found = codes({"main.py": f"{IMPORTS}\ndist.init_process_group()\n{start}\n{guarded}"})
    assert ("SHL601" in found) == communicates[start + call]
