"""Bugs and near misses: samplers and loaders."""

BUGS = {
    "SHL701 while loop": """
        def fit(data, epochs):
            loader = DataLoader(data, sampler=DistributedSampler(data))
            epoch = 0
            while epoch < epochs:
                for batch in loader:
                    step(batch)
                epoch += 1
    """,
    "SHL701 loaders kept in a dictionary by phase": """
        def loaders(data):
            return {"train": DataLoader(data, sampler=DistributedSampler(data))}
        def fit(data, epochs):
            by_phase = loaders(data)
            for epoch in range(epochs):
                for batch in by_phase["train"]:
                    batch.sum().backward()
    """,
    "SHL701 a subclass of the sampler": """
        class Buckets(torch.utils.data.DistributedSampler):
            pass
        loader = DataLoader(data, sampler=Buckets(data))
        for epoch in range(3):
            for batch in loader:
                step(batch)
    """,
    "SHL701 the epoch is set once": """
        sampler = torch.utils.data.DistributedSampler(data)
        sampler.set_epoch(0)
        loader = DataLoader(data, sampler=sampler)
        for epoch in range(3):
            for batch in loader:
                step(batch)
    """,
    "SHL701 the class is chosen, and the loader restarted": """
        def train(data, options):
            kind = RandomSampler if options.alone else torch.utils.data.DistributedSampler
            loader = DataLoader(data, sampler=kind(data))
            batches = iter(loader)
            for _ in range(1000):
                try:
                    step(next(batches))
                except StopIteration:
                    batches = iter(loader)
    """,
    "SHL701 shuffling is an option, and the loader keeps state": """
        from torchdata.stateful_dataloader import StatefulDataLoader
        def train(data, options):
            sampler = DistributedSampler(data, shuffle=options["shuffle"])
            loader = StatefulDataLoader(data, sampler=sampler)
            for epoch in range(9):
                for batch in loader:
                    step(batch)
    """,
    "SHL702 conditional sampler": """
        def make(data):
            sampler = DistributedSampler(data) if dist.is_initialized() else None
            return DataLoader(data, 8, True, sampler)
    """,
    "SHL702 the sampler comes in spread options": """
        def make(data, distributed):
            options = {"batch_size": 8, "shuffle": True}
            if distributed:
                options["sampler"] = DistributedSampler(data)
            return DataLoader(data, **options)
    """,
    "SHL702 torch comes by a star import": """
        from helpers import *
        DataLoader(data, shuffle=True, sampler=td.DistributedSampler(data))
        # helpers.py
        import torch.utils.data as td
    """,
    "SHL703 lines of a file": """
        class Lines(torch.utils.data.IterableDataset):
            def __iter__(self):
                with open("corpus.txt") as file:
                    yield from file
        loader = DataLoader(Lines(), num_workers=4)
    """,
    "SHL703 a generator is sliced by rank only": """
        from torch.utils.data import IterableDataset
        class Windows(IterableDataset):
            def __iter__(self):
                windows = (self.tokens[i : i + 4] for i in range(0, len(self.tokens), 4))
                return itertools.islice(windows, self.rank, None, self.world_size)
        DataLoader(Windows(), num_workers=2)
    """,
    "SHL701 a loader that prefetches": """
        from prefetch_generator import BackgroundGenerator
        class Prefetching(torch.utils.data.DataLoader):
            def __iter__(self):
                return BackgroundGenerator(super().__iter__())
        loader = Prefetching(data, sampler=DistributedSampler(data))
        for epoch in range(3):
            for batch in loader:
                step(batch)
    """,
    "SHL701 the progress bar has a name": """
        from tqdm import tqdm
        loader = DataLoader(data, sampler=DistributedSampler(data))
        for epoch in range(3):
            bar = tqdm(enumerate(loader), total=len(loader))
            for i, batch in bar:
                step(batch)
    """,
    "SHL701 the progress bar takes the name of what it wraps": """
        from tqdm import tqdm
        loader = DataLoader(data, sampler=DistributedSampler(data))
        for epoch in range(3):
            batches = enumerate(loader)
            if verbose:
                batches = tqdm(batches)
            for i, batch in batches:
                step(batch)
    """,
    "SHL701 batches are taken by next": """
        loader = DataLoader(data, sampler=DistributedSampler(data))
        for epoch in range(3):
            batches = iter(loader)
            for i in range(len(loader)):
                step(next(batches))
    """,
    "SHL701 only one rank shows a bar": """
        from tqdm import tqdm
        loader = DataLoader(data, sampler=DistributedSampler(data))
        for epoch in range(3):
            for batch in tqdm(loader) if verbose else loader:
                step(batch)
    """,
    "SHL701 only the data set is told the epoch": """
        loader = DataLoader(data, sampler=DistributedSampler(data))
        for epoch in range(3):
            dataset.set_epoch(epoch)
            for batch in loader:
                step(batch)
    """,
    "SHL701 only another script sets the epoch": """
        from data import make
        loader = make(rows)
        for epoch in range(3):
            for batch in loader:
                step(batch)
        # finetune.py
        from data import make
        loader = make(rows)
        for epoch in range(3):
            loader.sampler.set_epoch(epoch)
            for batch in loader:
                step(batch)
        # data.py
        def make(rows):
            return DataLoader(rows, sampler=DistributedSampler(rows))
    """,
    "SHL701 of two training samplers one is reseeded": """
        source = DataLoader(first, sampler=DistributedSampler(first))
        target = DataLoader(second, sampler=DistributedSampler(second))
        for epoch in range(3):
            source.sampler.set_epoch(epoch)
            for x, y in zip(source, target):
                loss(x, y).backward()
    """,
    "SHL701 a loader with the name of a validation one trains": """
        val_loader = DataLoader(data, sampler=DistributedSampler(data))
        for epoch in range(3):
            model.eval()
            for batch in val_loader:
                model(batch).backward()
    """,
    "SHL701 the sampler keeps state": """
        from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler
        def fit(data, model):
            loader = DataLoader(data, sampler=StatefulDistributedSampler(data))
            for epoch in range(3):
                for batch in loader:
                    model(batch).backward()
    """,
    "SHL701 the epoch is set only on resuming": """
        sampler = DistributedSampler(data)
        sampler.set_epoch(start)
        loader = DataLoader(data, sampler=sampler)
        for epoch in range(start, 9):
            for batch in loader:
                scaler.scale(model(batch)).backward()
    """,
    "SHL701 a trainer fetches batches and starts again": """
        class Trainer:
            def __init__(self, data):
                self.loader = DataLoader(data, sampler=DistributedSampler(data))
                self.batches = iter(self.loader)
            def fetch(self):
                try:
                    return next(self.batches)
                except StopIteration:
                    self.batches = iter(self.loader)
                    return next(self.batches)
    """,
    "SHL701 only the sampler for validation is reseeded": """
        def main(a, b, model):
            first, second = DistributedSampler(a), DistributedSampler(b)
            train, held_out = DataLoader(a, sampler=first), DataLoader(b, sampler=second)
            for epoch in range(9):
                second.set_epoch(epoch)
                for x in train:
                    model(x).backward()
                for x in held_out:
                    model(x)
    """,
    "SHL701 a batch sampler of the project's own": """
        class Grouped(torch.utils.data.Sampler):
            def __init__(self, indices, size):
                self.indices, self.size = indices, size
            def __iter__(self):
                for index in self.indices:
                    yield [index] * self.size
        loader = DataLoader(data, batch_sampler=Grouped(DistributedSampler(data), 4))
        for epoch in range(3):
            for batch in loader:
                model(batch).backward()
    """,
    "SHL701 a helper is given the loader and logs its length": """
        import logging
        def one_epoch(model, loader, meters):
            logging.info("%s", loader)
            for x, y in meters.log_every(loader):
                model(x, y).backward()
        class Meters:
            def log_every(self, iterable):
                for item in iterable:
                    yield item
        loader = DataLoader(data, sampler=DistributedSampler(data))
        for epoch in range(3):
            one_epoch(model, loader, Meters())
    """,
    "SHL702 shuffling is chosen by the split": """
        def make(data, split):
            sampler = DistributedSampler(data) if dist.is_initialized() else None
            return DataLoader(data, shuffle=split == "train", sampler=sampler)
        dist.init_process_group()
        make(rows, "train")
    """,
    "SHL702 a flag of the command line turns the sampler on": """
        parser = argparse.ArgumentParser()
        parser.add_argument("--multi", action="store_true")
        args = parser.parse_args()
        options = dict(batch_size=8, shuffle=True)
        sampler = DistributedSampler(data) if args.multi else None
        DataLoader(data, sampler=sampler, **options)
    """,
    "SHL703 records of a file are parsed by a helper": """
        import json
        class Records(torch.utils.data.IterableDataset):
            def __init__(self, path):
                self.path = path
            def rows(self):
                with open(self.path) as file:
                    for line in file:
                        yield json.loads(line)
            def __iter__(self):
                return self.rows()
        DataLoader(Records("a.jsonl"), num_workers=8)
    """,
    "SHL703 sorted shards of a folder": """
        import glob
        class Shards(torch.utils.data.IterableDataset):
            def __init__(self, folder):
                self.files = sorted(glob.glob(folder + "/*.npy"))
            def __iter__(self):
                for file in self.files:
                    for row in np.load(file):
                        yield row
        DataLoader(Shards(root), num_workers=2)
    """,
    "SHL703 the worker is asked for in the constructor": """
        class Rows(torch.utils.data.IterableDataset):
            def __init__(self):
                self.info = torch.utils.data.get_worker_info()
            def __iter__(self):
                yield from range(100)
        DataLoader(Rows(), num_workers=2)
    """,
}

NEAR_MISSES = {
    "SHL701 set through the loader": """
        def fit(data, epochs):
            loader = DataLoader(data, sampler=DistributedSampler(data))
            for epoch in range(epochs):
                if hasattr(loader.sampler, "set_epoch"):
                    loader.sampler.set_epoch(epoch)
                for batch in loader:
                    step(batch)
    """,
    "SHL701 the epoch is set at each restart": """
        sampler = DistributedSampler(data)
        loader = DataLoader(data, sampler=sampler)
        batches = iter(loader)
        for step in range(1000):
            try:
                batch = next(batches)
            except StopIteration:
                sampler.set_epoch(step)
                batches = iter(loader)
    """,
    "SHL702 shuffle is the negation": """
        def make(data, distributed):
            sampler = DistributedSampler(data) if distributed else None
            return DataLoader(data, shuffle=not distributed, sampler=sampler)
    """,
    "SHL702 shuffled in training if there is no sampler": """
        def build(data, distributed, training=True):
            sampler = DistributedSampler(data) if distributed else None
            return DataLoader(data, sampler=sampler, shuffle=(sampler is None) and training)
        build(rows, options.distributed, True)
    """,
    "SHL703 a single worker": """
        class Lines(torch.utils.data.IterableDataset):
            def __iter__(self):
                yield from open("corpus.txt")
        loader = DataLoader(Lines(), num_workers=1)
    """,
    "SHL703 a helper module splits by worker": """
        from splitting import mine
        class Lines(torch.utils.data.IterableDataset):
            def __init__(self, files):
                self.files = files
            def __iter__(self):
                return iter(mine(self.files))
        loader = DataLoader(Lines(files), num_workers=4)
        # splitting.py
        def mine(items):
            info = torch.utils.data.get_worker_info()
            return items if info is None else items[info.id :: info.num_workers]
    """,
    "SHL702 the branch with the sampler turns the parameter off": """
        def build(data, job, shuffle=True):
            if job is not None and job.size > 1:
                sampler = DistributedSampler(data, shuffle=shuffle)
                shuffle = False
            else:
                sampler = None
            return DataLoader(data, sampler=sampler, shuffle=shuffle)
        build(rows, current_job())
    """,
    "SHL703 dummy data for a quick run": """
        class DummyRows(torch.utils.data.IterableDataset):
            def __iter__(self):
                while True:
                    for row in [1, 2, 3]:
                        yield row
        loader = DataLoader(DummyRows(), num_workers=4)
    """,
    "SHL703 the annotation is out of date": """
        class Stream(torch.utils.data.IterableDataset):
            def __iter__(self):
                yield from range(9)
        class Table(torch.utils.data.Dataset):
            pass
        class Evaluator:
            def __init__(self, data: Stream):
                self.data = data
            def run(self):
                return DataLoader(self.data, num_workers=4)
        Evaluator(Table()).run()
    """,
    "SHL702 the test that chose the sampler is repeated as a whole": """
        def make(data, shuffle=True):
            if dist.is_available() and dist.is_initialized():
                sampler = DistributedSampler(data)
            else:
                sampler = None
            is_shuffled = (not (dist.is_available() and dist.is_initialized())) and shuffle
            return DataLoader(data, sampler=sampler, shuffle=is_shuffled)
        make(data)
    """,
    "SHL701 one iterator serves all rounds": """
        loader = DataLoader(data, sampler=DistributedSampler(data))
        batches = enumerate(loader)
        for stage in range(3):
            for i, batch in batches:
                if step(batch):
                    break
    """,
    "SHL701 the loader's class sets the epoch": """
        class Counting(torch.utils.data.DataLoader):
            def __iter__(self):
                self.sampler.set_epoch(next(EPOCHS))
                return super().__iter__()
        loader = Counting(data, sampler=DistributedSampler(data))
        for epoch in range(3):
            for batch in loader:
                step(batch)
    """,
    "SHL701 an evaluator is called in each epoch": """
        class ScaleEval:
            def __init__(self, data):
                self.loader = DataLoader(data, sampler=DistributedSampler(data))
            @torch.no_grad()
            def __call__(self, net):
                for x in self.loader:
                    net(x)
        score = ScaleEval(data)
        for epoch in range(3):
            score(net)
    """,
    "SHL701 a loader for validation is made beside the loop": """
        val_loader = DataLoader(data, sampler=DistributedSampler(data))
        for epoch in range(3):
            for batch in val_loader:
                with torch.no_grad():
                    score(batch)
    """,
    "SHL701 one iterator is stepped through all rounds": """
        loader = DataLoader(data, sampler=DistributedSampler(data))
        batches = iter(loader)
        for stage in range(3):
            for i in range(10):
                step(next(batches))
    """,
    "SHL701 statistics are taken of a frozen model": """
        def analyse(model, loader):
            model.eval()
            for batch in loader:
                record(model(batch))
        loader = DataLoader(data, sampler=DistributedSampler(data))
        for epoch in range(3):
            analyse(model, loader)
    """,
    "SHL701 a test times the loader": """
        # tests/test_speed.py
        loader = DataLoader(data, sampler=DistributedSampler(data))
        for epoch in range(3):
            for batch in loader:
                tick()
    """,
    "SHL701 a loop starts the workers that read the sampler": """
        import multiprocessing
        def work(sampler):
            for index in sampler:
                load(index)
        sampler = DistributedSampler(data)
        for worker in range(4):
            multiprocessing.Process(target=work, args=(sampler,)).start()
    """,
    "SHL701 phases share a loop, and the training one is reseeded": """
        def main(train_set, val_set, m):
            ls = {
                "train": DataLoader(train_set, sampler=DistributedSampler(train_set)),
                "val": DataLoader(val_set, sampler=DistributedSampler(val_set)),
            }
            for e in range(9):
                ls["train"].sampler.set_epoch(e)
                for ph in ["train", "val"]:
                    m.train(ph == "train")
                    for x in ls[ph]:
                        with torch.set_grad_enabled(ph == "train"):
                            y = m(x)
                            if ph == "train": y.backward()
    """,
    "SHL701 one function trains and evaluates": """
        def run(l, m, opt=None):
            for b in l:
                x = m(b)
                if opt is not None: x.backward(); opt.step()
        def main(a, v, m, opt):
            s = DistributedSampler(a); l = DataLoader(a, sampler=s)
            vl = DataLoader(v, sampler=DistributedSampler(v))
            for e in range(9):
                s.set_epoch(e); run(l, m, opt)
                with torch.no_grad(): run(vl, m)
    """,
    "SHL701 a second loader only refreshes statistics": """
        def main(a, m):
            s = DistributedSampler(a); l = DataLoader(a, sampler=s)
            bn_loader = DataLoader(a, sampler=DistributedSampler(a))
            for e in range(9):
                s.set_epoch(e)
                for x in l: m(x).backward()
                for x in bn_loader: m(x)
    """,
    "SHL701 the epoch is assigned to the sampler": """
        def main(ds, m):
            s = DistributedSampler(ds); l = DataLoader(ds, sampler=s)
            for e in range(9):
                s.epoch = e
                for b in l: m(b).backward()
    """,
    "SHL703 a helper gives iterable data no workers": """
        from torch.utils.data import IterableDataset
        class D(IterableDataset):
            def __init__(s, files):
                s.files = files
            def __iter__(s):
                for f in s.files:
                    yield from open(f)
        def make(ds, num_workers=4):
            if isinstance(ds, IterableDataset):
                num_workers = 0
            return DataLoader(ds, num_workers=num_workers)
        l = make(D(["a"]))
    """,
    "SHL701 the step function sets the epoch from a counter": """
        class Trainer:
            def __init__(self, data):
                self.epoch = 0
                self.loader = DataLoader(data, sampler=DistributedSampler(data))
            def fit(self, model):
                while self.epoch < 9:
                    getattr(self.loader.sampler, "set_epoch", print)(self.epoch)
                    for batch in self.loader:
                        model(batch).backward()
                    self.epoch += 1
    """,
    "SHL701 a batch sampler of the project's own counts the epochs": """
        class Grouped(torch.utils.data.Sampler):
            def __init__(self, indices):
                self.indices, self.passes = indices, 0
            def __iter__(self):
                self.indices.set_epoch(self.passes)
                self.passes += 1
                yield list(self.indices)
        loader = DataLoader(data, batch_sampler=Grouped(DistributedSampler(data)))
        for epoch in range(3):
            for batch in loader:
                model(batch).backward()
    """,
    "SHL701 an heir counts the epochs in a method of its own": """
        class Advancing(torch.utils.data.DistributedSampler):
            def __iter__(self):
                self.advance()
                return super().__iter__()
            def advance(self):
                self.epoch += 1
        loader = DataLoader(data, sampler=Advancing(data))
        for epoch in range(3):
            for batch in loader:
                model(batch).backward()
    """,
    "SHL701 another loader trains through an engine": """
        held_out = DataLoader(data, sampler=DistributedSampler(data))
        for epoch in range(3):
            for batch in DataLoader(rows, shuffle=True):
                engine.backward(engine(batch))
            for batch in held_out:
                engine(batch)
    """,
    "SHL702 the flag is turned off by another test of the same thing": """
        def make(data, config):
            sampler = DistributedSampler(data) if dist.is_initialized() else None
            shuffle = False if config.many else True
            return DataLoader(data, shuffle=shuffle, sampler=sampler)
    """,
    "SHL703 a stream from a library splits itself": """
        import datasets
        class Tokens(torch.utils.data.IterableDataset):
            def __init__(self):
                self.source = datasets.load_dataset("c4", streaming=True)
            def __iter__(self):
                for row in self.source:
                    yield row["text"]
        DataLoader(Tokens(), num_workers=4)
    """,
    "SHL703 workers take turns at a queue": """
        import multiprocessing
        class Jobs(torch.utils.data.IterableDataset):
            def __init__(self):
                self.pending = multiprocessing.Queue()
            def __iter__(self):
                for index in range(9):
                    yield index, self.pending.get()
        DataLoader(Jobs(), num_workers=4)
    """,
}
