"""What the tables say runs in a worker, and is pickled on its way there."""

import pytest

from shardlint.analysis.events import Called
from shardlint.analysis.values import constant
from shardlint.engine.running import Runner
from shardlint.jobs.programs import Job
from shardlint.libraries.python.pickle import Pickled, To
from shardlint.project.index import Index
from shardlint.project.outline import outline
from shardlint.settings.options import Options

PROGRAM = """
import multiprocessing as mp
import torch.multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

class Table:
    size = 7
    def read(self):
        return work(self)

class Worker(mp.Process):
    size = 7
    def run(self):
        work(self)

def work(table):
    print(table.size)
    return table.size
"""
CASES = {
    "mp.Process(target=work, args=(Table(),)).start()": [],
    "mp.get_context('fork').Process(target=work, args=(Table(),)).start()": [],
    "mp.get_context('spawn').Process(target=work, args=(Table(),)).start()": ["Table"],
    "torch.multiprocessing.get_context('spawn').Process(target=Table().read).start()": ["Table"],
    "Worker().start()": [],
    "mp.set_start_method('spawn'); Worker().start()": ["Worker"],
    "with mp.Pool(2) as pool: pool.map(work, [Table()])": ["Table"],
    "mp.get_context('fork').Pool(2).starmap(work, [(Table(),)])": ["Table"],
    "mp.Pool(2).apply_async(Table().read).get()": ["Table"],
    "mp.Pool(2, work, (Table(),))": [],
    "ProcessPoolExecutor().submit(work, Table())": ["Table"],
    "ProcessPoolExecutor().map(work, [Table()])": ["Table"],
    "ThreadPoolExecutor().submit(work, Table())": [],
}


def events(line, kind):
    text = PROGRAM + line + "\n"
    index = Index({"main.py": text}, {"main.py": outline(text)})
    return Runner(index, Options(), (), keep_queries=False).run(Job("main.py")).events(kind)


def printed(line):
    return [constant(e.call.value(0)) for e in events(line, Called) if e.call.name == "print"]


@pytest.mark.parametrize(("line", "sent"), CASES.items())
def test_a_worker_runs_its_function_and_may_get_it_by_pickle(line, sent):
    assert printed(line) == [7]
    found = [(event.instance.cls.node.name, event.to) for event in events(line, Pickled)]
    assert found == [(name, To.WORKER) for name in sent]


def test_a_result_comes_back():
    assert printed("print(ProcessPoolExecutor().submit(work, Table()).result() + 1)") == [7, 8]
