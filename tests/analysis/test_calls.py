"""Values that pass through parameters, returns, closures, objects and imports."""

import pytest

from .probing import check

CASES = {
    "every caller counts": """
        def f(x):
            probe(x)  # 1, 2
        f(1)
        f(x=2)
    """,
    "a default counts when it is used": """
        def f(x=1, *, y=2):
            probe(x)  # 3
            probe(y)  # 2
        f(3)
    """,
    "a default counts when nothing calls": """
        def f(x=1):
            probe(x)  # 1
    """,
    "calls are kept apart": """
        def same(x):
            return x
        probe(same(1))  # 1
        probe(same(same(2)))  # 2
    """,
    "an argument chooses the return": """
        def pick(first):
            if first:
                return 1
            return 2
        probe(pick(True))  # 1
        probe(pick(unknown))  # 1, 2
    """,
    "a returned tuple": """
        def pair():
            return 1, 2
        a, b = pair()
        probe(b)  # 2
    """,
    "spread arguments": """
        def f(a, b, c):
            probe(b)  # 2
            probe(c)  # 3
        f(*(1, 2), **{"c": 3})
    """,
    "positional-only parameters": """
        def f(a, /, **rest):
            return a
        probe(f(1, a=2))  # 1
    """,
    "recursion ends": """
        def f(n):
            return f(n) if more() else 1
        probe(f(0))  # 1
    """,
    "a generator": """
        def sizes():
            yield 1
            yield from (2, 3)
        for size in sizes():
            probe(size)  # 1, 2, 3
    """,
    "await": """
        async def size():
            return 1
        async def main():
            probe(await size())  # 1
    """,
    "a context manager": """
        import contextlib
        @contextlib.contextmanager
        def size():
            yield 1
        with size() as x:
            probe(x)  # 1
    """,
    "closures are kept apart": """
        def make(x):
            return lambda: x
        one, two = make(1), make(2)
        probe(two())  # 2
    """,
    "a callback": """
        def apply(f):
            return f(1)
        def callback(x):
            probe(x)  # 1
        apply(callback)
    """,
    "a wrapping decorator": """
        def logged(f):
            @functools.wraps(f)
            def wrapper(*args, **kwargs):
                return f(*args, **kwargs)
            return wrapper
        @logged
        def same(x):
            probe(x)  # 1
            return x
        probe(same(1))  # 1
    """,
    "a cached function": """
        @functools.lru_cache(maxsize=None)
        def size():
            return 1
        probe(size())  # 1
    """,
    "partial": """
        def f(a, b, c=0):
            probe(a)  # 1
            probe(b)  # 2
            probe(c)  # 3
        g = functools.partial(f, 1, c=3)
        g(2)
    """,
    "a call overrides a partial's keyword": """
        def same(x):
            return x
        probe(functools.partial(same, x=1)(x=2))  # 2
    """,
    "a process target": """
        import multiprocessing
        def work(x):
            probe(x)  # 1
        multiprocessing.Process(target=work, args=(1,)).start()
    """,
    "instances are kept apart": """
        class A:
            def __init__(self, x):
                self.x = x
            def show(self):
                probe(self.x)  # 1, 2
        a, b = A(1), A(2)
        probe(b.x)  # 2
    """,
    "an attribute in flow order": """
        class A:
            def __init__(self):
                self.x = 1
                self.x = 2
                probe(self.x)  # 2
        probe(A().x)  # 2
    """,
    "an attribute set from outside": """
        class A:
            x = 1
        a = A()
        a.x = 2
        probe(a.x)  # 2
    """,
    "property, classmethod and staticmethod": """
        class A:
            def __init__(self, x):
                self._x = x
            @property
            def x(self):
                return self._x
            @classmethod
            def make(cls, x):
                return cls(x)
            @staticmethod
            def same(x):
                return x
        probe(A.make(1).x)  # 1
        probe(A(1).same(2))  # 2
    """,
    "__call__": """
        class A:
            def __call__(self, x):
                return x
        probe(A()(1))  # 1
    """,
    "super": """
        class A:
            def __init__(self, x):
                self.x = x
        class B(A):
            def __init__(self):
                super().__init__(1)
        class C(A):
            def __init__(self):
                A.__init__(self, 2)
        probe(B().x)  # 1
        probe(C().x)  # 2
    """,
    "an override": """
        class A:
            x = 1
            def get(self):
                return self.x
        class B(A):
            x = 2
        probe(A().get())  # 1
        probe(B().get())  # 2
    """,
    "a diamond": """
        class A:
            x = 1
        class B(A):
            pass
        class C(A):
            x = 2
        class D(B, C):
            pass
        probe(D().x)  # 2
    """,
    "a nested class": """
        class A:
            class B:
                x = 1
        probe(A.B.x)  # 1
    """,
    "getattr": """
        class A:
            x = 1
        probe(getattr(A(), "x"))  # 1
    """,
    "a namesake method is not a caller": """
        class A:
            def run(self, x):
                probe(x)  # 1
        class B:
            def run(self, x):
                pass
        A().run(1)
        B().run(2)
    """,
    "forms of import": """
        import pkg.sizes
        import pkg.sizes as alias
        from pkg import sizes
        from pkg.sizes import X as Y
        probe(pkg.sizes.X)  # 1
        probe(alias.X)  # 1
        probe(sizes.X)  # 1
        probe(Y)  # 1
        # pkg/__init__.py
        # pkg/sizes.py
        X = 1
    """,
    "a renamed re-export": """
        from pkg import public
        public(1)
        # pkg/__init__.py
        from .inner import private as public
        # pkg/inner.py
        def private(x):
            probe(x)  # 1
    """,
    "a star import": """
        from sizes import *
        probe(X)  # 1
        # sizes.py
        X = 1
    """,
    "a relative import under src": """
        from pkg.sub.leaf import X
        probe(X)  # 1
        # src/pkg/__init__.py
        # src/pkg/sizes.py
        X = 1
        # src/pkg/sub/__init__.py
        # src/pkg/sub/leaf.py
        from ..sizes import X
    """,
    "an import inside a function": """
        def f():
            from work import run
            run(1)
        # work.py
        def run(x):
            probe(x)  # 1
    """,
    "an import cycle ends": """
        from a import X
        probe(X)  # nothing
        # a.py
        from b import X
        # b.py
        from a import X
    """,
    "an unrelated script is not a caller": """
        def run(x):
            probe(x)  # 1
        run(1)
        # other.py
        from elsewhere import run
        run(2)
    """,
    "forwarded arguments": """
        def inner(a, b=0):
            probe(a)  # 1
            probe(b)  # 2
        def outer(*args, **kwargs):
            inner(*args, **kwargs)
        outer(1, b=2)
    """,
    "__enter__": """
        class Size:
            def __enter__(self):
                return 1
        with Size() as x:
            probe(x)  # 1
    """,
}


@pytest.mark.parametrize("name", CASES)
def test_calls(name):
    check(CASES[name])
