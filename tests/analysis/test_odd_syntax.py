"""Unusual syntax around an origin causes no internal failure, and hides no bug."""

import textwrap

import pytest

from .projects import codes, findings, project

# Each setting runs the statement that replaces HERE.
SETTINGS = {
    "async": """
        async def f(source):
            async with source as a, source as (b, c):
                async for x in a:
                    HERE
    """,
    "match": """
        match command:
            case {"k": [x, *rest], **more} if x:
                pass
            case Point(x=0) | (1 | 2) as x:
                HERE
    """,
    "finally": """
        def f(x):
            try:
                return g()
            except (A, B) as x:
                raise C from x
            else:
                pass
            finally:
                HERE
    """,
    "nested classes": """
        def f():
            class A(*bases, metaclass=M, **options):
                class B:
                    @a.b[0](1)
                    @(lambda g: g)
                    def m(self, /, x: "int" = 1, *, y=lambda: 2):
                        HERE
    """,
    "class body": """
        class A:
            HERE
    """,
    "global and nonlocal": """
        def f():
            global x
            y = x = 1
            def g():
                nonlocal y
                del y
                HERE
    """,
    "star targets": """
        for (a, *x), [b.c, d[0]] in pairs:
            *e, = () = x
        else:
            HERE
    """,
    "walrus": """
        while (x := read()) and any((y := z) for z in x):
            HERE
    """,
    "one line": """
        if ready: x = 1; HERE; y = 2
    """,
    "definition under a test": """
        try:
            import fast
        except ImportError:
            if flag:
                def größe(x):
                    '''Größe.'''
                    HERE
    """,
    "tabs and continuations": "def f(x):\n\tif x and \\\n  y:\n\t\tHERE",
    "method without self": """
        class A:
            def f(*x):
                yield
                HERE
    """,
}
BUGS = {
    "SHL201": "n = len(np.array(3))",
    "SHL301": "jax.pmap(g)(batch, 0.1)",
    "SHL401": "np.split(np.zeros((3, 2)), jax.device_count())",
    "SHL502": "shm = SharedMemory(create=True, size=8); shm.close()",
    "SHL603": "torch.cuda.set_device(dist.get_rank())",
}
OPERANDS = (
    *(
        "",
        "*x",
        "**x",
        "*x, **x",
        "...",
        "()",
        "{**x}",
        "[*x]",
        "x[...]",
        "x[::, None]",
        "-x",
        "~1",
    ),
    *(
        "lambda *a, **k: a",
        "(y := x)",
        "(yield)",
        "(await x)",
        "(i async for i in x)",
        "1j",
        "1e999",
    ),
    *(
        "f'{x!r:>{x}}'",
        "b'a' b'b'",
        "'a' * -1",
        "1 < x < 3",
        "1 % 0",
        "1 << -1",
        "0 ** -1",
        "x @ x",
    ),
    *("{[]: 1}[[]]", "()[0]", "(1,)[1.5]", "int('a')", "max()", "range(1, 2, 0)", "super().x"),
)
ORIGINS = """
    async def f(x):
        jax.pmap(@)(@)
        jax.pmap(lambda a, b: a, in_axes=g(@), static_broadcasted_argnums=tuple(@))(@)
        jax.shard_map(@)(@)
        len(np.array(@))
        itertools.accumulate(@)
        a, b = np.sum(@).squeeze(@)
        jax.device_put(np.zeros(@), NamedSharding(Mesh(@), P(@)))
        np.ones(@).reshape(jax.device_count(), @)
        jax_utils.replicate(jax_utils.replicate(@))
        np.ndarray(1, buffer=SharedMemory(@).buf)
        if dist.get_rank(@) == int(@):
            dist.barrier(@)
        torch.cuda.set_device(@)
        DDP(@).member
        for batch in DataLoader(DistributedSampler(@), @):
            pass
    class A:
        async def __init__(self, rank, world_size):
            self.rank, self.world_size = rank, tuple(@)
        async def __reduce__(self):
            return A, tuple(@), dict(@)
"""


@pytest.mark.parametrize("setting", SETTINGS)
def test_bugs_are_found_in(setting):
    text = textwrap.dedent(SETTINGS[setting])
    found = {code: codes(project(text.replace("HERE", bug))) for code, bug in BUGS.items()}
    assert found == {code: [code] for code in BUGS}


@pytest.mark.parametrize("operand", OPERANDS)
def test_any_operand_is_survived(operand):
    found = findings(project(ORIGINS.replace("@", operand)))
    assert "SHL001" not in {finding.code for finding in found}
