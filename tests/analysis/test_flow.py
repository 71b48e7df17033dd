"""Which assignments reach a use, given the order of statements and their guards."""

import pytest

from .probing import check

CASES = {
    "the last assignment wins": """
        x = 1
        probe(x)  # 1
        x = 2
        probe(x)  # 2
        x = 3
    """,
    "branches join": """
        x = 0
        if a:
            x = 1
        elif b:
            x = 2
            probe(x)  # 2
        probe(x)  # 0, 1, 2
    """,
    "an else covers the rest": """
        x = 0
        if a:
            x = 1
        else:
            probe(x)  # 0
            x = 2
        probe(x)  # 1, 2
    """,
    "return and raise end a branch": """
        def f(a, b):
            x = 0
            if a:
                x = 1
                return
            if b:
                x = 2
                raise ValueError
            probe(x)  # 0
    """,
    "sys.exit ends a branch": """
        import sys
        x = 0
        if a:
            x = 1
            sys.exit(1)
        probe(x)  # 0
    """,
    "break leaves the loop": """
        x = 0
        for item in items:
            if item:
                x = 1
                break
            probe(x)  # 0
        probe(x)  # 0, 1
    """,
    "continue goes round": """
        x = 0
        for item in items:
            probe(x)  # 0, 1
            if item:
                x = 1
                continue
    """,
    "while True ends only by break": """
        x = 0
        while True:
            x = 1
            if done():
                break
        probe(x)  # 1
    """,
    "try and except": """
        x = 0
        try:
            work()
            x = 1
        except OSError:
            x = 2
        probe(x)  # 1, 2
    """,
    "a handler sees part of the body": """
        x = 0
        try:
            work()
            x = 1
            work()
        except OSError:
            probe(x)  # 0, 1
    """,
    "finally has the last word": """
        try:
            x = 1
        finally:
            x = 2
        probe(x)  # 2
    """,
    "with runs its body": """
        x = 0
        with lock:
            x = 1
        probe(x)  # 1
    """,
    "with binds its target": """
        x = 0
        with open(path) as x:
            probe(x)  # nothing
    """,
    "match cases join": """
        x = 0
        match mode:
            case "a":
                x = 1
            case _:
                x = 2
        probe(x)  # 1, 2
    """,
    "a pattern binds a name": """
        x = 0
        match mode:
            case [x]:
                probe(x)  # nothing
    """,
    "walrus": """
        if (x := 3) > limit:
            probe(x)  # 3
    """,
    "augmented assignment": """
        x = 3
        x *= 2
        probe(x)  # 6
    """,
    "swap": """
        x, y = 1, 2
        x, y = y, x
        probe(x)  # 2
        probe(y)  # 1
    """,
    "chained and annotated assignment": """
        x = y = 1
        z: int = y
        z: int
        probe(z)  # 1
    """,
    "a comprehension has its own scope": """
        x = 1
        [x for x in (2, 3)]
        probe(x)  # 1
    """,
    "the same guard twice": """
        def f(a):
            x = 1 if a else 2
            if a:
                probe(x)  # 1
            else:
                probe(x)  # 2
    """,
    "a negated guard": """
        def f(a):
            if a:
                x = 1
            else:
                x = 2
            if not a:
                probe(x)  # 2
    """,
    "a guard whose name is rebound says nothing": """
        def f(a):
            x = 1 if a else 2
            a = other()
            if a:
                probe(x)  # 1, 2
    """,
    "a constant guard": """
        DEBUG = False
        x = 1 if DEBUG else 2
        probe(x)  # 2
    """,
    "None is replaced": """
        def f(x=None):
            if x is None:
                x = 4
            probe(x)  # 4, 5
        f()
        f(5)
    """,
    "None returns early": """
        def f(a):
            x = None if a() else 1
            if x is None:
                return
            probe(x)  # 1
    """,
    "assert narrows": """
        x = None if a() else 1
        assert x is not None
        probe(x)  # 1
    """,
    "isinstance narrows": """
        x = "auto" if a() else 1
        if isinstance(x, int):
            probe(x)  # 1
    """,
    "or and and": """
        probe(None or 2)  # 2
        probe(1 or 2)  # 1
        probe(1 and 2)  # 2
    """,
    "global": """
        x = 1
        def change():
            global x
            x = 2
        def read():
            probe(x)  # 1, 2
    """,
    "a local hides a global": """
        x = 1
        def f(x):
            probe(x)  # nothing
    """,
    "a method does not see the class body": """
        x = 1
        class A:
            x = 2
            def f(self):
                probe(x)  # 1
    """,
    "a comparison narrows": """
        x = -1 if a() else 8
        if x > 0:
            probe(x)  # 8
    """,
}


@pytest.mark.parametrize("name", CASES)
def test_flow(name):
    check(CASES[name])
