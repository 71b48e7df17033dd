"""Bugs and near misses: the sequences of collectives in plain PyTorch, within each group."""

from .twins import twins

_JOB = """
        dist.init_process_group()
        rank, world = dist.get_rank(), dist.get_world_size()"""
_DDP = f"""{_JOB}
        model = DDP(net)
        loader = DataLoader(data, sampler=DistributedSampler(data, shuffle=False))"""
_MESH = f"""
        from torch.distributed.device_mesh import init_device_mesh{_JOB}
        mesh = init_device_mesh("cuda", (world // 2, 2), mesh_dim_names=("dp", "tp"))"""
_FSDP2 = f"""
        from torch.distributed.fsdp import fully_shard{_JOB}
        model = torch.nn.Linear(4, 4)
        fully_shard(model)"""

_OWN_DATA = {
    "a rank's loss is divided by the tokens of all": (
        f"""{_DDP}
        for x, y in loader:
            tokens, total = y.sum(), model(x).sum()
            dist.all_reduce(tokens)
            loss = total / tokens
            if not torch.isfinite(loss):
                continue
            loss.backward()
        """,
        ("isfinite(loss)", "isfinite(1 / tokens)"),
    ),
    "a rank skips a batch with no labels": (
        f"""{_DDP}
        for x, y in loader:
            labels = y[y != -100]
            if labels.numel() == 0:
                continue
            model(x).sum().backward()
        """,
        ("y[y != -100]", "y[1:]"),
    ),
    "a rank skips a batch that its collate_fn gave up": (
        f"""{_DDP}
        def collate(rows):
            if not any(rows):
                return None
            return torch.stack(rows)
        for x in DataLoader(data, sampler=loader.sampler, collate_fn=collate):
            if x is None:
                continue
            model(x).sum().backward()
        """,
        ("return None", "return torch.zeros(1)"),
    ),
    "a rank skips a spike of its own loss": (
        f"""{_DDP}
        for x, y in loader:
            loss = torch.nn.functional.mse_loss(model(x), y)
            seen = loss.detach().clone()
            pass
            if seen.item() > 10:
                continue
            loss.backward()
        """,
        ("pass", "dist.all_reduce(seen)"),
    ),
    "a rank skips a batch without labels": (
        f"""{_DDP}
        for batch in loader:
            labels = batch["labels"].to("cuda")
            if (labels != -100).sum() == 0:
                continue
            model(batch["x"]).mean().backward()
        """,
        ("(labels != -100).sum() == 0", "labels.shape[0] < 2 or len(labels) == 1"),
    ),
    "each rank stops early by its own validation loss": (
        f"""{_DDP}
        def validate():
            total, count = 0.0, 0
            with torch.no_grad():
                for x, y in loader:
                    total += criterion(model(x), y).item()
                    count += 1
            sums = torch.tensor([total, count])
            pass
            return (sums[0] / sums[1]).item()
        best = 9.0
        for epoch in range(10):
            model(inputs).sum().backward()
            score = validate()
            if score > best:
                break
            best = score
        """,
        ("pass", "dist.all_reduce(sums)"),
    ),
    "the validation data is shared out": (
        f"""{_DDP}
        whole = DataLoader(data)
        for epoch in range(10):
            dist.barrier()
            with torch.no_grad():
                score = sum(model(x).mean().item() for x in loader)
            if score < 0.1:
                break
        """,
        ("x in loader", "x in whole"),
    ),
    "a meter is not synchronised": (
        f"""{_DDP}
        class Meter:
            def __init__(self):
                self.total = 0.0
            def synchronise(self):
                if not dist.is_initialized():
                    return
                held = torch.tensor([self.total])
                dist.all_reduce(held)
                self.total = held.tolist()[0]
        for epoch in range(10):
            meters = {{"loss": Meter()}}
            for x in loader:
                meters["loss"].total += model(x).mean().item()
            dist.barrier()
            for meter in meters.values():
                print(meter)
            if meters["loss"].total < 0.1:
                break
        """,
        ("print(meter)", "meter.synchronise()"),
    ),
    "the test is of the loss and not of the gradients": (
        f"""{_DDP}
        for x in loader:
            loss = model(x).mean()
            loss.backward()
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            if not torch.isfinite(loss):
                continue
            dist.all_reduce(loss)
        """,
        ("isfinite(loss)", "isfinite(norm)"),
    ),
    "a bad loss is replaced by one that the model has no part in": (
        f"""{_DDP}
        for x in loader:
            loss = model(x).mean()
            if torch.isnan(loss):
                loss = torch.tensor(0.0, requires_grad=True)
            elif loss.item() > 5:
                loss = loss / 2
            loss.backward()
        """,
        ("torch.tensor(0.0, requires_grad=True)", "torch.nan_to_num(loss)"),
    ),
    "the loss that is tested goes to the backward pass": (
        """
        def step(accelerator, policy, batch, scale):
            loss, _ = policy(batch)
            if not torch.isfinite(loss):
                return
            accelerator.backward(loss)
        """,
        ("isfinite(loss)", "isfinite(scale)"),
    ),
    "the loss is reduced only in a job": (
        """
        def train(model, loader, args):
            if args.several:
                model = DDP(model)
            for x in loader:
                loss = criterion(model(x))
                seen = loss.clone()
                if args.several:
                    seen = seen / dist.get_world_size()
                if seen.item() > 100:
                    continue
                loss.backward()
        """,
        ("seen / dist.get_world_size()", "torch.distributed.nn.functional.all_reduce(seen)"),
    ),
}
_DRAWS = {
    "each rank tosses its own coin": (
        f"""{_JOB}
        import random
        random.seed(7 + rank)
        for step in range(100):
            if random.random() < 0.1:
                dist.all_reduce(weights)
        """,
        ("7 + rank", "7"),
    ),
    "only one side of the toss communicates": (
        f"""{_JOB}
        torch.manual_seed(rank)
        if torch.rand(1).item() < 0.5:
            dist.all_reduce(first)
        else:
            print(second)
        """,
        ("print", "dist.all_reduce"),
    ),
}
_HANDLERS = {
    "a rank that runs out of memory goes on": (
        f"""{_DDP}
        for x in loader:
            try:
                model(x).mean().backward()
            except torch.cuda.OutOfMemoryError:
                continue
        """,
        ("continue", "raise"),
    ),
    "a handler of the forward pass skips the step": (
        f"""{_DDP}
        import sys
        for x in loader:
            try:
                loss = model(x).mean()
            except RuntimeError as error:
                print(error)
                continue
            loss.backward()
        """,
        ("continue", "sys.exit(1)"),
    ),
    "a batch that cannot be read is left out": (
        f"""{_DDP}
        batches = iter(loader)
        for step in range(100):
            try:
                x = next(batches)
            except OSError:
                continue
            model(x).mean().backward()
        """,
        ("OSError", "StopIteration"),
    ),
    "the handler covers the step and not only the log": (
        f"""{_DDP}
        for x in loader:
            loss = model(x).mean()
            try:
                log(loss.item())
                loss.backward()
            except Exception:
                print("failed")
        """,
        (
            '        loss.backward()\n    except Exception:\n        print("failed")',
            '    except Exception:\n        print("failed")\n    loss.backward()',
        ),
    ),
}
_UNEVEN = {
    "every n-th file": (
        f"""{_DDP}
        files = os.listdir("data")
        pass
        for number, name in enumerate(files[rank::world]):
            model(read(name)).sum().backward()
        """,
        ("pass", "files = files[: len(files) // world * world]"),
    ),
    "a share of a known number of rows": (
        f"""{_DDP}
        rows = torch.zeros(66, 4)
        for x in DataLoader(rows[rank::world], batch_size=4):
            model(x).sum().backward()
        """,
        ("66", "64"),
    ),
    "the number of steps depends on the rank": (
        f"""{_DDP}
        import contextlib
        with contextlib.nullcontext():
            for step in range(5 + rank):
                model(x).sum().backward()
        """,
        ("contextlib.nullcontext()", "model.join()"),
    ),
    "each rank takes its turn": (
        f"""{_DDP}
        for index, x in enumerate(stream):
            if index % world != rank:
                continue
            dist.all_reduce(x)
        """,
        ("    dist.all_reduce(x)", "    total = x\ndist.all_reduce(total)"),
    ),
    "a stream of each rank's files": (
        f"""{_DDP}
        class Stream(torch.utils.data.IterableDataset):
            def __init__(self, files):
                self.files = files[rank::world]
            def __iter__(self):
                for name in self.files:
                    yield from open(name)
        for x in DataLoader(Stream(os.listdir("data")), batch_size=8):
            model(x).sum().backward()
        """,
        ("in self.files", "in itertools.cycle(self.files)"),
    ),
    "the ranks do not agree on the shortest share": (
        f"""{_DDP}
        mine = np.array_split(np.load("rows.npy"), world)[rank]
        steps = torch.tensor(len(mine))
        dist.all_reduce(steps, op=dist.ReduceOp.MIN)
        for step in range(len(mine)):
            model(mine[step]).sum().backward()
        """,
        ("range(len(mine))", "range(steps.item())"),
    ),
}
_ORDER = {
    "a test for a file, where a folder is made": (
        f"""{_JOB}
        import os
        def save(path):
            if os.path.isdir(path):
                return
            os.makedirs(path, exist_ok=True)
            dist.barrier()
        save("out")
        """,
        ("isdir", "isfile"),
    ),
    "two collectives are swapped": (
        f"""{_JOB}
        if rank == 0:
            dist.broadcast(x, 0)
            dist.all_reduce(y)
        else:
            dist.all_reduce(y); dist.broadcast(x, 0)
        """,
        ("dist.all_reduce(y); dist.broadcast(x, 0)", "dist.broadcast(x, 0); dist.all_reduce(y)"),
    ),
    "a model is wrapped while the other ranks wait for their turn": (
        f"""{_JOB}
        if rank != 0:
            dist.barrier()
        model = DDP(download())
        if rank == 0:
            dist.barrier()
        """,
        ("DDP(download())", "download()"),
    ),
    "a collective inside a block where the main rank goes first": (
        f"""{_JOB}
        import contextlib
        @contextlib.contextmanager
        def main_first():
            if rank != 0:
                dist.barrier()
            yield
            if rank == 0:
                dist.barrier()
        with main_first():
            size = download()
            dist.broadcast(size, 0)
        """,
        ("    dist.broadcast", "dist.broadcast"),
    ),
    "a callee waits every few steps": (
        f"""{_JOB}
        import settings
        def maybe_save(step):
            if step % settings.load().every == 0:
                dist.barrier()
        for step in range(100):
            if rank == 0:
                maybe_save(step)
        """,
        ("rank == 0", "world > 1"),
    ),
}
_GROUPS = {
    "a member of a group stays away": (
        f"""{_JOB}
        pair = dist.new_group([0, 1])
        if rank < 1:
            dist.all_reduce(x, group=pair)
        """,
        ("rank < 1", "rank < 2"),
    ),
    "the ranks call on different groups": (
        f"""{_JOB}
        even = dist.new_group(list(range(0, world, 2)))
        if rank % 2 == 0:
            dist.barrier()
        """,
        ("barrier()", "barrier(even)"),
    ),
    "only one rank of a dimension reduces along it": (
        f"""{_MESH}
        if mesh.get_local_rank("dp") == 0:
            dist.all_reduce(loss, group=mesh.get_group("dp"))
        """,
        ('rank("dp")', 'rank("tp")'),
    ),
    "a mesh whose sizes the user chooses": (
        """
        from torch.distributed.device_mesh import init_device_mesh
        import torch.distributed._functional_collectives as funcol
        def main(dp, tp):
            mesh = init_device_mesh("cuda", (dp, tp), mesh_dim_names=("dp", "tp"))
            if mesh["tp"].get_local_rank() == 0:
                funcol.all_reduce(loss, "sum", mesh["tp"])
        """,
        ('"sum", mesh["tp"]', '"sum", mesh["dp"]'),
    ),
    "one rank gathers a DTensor": (
        f"""{_MESH}
        if rank == 0:
            print(weight.full_tensor())
        """,
        ("rank == 0", 'mesh.get_local_rank("dp") == 0'),
    ),
    "the group is left at its default": (
        f"""{_JOB}
        import servers
        def send(weights, group=None):
            dist.broadcast(weights, 0, group=group)
        if rank == 0:
            send(weights)
        """,
        ("    send(weights)", "    send(weights, servers.connect())"),
    ),
}
_SHARDED = {
    "the other ranks wait while rank 0 evaluates with buffers": (
        f"""{_JOB}
        model = DDP(torch.nn.BatchNorm1d(4))
        for x in loader:
            if rank == 0:
                with torch.no_grad():
                    model(held_out)
            dist.barrier()
            model(x).sum().backward()
        """,
        ("dist.barrier()", "pass"),
    ),
    "a model has its buffer on any version": (
        f"""{_JOB}
        class Attention(torch.nn.Module):
            def __init__(self):
                if True:
                    self.register_buffer("mask", torch.ones(4))
            def forward(self, x):
                return x
        model = DDP(Attention())
        if rank == 0:
            model(x)
        """,
        ("True", 'not hasattr(torch.nn.functional, "scaled_dot_product_attention")'),
    ),
    "rank 0 evaluates an FSDP2 model": (
        f"""{_FSDP2}
        if rank == 0:
            with torch.no_grad():
                model(x)
        """,
        ("model(x)", "model.state_dict()"),
    ),
    "rank 0 clips sharded gradients": (
        f"""{_FSDP2}
        if rank == 0:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        """,
        ("model.parameters()", "probe.parameters()"),
    ),
    "an heir of DDP is one": (
        f"""{_JOB}
        class Replicated(torch.nn.parallel.DistributedDataParallel):
            pass
        model = Replicated(net)
        if rank == 0:
            model(x).sum().backward()
        """,
        (".sum().backward()", ""),
    ),
}

BUGS, NEAR_MISSES = twins(
    "SHL601", "", _OWN_DATA | _DRAWS | _HANDLERS | _UNEVEN | _ORDER | _GROUPS | _SHARDED
)
