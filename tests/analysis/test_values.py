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
}


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    check(CASES[name])
