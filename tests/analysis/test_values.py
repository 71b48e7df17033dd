"""Arithmetic, containers, and the defaults of options and settings."""

import pytest

from .probing import check

CASES = {
    "arithmetic": """
        probe(2 * 3 + 1)  # 7
        probe(2**5 // 3 % 4)  # 2
        probe(1 << 4)  # 16
        probe(-(0x10 - 1_0))  # -6
    """,
    "arithmetic that fails or is huge": """
        probe(1 // 0)  # nothing
        probe(9**9**9)  # nothing
        probe(1 + unknown)  # nothing
    """,
    "builtins": """
        probe(int(7 / 2))  # 3
        probe(max(1, 4))  # 4
        probe(len([7, 8]))  # 2
    """,
    "nested and starred targets": """
        a, (b, c), *rest, z = 1, (2, 3), 4, 5, 6
        probe(c)  # 3
        probe(z)  # 6
    """,
    "append": """
        items = []
        items.append(1)
        for item in items:
            probe(item)  # 1
    """,
    "zip and enumerate": """
        for i, (a, b) in enumerate(zip([1, 2], [3, 4])):
            probe(b)  # 3, 4
    """,
    "a comprehension": """
        for x in [2 * n for n in (1, 2)]:
            probe(x)  # 2, 4
    """,
    "dictionary keys": """
        d = {"a": 1, "b": {"c": 2}}
        probe(d["a"])  # 1
        probe(d["b"]["c"])  # 2
        probe(d.get("a", 5))  # 1
        probe(d.get("z", 5))  # 5
    """,
    "a later entry wins": """
        base = dict(a=1, b=2)
        probe({**base, "a": 3}["a"])  # 3
        probe(dict(base, a=3)["b"])  # 2
    """,
    "dictionary union": """
        probe(({"a": 1} | {"a": 2})["a"])  # 2
    """,
    "a stored entry replaces the old one": """
        d = {"a": 1}
        d["a"] = 2
        probe(d["a"])  # 2
    """,
    "update replaces an entry": """
        d = {"a": 1}
        d.update(a=2)
        probe(d["a"])  # 2
    """,
    "items": """
        for key, value in {"a": 1, "b": 2}.items():
            probe(value)  # 1, 2
    """,
    "namespaces": """
        import types
        probe(types.SimpleNamespace(x=1).x)  # 1
        probe(argparse.Namespace(x=2).x)  # 2
    """,
    "array shapes": """
        x = np.zeros((6, 4))
        probe(x.shape[0])  # 6
        probe(len(jnp.asarray(x)))  # 6
    """,
    "argparse": """
        def parse():
            parser = argparse.ArgumentParser()
            parser.add_argument("-s", "--some-size", type=int, default=1)
            parser.add_argument_group("g").add_argument("--n", dest="count", default=2)
            return parser.parse_args()
        probe(parse().some_size)  # 1
        probe(parse().count)  # 2
    """,
    "argparse with known arguments": """
        parser = argparse.ArgumentParser()
        parser.add_argument("--size", type=int, default=1)
        args, rest = parser.parse_known_args()
        probe(args.size)  # 1
    """,
    "absl": """
        from absl import flags
        flags.DEFINE_integer("size", 1, "")
        _COUNT = flags.DEFINE_integer(name="count", default=2, help="")
        def main(_):
            probe(flags.FLAGS.size)  # 1
            probe(_COUNT.value)  # 2
    """,
    "dataclass fields": """
        import dataclasses
        @dataclasses.dataclass
        class A:
            x: int = 1
            y: int = dataclasses.field(default=2)
        @dataclasses.dataclass
        class B(A):
            inner: A = dataclasses.field(default_factory=A)
        probe(B(5).x)  # 5
        probe(B(5).y)  # 2
        probe(B(5).inner.x)  # 1
    """,
    "an annotation stands in for a caller": """
        @dataclass
        class Settings:
            size: int = 1
        def main(settings: Settings):
            probe(settings.size)  # 1
    """,
    "indexing": """
        items = (1, 2, 3)
        probe(items[0])  # 1
        probe(items[-1])  # 3
        probe(items[1:][0])  # 2
        probe(items[i])  # 1, 2, 3
    """,
    "argparse spread with vars": """
        def main(size):
            probe(size)  # 1
        parser = argparse.ArgumentParser()
        parser.add_argument("--size", type=int, default=1)
        main(**vars(parser.parse_args()))
    """,
    "argparse set_defaults": """
        parser = argparse.ArgumentParser()
        parser.add_argument("--size", type=int, default=1)
        parser.set_defaults(size=2)
        probe(parser.parse_args().size)  # 2
    """,
    "dataclasses.replace": """
        import dataclasses
        @dataclasses.dataclass
        class A:
            x: int = 1
            y: int = 2
        a = dataclasses.replace(A(), x=3)
        probe(a.x)  # 3
        probe(a.y)  # 2
    """,
    "ConfigDict overridden": """
        from ml_collections import config_dict
        def base():
            config = config_dict.ConfigDict()
            config.size = 1
            return config
        def large():
            config = base()
            config.size = 2
            return config
        probe(large().size)  # 2
    """,
    "named tuples": """
        from collections import namedtuple
        from typing import NamedTuple
        Old = namedtuple("Old", "a, b")
        probe(Old(1, b=2).b)  # 2
        probe(namedtuple("Listed", ["a", "b"])(1, 2).a)  # 1
        probe(namedtuple("Computed", names())(1, 2).a)  # nothing
        class New(NamedTuple):
            a: int
            b: int = 4
        a, b = New(3)
        probe(b)  # 4
        probe(New(3)._replace(a=5)[0])  # 5
    """,
    "dictionaries read by attribute": """
        import ml_collections
        from omegaconf import OmegaConf
        config = ml_collections.ConfigDict({"train": {"size": 1}})
        probe(config.train.size)  # 1
        probe(ml_collections.FrozenConfigDict(config).train["size"])  # 1
        probe(OmegaConf.create({"items": 2}).size)  # nothing
        class Bag:
            def __init__(self, **given):
                self.__dict__.update(given)
        class Dots(dict):
            __getattr__ = dict.__getitem__
        class Picky:
            def __init__(self, rows):
                pass
        probe(Bag(rows=3).rows)  # 3
        probe(Dots({"rows": 4}).rows)  # 4
        probe(Picky(rows=5).rows)  # nothing
    """,
    "objects as dictionaries": """
        import dataclasses
        from typing import TypedDict
        @dataclasses.dataclass
        class Settings:
            size: int = 1
            more: dict = dataclasses.field(default_factory=lambda: {"size": 2})
        class Plain:
            def __init__(self):
                self.size = 3
        class Typed(TypedDict):
            size: int
        probe(dataclasses.asdict(Settings())["size"])  # 1
        probe(Settings().more["size"])  # 2
        probe(vars(Plain())["size"])  # 3
        probe(Typed(size=4)["size"])  # 4
    """,
    "enumerations and sweeps": """
        import enum
        class Size(enum.Enum):
            SMALL = 1
        probe(Size.SMALL.value)  # 1
        for size, _ in itertools.product([2, 3], "ab"):
            probe(size)  # 2, 3
        for other in itertools.chain([4], [5]):
            probe(other)  # 4, 5
    """,
    "members left to the heirs": """
        class Base:
            rows = None
            def columns(self):
                raise NotImplementedError("override this")
            def cells(self):
                probe(self.rows * self.columns())  # 6, 35
        class Small(Base):
            rows = 2
            def columns(self):
                return 3
        class Large(Base):
            rows = 5
            def columns(self):
                return 7
    """,
    "nonlocal": """
        def outer():
            size = 1
            probe(size)  # 1
            def grow():
                nonlocal size
                size = 2
            grow()
            probe(size)  # 2
    """,
}


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    check(CASES[name])
