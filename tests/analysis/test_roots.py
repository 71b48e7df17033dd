"""A marked word makes a root only of a function that uses it in that way."""

import pytest

from shardlint.jobs import programs, roots
from shardlint.project.index import Index
from shardlint.project.outline import outline

from .projects import project

CASES = {
    "a test": ("?rank", "def f(a):\n    if a.rank:\n        log()", {"f"}),
    "no test": ("?rank", "def f(a):\n    log(a.rank)", set()),
    "a test of a result's result": (
        "?rank",
        """
        def own(a):
            return a.rank
        def leads(a):
            return not own(a)
        def f(a):
            while leads(a):
                log()
        """,
        {"f"},
    ),
    "bound in one arm": ("!rank", "def f(rank):\n    if rank:\n        x = g()\n    h(x)", {"f"}),
    "read in that arm": (
        "!rank",
        "def f(rank):\n    if rank:\n        x = g()\n        h(x)",
        set(),
    ),
    "bound before": (
        "!rank",
        "def f(rank):\n    x = 1\n    if rank:\n        x = g()\n    h(x)",
        set(),
    ),
    "None before": (
        "!rank",
        "def f(rank):\n    x = None\n    if rank:\n        x = g()\n    h(x)",
        {"f"},
    ),
    "None for a caller": (
        "!rank",
        "def f(rank):\n    if rank:\n        return g()\ndef user():\n    f(0).write()",
        {"f", "user"},
    ),
    "a default": (
        "!own_rank",
        "def f(rank=None):\n    if rank is None:\n        rank = own_rank()\n    h(rank)",
        set(),
    ),
    "a test after a default": (
        "?own_rank",
        "def f(r=None):\n    if r is None:\n        r = own_rank()\n    if r:\n        h()",
        {"f"},
    ),
    "a result on every way out": (
        "!rank",
        """
        def f(rank):
            if rank:
                return g()
            try:
                return h()
            except ValueError:
                return 0
        """,
        set(),
    ),
    "no result from a handler": (
        "!rank",
        """
        def f(rank):
            if rank:
                return g()
            try:
                return h()
            except ValueError:
                log()
        """,
        {"f"},
    ),
    "an attribute that one arm sets": (
        "!rank",
        """
        class A:
            def start(self, rank):
                if rank:
                    self.out = g()
            def log(self):
                self.out.write()
            def other(self):
                self.size.write()
        """,
        {"A.start", "A.log"},
    ),
    "a module's function": (
        "comm::.gather",
        "import vendor.comm as c\ndef f(x):\n    c.gather(x)",
        {"f"},
    ),
    "half of its module's name": (
        "vendor.comm::.gather",
        "import other.comm as c\ndef f(x):\n    c.gather(x)",
        set(),
    ),
    "its namesake": ("comm::.gather", "import vendor\ndef f(x):\n    vendor.gather(x)", set()),
    "a function that another file hands on": (
        "comm::.gather",
        "from helpers import gather\ndef f(x):\n    gather(x)",
        {"f"},
    ),
    "a divisor": ("/count", "def f(b):\n    n = count()\n    print(b // n)", {"f"}),
    "a dividend": ("/count", "def f(b):\n    print(count() // b)", set()),
    "a callee's divisor": (
        "/count",
        "def g(b, n):\n    print(b % n)\ndef f(b):\n    g(b, count())",
        {"f"},
    ),
    "under another name": (
        "/count",
        "from vendor import count as size\ndef f(b):\n    print(b // size())",
        {"f"},
    ),
    "a device": ("#rank", "def f(x, a):\n    x.to(f'cuda:{a.rank}')", {"f"}),
    "beside a device": ("#rank", "def f(x, a):\n    log(x.to('cuda'), a.rank)", set()),
    "spread": ("*pick", "def f(x):\n    pick(*x)\ndef g(x):\n    pick(x)", {"f"}),
}


def starts(text, word):
    sources = project(text)
    index = Index(sources, {path: outline(code) for path, code in sources.items()})
    return roots.near(index, [word], 1, by_result=True).starts


@pytest.mark.parametrize("name", CASES)
def test_roots_of_a_marked_word(name):
    word, text, expected = CASES[name]
    assert {unit.key for unit in starts(text, word)} == expected


def test_tests_are_the_first_users_to_be_left_out():
    user = "from main import f\ndef g():\n    f()\n"
    paths = ["tests/a.py", *(f"user{number}.py" for number in range(roots.MOST_USERS))]
    text = "def f():\n    return pick()\n" + "".join(f"# {path}\n{user}" for path in paths)
    assert {unit.path for unit in starts(text, "pick")} == {"main.py", *paths[1:]}


@pytest.mark.parametrize(
    ("text", "is_program"),
    [
        ("import main\nmain.f()", True),
        ("import main\ndef test_f():\n    main.f()", False),
        (
            "import main\ndef test_f():\n    main.f()\nif __name__ == '__main__':\n    test_f()",
            True,
        ),
    ],
)
def test_a_file_of_tests_is_no_program_without_a_main_block(text, is_program):
    sources = {"main.py": "def f():\n    pick()", "test_model.py": text}
    index = Index(sources, {path: outline(code) for path, code in sources.items()})
    assert programs.programs(index, ["main.py"]) == [programs.Job("test_model.py")] * is_program


@pytest.mark.parametrize(
    ("last", "is_program"),
    [("log = vendor.logger()", False), ("vendor.start(f)", True), ("result = f()", True)],
)
def test_a_file_in_a_package_is_a_program_if_it_acts(last, is_program):
    sources = {"pkg/__init__.py": "", "pkg/a.py": f"import vendor\ndef f():\n    pick()\n{last}"}
    index = Index(sources, {path: outline(code) for path, code in sources.items()})
    assert programs.programs(index, ["pkg/a.py"]) == [programs.Job("pkg/a.py")] * is_program
