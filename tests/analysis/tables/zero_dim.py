"""Bugs and near misses: 0-d values."""

BUGS = {
    "SHL201 getter kept in a name": """
        import operator
        def offsets(lengths, ids):
            pick = operator.itemgetter(*ids)
            return [0, *itertools.accumulate(np.asarray(pick(lengths)))]
    """,
    "SHL201 array of a map in a property": """
        class Index:
            def __init__(self, documents):
                self._sizes = np.array(map(len, documents))
            @property
            def sizes(self):
                return self._sizes
            def __len__(self):
                return len(self.sizes)
    """,
    "SHL201 array of dictionary keys enumerated": """
        owners = {"a": 0, "b": 1}
        names = np.array(owners.keys())
        for i, name in enumerate(names):
            print(i, name)
    """,
    "SHL201 unpacked full reduction": """
        def centre(points):
            x, y = jnp.mean(points)
            return x, y
    """,
    "SHL201 squeezed predictions extend a list": """
        def predict(model, data):
            out = []
            for x, _ in DataLoader(data, batch_size=32):
                out.extend(model(x).squeeze().cpu().tolist())
            return out
    """,
    "SHL201 genfromtxt in a comprehension": """
        def shards(root, rank):
            return [f"part-{i}" for i in np.genfromtxt(f"{root}/{rank}", dtype=int)]
    """,
    "SHL201 array of a set comprehension": """
        def hosts(devices):
            ids = np.array({d.process_index for d in devices})
            return len(ids)
    """,
    "SHL201 squeezed predictions added to a list": """
        def predict(model, data):
            out = []
            for x, _ in DataLoader(data, batch_size=32):
                out += torch.squeeze(model(x)).tolist()
            return out
    """,
    "SHL201 tensor of a count in another module": """
        from counting import counts
        print(sorted(counts([1, 2])))
        # counting.py
        def counts(batch):
            return torch.tensor(len(batch))
    """,
    "SHL201 array of a zip in a dictionary": """
        def table(xs, ys):
            columns = {"pairs": np.array(zip(xs, ys))}
            for pair in columns["pairs"]:
                print(pair)
    """,
    "SHL201 sum with a dtype only": """
        def report(counts):
            totals = np.sum(counts, dtype=np.int64)
            return dict(zip("abc", totals))
    """,
    "SHL201 lengths of a rank's documents through a package": """
        from packing import offsets
        def build(sizes, rank, world_size):
            ids = list(range(rank, len(sizes), world_size))
            return offsets(sizes, ids)
        # packing/__init__.py
        from ._offsets import offsets
        # packing/_offsets.py
        import operator
        from itertools import accumulate
        def offsets(sizes, ids):
            pick = operator.itemgetter(*ids)
            chosen = np.asarray(pick(sizes))
            return [0, *accumulate(chosen)]
    """,
    "SHL201 scores squeezed in an evaluator's method": """
        class Evaluator:
            def __init__(self, model, data):
                self.model = model
                self.loader = DataLoader(data, batch_size=16)
            def _score(self, batch):
                return self.model(batch["x"]).squeeze().detach().cpu().numpy()
            def run(self):
                scores = []
                with torch.no_grad():
                    for batch in self.loader:
                        scores.extend(self._score(batch))
                return scores
    """,
    "SHL201 weights default to None in a config": """
        from typing import Optional
        @dataclass
        class Blend:
            paths: tuple = ()
            weights: Optional[list] = None
        class Mixer:
            def __init__(self, config):
                self.paths = config.paths
                self.weights = np.array(config.weights)
            def plan(self):
                return {path: weight for path, weight in zip(self.paths, self.weights)}
        Mixer(Blend(paths=("a", "b"))).plan()
    """,
    "SHL201 array of a generator function's result": """
        def _lengths(files):
            for file in files:
                yield os.path.getsize(file)
        def boundaries(files):
            sizes = np.array(_lengths(files))
            return list(itertools.accumulate(sizes, initial=0))
    """,
    "SHL201 ids read from a file by a property": """
        class Manifest:
            def __init__(self, folder, rank):
                self.path = f"{folder}/ids_{rank}.txt"
            @functools.cached_property
            def ids(self):
                return np.loadtxt(self.path, dtype=np.int64)
            def __len__(self):
                return len(self.ids)
    """,
    "SHL201 accumulate with a function and an initial value": """
        from itertools import accumulate as running
        from operator import add, itemgetter
        class Split:
            def __init__(self, lengths, ids):
                self.lengths = np.array(itemgetter(*ids)(lengths), dtype=np.int64)
            def starts(self):
                return list(running(self.lengths, add, initial=0))
    """,
    "SHL201 gathered values squeezed": """
        def collect(accelerator, losses):
            gathered = accelerator.gather(losses).squeeze()
            return [loss.item() for loss in gathered]
    """,
    "SHL201 missing entry wrapped": """
        def lengths(meta):
            if "lengths" not in meta:
                return None
            return meta["lengths"]
        def starts(meta):
            return list(itertools.accumulate(np.asarray(lengths(meta))))
    """,
    "SHL201 squeezed indices of a shard": """
        def per_device(x):
            for part in np.array_split(x, jax.local_device_count()):
                first, *rest = np.squeeze(part)
                print(first, rest)
    """,
    "SHL201 a count gathered as a plain tensor": """
        def offsets(local):
            size = torch.tensor(local.shape[0], device=local.device)
            dist.all_reduce(size)
            return list(itertools.accumulate(size.tolist()))
    """,
    "SHL201 torch tolist chain": """
        def predict(model, data):
            out = []
            for x in DataLoader(data, batch_size=8):
                out.extend(
                    model(x)
                    .squeeze()  # drop the class axis
                    .tolist()
                )
            return out
    """,
    "SHL201 a squeezed batch is clamped": """
        def evaluate(model, data):
            for names, images in DataLoader(data, batch_size=8):
                scores = model(images).squeeze()
                print(dict(zip(names, scores.clamp(0, 1).tolist())))
    """,
    "SHL201 the project writes the file that it names": """
        def save(root, sizes):
            np.savetxt(root / "sizes.txt", sizes)
        def count(root):
            return len(np.loadtxt(root / "sizes.txt"))
    """,
    "SHL201 a norm is handed to a helper": """
        def factors(norms):
            return [1 / norm for norm in norms]
        factors(np.linalg.norm(gradients))
    """,
    "SHL201 a loss is averaged by default": """
        import torch.nn.functional as F
        def hardest(ids, losses):
            return sorted(zip(losses, ids))
        losses = F.cross_entropy(logits, labels)
        hardest(range(8), losses.detach())
    """,
    "SHL201 a module keeps a number as a tensor": """
        class Patches(torch.nn.Module):
            def __init__(self, size=4):
                self.size_of_patch = torch.as_tensor(size)
            def forward(self, images):
                height, width = self.size_of_patch
    """,
    "SHL202 accumulate over an array of a parameter": """
        def starts(sizes):
            return list(itertools.accumulate(np.array(sizes)))
    """,
    "SHL201 an assert on other shapes is no guard": """
        def count(a, b, data):
            assert a.shape[1] == b.shape[1]
            for x in DataLoader(data, batch_size=8):
                print(len(score(x).squeeze()))
    """,
    "SHL201 each rank opens its own list": """
        def images(root, rank):
            with open(os.path.join(root, str(rank) + ".txt")) as file:
                return [f"{name}.jpg" for name in np.loadtxt(file, dtype=str)]
    """,
    "SHL201 a batch is spread into the model": """
        def score(model, tokenizer, texts, size):
            scores = []
            for start in range(0, len(texts), size):
                inputs = {k: v.to(0) for k, v in tokenizer(texts[start : start + size]).items()}
                scores += model(**inputs).logits.squeeze().tolist()
            return scores
    """,
    "SHL201 a bare number on either of two ways": """
        def score(model, loader, scaled):
            scores = []
            for x in loader:
                out = model(x).squeeze()
                if scaled:
                    out = 1 / (1 + 2**out)
                scores += out.tolist()
    """,
    "SHL201 squeezed batches are concatenated": """
        def predict(model, data):
            parts = []
            for x in DataLoader(data, batch_size=8):
                parts.append(model(x).squeeze())
            return torch.cat(parts)
    """,
    "SHL201 an empty batch is skipped, but not one of one": """
        def predict(model, data, out):
            for x in DataLoader(data, batch_size=8):
                if len(x) > 0:
                    out.extend(model(x).squeeze().tolist())
    """,
    "SHL201 a framework's step is given a batch": """
        class Task(Base):
            def validation_step(self, batch, index):
                self.scores.extend(self.head(batch["x"]).squeeze().cpu().tolist())
    """,
    "SHL201 the metrics of one step": """
        from flax.training import common_utils
        step = jax.pmap(lambda rows: jax.lax.pmean(jnp.mean(rows), "i"), axis_name="i")
        print(common_utils.get_metrics(step(common_utils.shard(data))))
    """,
    "SHL201 squeezed scores are thresholded": """
        def predict(model, data):
            out = []
            for x in DataLoader(data, batch_size=8):
                out = out + (model(x).squeeze() > 0.5).long().tolist()
    """,
    "SHL201 a getter's result is accumulated as it is": """
        from operator import itemgetter
        def ends(sizes, ids):
            return list(itertools.accumulate(itemgetter(*ids)(sizes)))
    """,
    "SHL201 a criterion averages by default": """
        criterion = torch.nn.CrossEntropyLoss().to(device)
        losses.extend(criterion(logits, labels).tolist())
        np.save(path, np.array(losses))
    """,
    "SHL201 array of a dictionary": """
        print(len(np.array({"a": 1})))
    """,
    "SHL201 a model scores joined columns": """
        for left, right in DataLoader(data, batch_size=8):
            scores = model(torch.cat([left, right], dim=1)).squeeze()
            out.extend(scores.tolist())
    """,
}

NEAR_MISSES = {
    "SHL201 a loop over a dictionary replaces each pair by its ratio": """
        totals = {}
        for name in metric_names():
            totals[name] = torch.tensor([0.0, 0.0])
        for name in totals:
            above, below = totals[name]
            totals[name] = above / below
    """,
    "SHL201 a field is sliced out by a table of offsets": """
        def fields(data, offsets, size):
            for i in range(len(offsets)):
                print(list(data[offsets[i] : offsets[i] + size].squeeze()))
    """,
    "SHL201 a getter's fields are unpacked": """
        from operator import itemgetter
        def ends(row, keys):
            first, last = itemgetter(*keys)(row)
    """,
    "SHL201 a criterion keeps each example": """
        criterion = torch.nn.CrossEntropyLoss(reduction="none")
        losses.extend(criterion(logits, labels).tolist())
        np.save(path, np.array(losses))
    """,
    "SHL201 a batch of one is skipped": """
        def predict(model, data, out):
            for x, y in DataLoader(data, batch_size=8):
                if y.size(0) < 2:
                    continue
                out.extend(model(x).squeeze().tolist())
    """,
    "SHL201 the last batch is dropped": """
        def predict(model, data, out):
            for x in DataLoader(data, batch_size=8, drop_last=True):
                out.extend(model(x).squeeze().tolist())
    """,
    "SHL201 the getter is used for several ids only": """
        from operator import itemgetter
        def offsets(sizes, ids):
            picked = itemgetter(*ids)(sizes) if len(ids) > 1 else [sizes[ids[0]]]
            return list(itertools.accumulate(np.array(picked)))
    """,
    "SHL201 batches that keep their axis are concatenated": """
        def predict(model, data):
            return torch.cat([model(x).squeeze(1) for x in DataLoader(data, batch_size=8)])
    """,
    "SHL201 the metrics of a list of steps": """
        from flax.training import common_utils
        step = jax.pmap(lambda rows: jax.lax.pmean(jnp.mean(rows), "i"), axis_name="i")
        print(common_utils.get_metrics([step(common_utils.shard(data))]))
    """,
    "SHL201 single index handled first": """
        import operator
        def offsets(lengths, ids):
            if len(ids) == 1:
                return [lengths[ids[0]]]
            return list(itertools.accumulate(np.array(operator.itemgetter(*ids)(lengths))))
    """,
    "SHL201 reduction over one axis": """
        def centre(points):
            x, y = jnp.mean(points, 0)
            low, high = points.min(axis=0)
            return x, y, low, high
    """,
    "SHL201 flattened after the squeeze": """
        def predict(model, data):
            out = []
            for x, _ in DataLoader(data, batch_size=32):
                out.extend(model(x).squeeze().view(-1).tolist())
            return out
    """,
    "SHL201 repaired behind an ndim test": """
        def shards(path):
            ids = np.loadtxt(path, dtype=int)
            if ids.ndim == 0:
                ids = ids[None]
            return [f"part-{i}" for i in ids]
    """,
    "SHL201 None replaced by a list": """
        def starts(sizes=None):
            sizes = sizes or [1]
            return [size for size in np.array(sizes)]
        starts()
    """,
    "SHL201 sorted set": """
        def hosts(devices):
            return len(np.array(sorted({d.process_index for d in devices})))
    """,
    "SHL201 a stranger's max": """
        class Box:
            def max(self):
                return 1, 2
        x, y = Box().max()
    """,
    "SHL201 number wrapped by an isinstance test": """
        def starts(sizes=4):
            if isinstance(sizes, int):
                sizes = [sizes]
            return list(zip(np.array(sizes), "ab"))
        starts()
    """,
    "SHL201 getter of two items": """
        from operator import itemgetter
        def ends(lengths):
            return list(itertools.accumulate(np.array(itemgetter(0, -1)(lengths))))
    """,
    "SHL201 array of a list made from the getter": """
        from operator import itemgetter
        def starts(lengths, ids):
            picked = itemgetter(*ids)(lengths)
            if not isinstance(picked, tuple):
                picked = (picked,)
            return list(itertools.accumulate(np.array(picked)))
    """,
    "SHL201 a float is wrapped after tolist": """
        def predict(model, data):
            out = []
            for x in DataLoader(data, batch_size=8):
                scores = model(x).squeeze().tolist()
                if isinstance(scores, float):
                    scores = [scores]
                out.extend(scores)
            return out
    """,
    "SHL201 the TypeError is handled": """
        def read_ids(path):
            ids = np.loadtxt(path, dtype=int)
            try:
                return list(ids)
            except TypeError:
                return [ids.item()]
    """,
    "SHL201 a mean taken under pmap has a device axis": """
        @functools.partial(jax.pmap, axis_name="i")
        def losses(x):
            return jnp.mean(x**2)
        def log(x):
            for device, loss in enumerate(losses(x)):
                print(device, loss)
    """,
    "SHL201 one id is handled before the getter": """
        from operator import itemgetter
        def offsets(sizes, ids):
            if len(ids) == 1:
                return [sizes[ids[0]]]
            return list(itertools.accumulate(np.array(itemgetter(*ids)(sizes))))
    """,
    "SHL201 an attribute is loaded before use": """
        class Index:
            def __init__(self, path):
                self.sizes = None
                self._load(path)
            def _load(self, path):
                self.sizes = [len(line) for line in open(path)]
            def ends(self):
                return list(itertools.accumulate(np.array(self.sizes)))
    """,
    "SHL201 the sum of a data frame is a series": """
        import pandas as pd
        def totals(path):
            frame = pd.read_csv(path)
            return [total for total in frame.sum()], list(frame.mean())
    """,
    "SHL201 sum of a data frame": """
        import pandas as pd
        def totals(path):
            for total in pd.read_csv(path).sum():
                print(total)
    """,
    "SHL201 sum of groups": """
        def totals(frame):
            return len(frame.groupby("host").sum())
    """,
    "SHL201 torch.max with a dimension": """
        def predict(logits):
            _, labels = torch.max(logits, 1)
            return labels
    """,
    "SHL201 loadtxt of columns unpacked": """
        def read(path):
            x, y = np.loadtxt(path, usecols=(0, 1), unpack=True)
            return x, y
    """,
    "SHL201 iterable guard": """
        def shards(path):
            ids = np.loadtxt(path)
            return list(ids) if np.iterable(ids) else [ids]
    """,
    "SHL201 an option with nargs is a list": """
        parser = argparse.ArgumentParser()
        parser.add_argument("--shard-sizes", type=int, nargs="+", required=True)
        args = parser.parse_args()
        starts = list(itertools.accumulate(np.asarray(args.shard_sizes)))
    """,
    "SHL201 a number is repeated for each layer": """
        def widths(width=64, depth=4):
            if np.isscalar(width):
                width = [width] * depth
            return list(itertools.accumulate(np.array(width)))
        widths()
    """,
    "SHL201 a loss reduces only when asked to": """
        def loss(errors, reduction):
            if reduction == "mean":
                return np.mean(errors)
            return errors
        scores.extend(loss(errors, options.reduction))
    """,
    "SHL201 a text file with columns": """
        table = np.loadtxt(path)
        print(len(table), table[:, 0])
    """,
    "SHL201 a ragged array of another library": """
        import ragged_ops
        def best(shape, scores):
            table = ragged_ops.Ragged(shape, torch.tensor(scores))
            return [row for row in table.argmax().tolist()]
    """,
    "SHL201 the rows of a file are taken apart": """
        areas = np.loadtxt(path, dtype=str)
        names = [row[0] for row in areas]
        width, height = np.loadtxt(other)
    """,
    "SHL201 a published list is read by its name": """
        scenes = np.loadtxt(root / "splits" / "train.txt", dtype=str)
        print(len(scenes))
    """,
    "SHL201 a loss for each example": """
        import torch.nn.functional as F
        print(list(zip(ids, F.cross_entropy(logits, labels, reduction="none"))))
    """,
    "SHL201 what is read is reduced along an axis, or only asserted on": """
        energies = np.loadtxt(path)
        print(len(energies), np.mean(energies, axis=0))
        assert len(np.loadtxt(other)) == epochs
    """,
    "SHL201 the predictions of all batches are squeezed": """
        def evaluate(model, data):
            parts = []
            for x in DataLoader(data, batch_size=8):
                parts.append(model(x))
            predictions = np.squeeze(np.concatenate(parts))
            return len(predictions)
    """,
    "SHL201 a captured flag picks the result and its unpacking": """
        def main(settings):
            with_logits = settings.task in tasks()
            def compute(logits):
                if with_logits:
                    return jnp.mean(logits), logits
                return jnp.mean(logits)
            def evaluate(logits):
                loss = compute(logits)
                if with_logits:
                    loss, logits = loss
    """,
    "SHL201 a row that is read by index is taken apart": """
        poses = np.loadtxt(path)
        for i in range(len(poses)):
            pose = poses[i]
            print(pose[3])
    """,
    "SHL201 the members of a class are squeezed": """
        for row in torch.nonzero(targets == 3).squeeze():
            keep(row)
    """,
    "SHL201 another library's decorator adds the gradient": """
        import equinox as eqx
        @eqx.filter_value_and_grad
        def loss(model, x):
            return jnp.mean(model(x))
        def step(model, x):
            value, grads = loss(model, x)
    """,
    "SHL201 a published list is opened by a name that is put together": """
        def images(root, split):
            with open(os.path.join(root, split + ".txt")) as file:
                return [f"{name}.jpg" for name in np.loadtxt(file, dtype=str)]
    """,
    "SHL201 the rows of a list that starts empty are averaged": """
        def report(pairs):
            errors = []
            for truth, guess in pairs:
                if truth.any():
                    errors.append(compare(truth, guess))
            print(*np.array(errors).mean(0))
    """,
    "SHL201 a helper reads the published list": """
        def read_names(path):
            return np.loadtxt(path, dtype=str)
        class Images:
            def __init__(self, root, split):
                self.path = os.path.join(root, split + ".txt")
                self.names = read_names(self.path)
            def __len__(self):
                return len(self.names)
    """,
    "SHL201 a published split is read by a computed name": """
        def image_ids(root, split):
            return [f"{name}.jpg" for name in np.loadtxt(os.path.join(root, split), dtype=str)]
    """,
    "SHL201 every field of a batch of one is unwrapped": """
        def train(data, size):
            for images, labels in DataLoader(data, batch_size=size):
                images, labels = images.squeeze(), labels.squeeze()
                step(images, [proxy(label) for label in labels])
    """,
    "SHL201 only the extension of a published split is written out": """
        def image_ids(root, split):
            with open(os.path.join(root, split + ".txt")) as file:
                return [f"{name}.jpg" for name in np.loadtxt(file, dtype=str)]
        # report.py
        import main
        def save(text):
            open("result.txt", "w").write(text)
    """,
    "SHL201 a flag that is True excludes its negation": """
        def predict(args, data):
            for x in DataLoader(data, batch_size=8):
                scores = model(x)
                if args.regression is True:
                    scores = scores.squeeze()
                if not args.regression:
                    print([label(score) for score in scores])
    """,
    "SHL201 a validator fills in a field that is None": """
        import pydantic
        class Molecule(pydantic.BaseModel):
            charges: list = None
            @pydantic.validator("charges", always=True)
            def fill(cls, given):
                return given or [1, 1]
        print(list(np.array(Molecule().charges)))
    """,
    "SHL201 the script writes other files than those it reads": """
        for path in paths:
            print(len(np.loadtxt(path, dtype=int)))
            cloud.write(path + ".ply")
    """,
    "SHL201 the code writes the file with columns": """
        def save(x, y):
            np.savetxt("xy.txt", np.column_stack((x, y)))
        def load():
            return len(np.loadtxt("xy.txt"))
    """,
    "SHL201 the code writes a matrix": """
        def save(fx, fy, cx, cy):
            K = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
            np.savetxt("K.txt", K)
        def load():
            return [list(r) for r in np.loadtxt("K.txt")]
    """,
    "SHL201 one batch holds all the data": """
        def ev(model, ds):
            out = []
            for x, y in DataLoader(ds, batch_size=len(ds)):
                out.extend(model(x).squeeze().tolist())
    """,
    "SHL201 the axis is restored in place": """
        def ev(model, loader):
            out = []
            for x, y in loader:
                p = model(x).squeeze()
                if p.dim() == 0:
                    p.unsqueeze_(0)
                out.extend(p)
    """,
    "SHL201 the outer function fills in what an inner one reads": """
        class Trap:
            def __init__(self):
                self.centre = None
            def solve(self):
                if self.centre is None:
                    self.centre = np.zeros(3)
                def residual(x):
                    return list(np.array(self.centre))
                return root(residual)
    """,
    "SHL201 an item of an array of objects": """
        edges = np.zeros(3, dtype=object)
        for column in range(data.shape[1]):
            edges[column] = np.linspace(0, 1, 4)
            print(len(edges[column]), np.mean(data))
    """,
    "SHL201 the shape is assigned": """
        def levels(n=1):
            every = np.array(n)
            every.shape = (every.size,)
            return [level for level in every]
        levels()
    """,
    "SHL201 each example is a row of joined columns": """
        for names, images in DataLoader(data, batch_size=8):
            codes = torch.cat([mean(images), spread(images)], dim=1).cpu().squeeze()
            save(dict(zip(names, codes)))
    """,
    "SHL201 the squeezed features go into a product": """
        for images in DataLoader(data, batch_size=8):
            features = pool(images).squeeze()
            print(len(features), torch.mm(features, kernel))
    """,
}
