"""SHL101: the shard is left out only where every copy, in any process, then gets the same one."""

import pytest

from .harness import fix_and_run

SHARDS = """
import os

JOINED = {{}}

def _restore(cls, state):
    return cls(**{{key.lstrip("_"): value for key, value in state.items()}})

class Shards:
    def __init__(self, size):
        self._size = size
        self._rank = {rank}
        self._world_size = int(os.environ.get("WORLD_SIZE", "1"))

    def rows(self):
        return list(range(self._size))[self._rank :: self._world_size]

    def __reduce__(self):
        state = self.__dict__.copy()
        return _restore, (type(self), state)
"""
MAIN = """
import copy, multiprocessing, os, pickle
import data.shards
from data.shards import Shards

def work(payload):
    print(pickle.loads(payload).rows())

def spawned(payload):
    worker = multiprocessing.get_context("spawn").Process(target=work, args=(payload,))
    worker.start()
    worker.join()
    raise SystemExit(worker.exitcode)

os.environ.update(RANK="1", WORLD_SIZE="4")
{second}
"""
FROM_ENVIRONMENT = 'int(os.environ.get("RANK", "0"))'
IN_A_WORKER = """
if __name__ == "__main__":
    data.shards.JOINED["rank"] = 1
    spawned(pickle.dumps(Shards(8)))
"""
HEIR = """
class Pinned({base}):
    def __init__(self, size, rank=0, world_size=1):
        self._size, self._rank, self._world_size = size, rank, world_size
print(copy.deepcopy(Pinned(8, 2, 4)).rows())
"""
SECOND_USERS = {
    "an heir": HEIR.format(base="Shards"),
    "an heir that is not seen": HEIR.format(base='getattr(data.shards, "shards".title())'),
    "a handler": """
def clone(thing):
    return copy.deepcopy(thing)
try:
    print(clone(Shards(8)).rows())
except TypeError:
    print("shared")
""",
    "a caller of the hook": "print(sorted(Shards(8).__reduce__()[1][1]))",
    "a later store": "own = Shards(8)\nown._rank = 3\nprint(copy.deepcopy(own).rows())",
}


def program(second, rank=FROM_ENVIRONMENT):
    return {
        "data/__init__.py": "",
        "data/shards.py": SHARDS.format(rank=rank),
        "main.py": MAIN.format(second=second),
    }


def test_spawned_worker_reads_its_ranks_rows(tmp_path):
    trial = fix_and_run(tmp_path, program(IN_A_WORKER), repaired="[1, 5]\n")
    assert trial.after[4].stdout == "[1, 5]\n"
    assert not trial.left


@pytest.mark.parametrize(
    "rank",
    ['JOINED.get("rank", 0)', f"{FROM_ENVIRONMENT} if JOINED else 0"],
    ids=["value", "test"],
)
def test_shard_that_a_spawned_worker_cannot_know_is_left(tmp_path, rank):
    trial = fix_and_run(tmp_path, program(IN_A_WORKER, rank), repaired="[1, 5]\n")
    assert trial.found
    assert not trial.changed


@pytest.mark.parametrize("user", SECOND_USERS)
def test_second_user_is_not_disturbed(tmp_path, user):
    trial = fix_and_run(tmp_path, program(SECOND_USERS[user]), repaired="[3, 7]\n")
    assert "SHL101" in {finding["code"] for finding in trial.found}
    assert (trial.before[4].returncode == 0) == (user != "a later store")
    assert trial.changed == (user == "an heir that is not seen")


EVERYDAY = """
import os
import pickle

class Reader:
    def __init__(self, rows):
        self.rows = rows
        self.rank = int(os.environ.get("RANK", 0))
        self.world_size = int(os.environ.get("WORLD_SIZE", 1))

{hooks}

def rebuild(options):
    return Reader(**options)

os.environ.update(RANK="1", WORLD_SIZE="4")
copy = pickle.loads(pickle.dumps(Reader(list(range(8)))))
print(copy.rows[copy.rank :: copy.world_size])
"""
EVERYDAY_HOOKS = {
    "the whole dictionary": """
    def __reduce__(self):
        return rebuild, (self.__dict__,)""",
    "named keys": """
    def __reduce__(self):
        return rebuild, ({"rows": self.rows, "rank": self.rank, "world_size": self.world_size},)""",
    "the constructor run again": """
    def __getstate__(self):
        return vars(self).copy()

    def __setstate__(self, state):
        self.__init__(**state)""",
}


@pytest.mark.parametrize("style", EVERYDAY_HOOKS)
def test_plain_fix_repairs_a_shard_from_the_environment(tmp_path, style):
    source = EVERYDAY.format(hooks=EVERYDAY_HOOKS[style])
    trial = fix_and_run(tmp_path, source, devices=[1], repaired="[1, 5]\n")
    assert "unexpected keyword argument 'rank'" in trial.before[1].stderr
    assert trial.after[1].stdout == "[1, 5]\n"
    assert not trial.left


def test_crash_does_not_become_a_second_cut(tmp_path):
    source = EVERYDAY.format(hooks=EVERYDAY_HOOKS["the whole dictionary"]).replace(
        '"WORLD_SIZE", 1))\n', '"WORLD_SIZE", 1))\n        self.rows = rows[self.rank :: 4]\n'
    )
    trial = fix_and_run(tmp_path, source, devices=[1])
    assert [finding["code"] for finding in trial.found] == ["SHL101"]
    assert not trial.changed
