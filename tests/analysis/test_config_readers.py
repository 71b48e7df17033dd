"""The abstract run makes of some files what the real Hydra, OmegaConf, gin and parsers do."""

import ast
import json
import runpy
import sys
import warnings

import pytest
import yaml

from shardlint.jobs.configs import files, limits, trees
from shardlint.jobs.configs.files import Format
from shardlint.project.documents import Documents
from shardlint.project.index import Index

from . import printing
from .projects import project

tomllib = pytest.importorskip("tomllib" if sys.version_info >= (3, 11) else "tomli")

HYDRA = """
import sys
import hydra
from omegaconf import OmegaConf

with hydra.initialize_config_dir(config_dir=os.path.abspath("conf"), version_base=None):
    print(OmegaConf.to_container(hydra.compose("config", sys.argv[1:]), resolve=True))
# conf/config.yaml
defaults:
  - base
  - data: books
  - data@other: books
  - model: small
  - model/head: ${model}_head
  - optional local: default
  - _self_
  - experiment: null
size: 4
rate: 1e-4
mesh: [1, 2]
name: ${model.name}-${size}
# conf/base.yaml
size: 2
seed: 1
# conf/data/books.yaml
defaults:
  - common
  - cut: short
rows: ${size}
# conf/data/films.yaml
defaults:
  - _self_
  - common@_here_
  - /model@reader: small
width: 9
# conf/data/common.yaml
width: 3
# conf/data/cut/short.yaml
# After another comment, it is no header.
# @package cutting
length: 5
# conf/data/cut/long.yaml
# @package cutting
length: 50
# conf/model/small.yaml
name: small
# conf/model/large.yaml
name: large
layers: {count: 8, all: "${.count}", outer: "${..name}"}
# conf/model/head/small_head.yaml
depth: 1
# conf/model/head/large_head.yaml
depth: 2
# conf/experiment/big.yaml
# @package _global_
defaults:
  - override /model: large
  - override /data/cut: long
size: 64
data: {rows: 7}
# conf/hooks/a.yaml
a: 1
# conf/hooks/b.yaml
b: 2
"""
OMEGACONF = """
from omegaconf import OmegaConf

merged = OmegaConf.merge(OmegaConf.load("a.yaml"), OmegaConf.load("b.yaml"), OmegaConf.from_cli())
OmegaConf.update(merged, "data.extra.depth", 3)
print(OmegaConf.to_container(merged, resolve=True))
# a.yaml
size: 4
which: size
data: {rows: "${size}", sizes: [1, "${size}"], kept: 1}
second: ${data.sizes[1]}
chosen: ${${which}}
fallback: ${oc.select:absent,5}
whole: ${data}
# b.yaml
data: {kept: "???", path: "runs/${size}/${.rows}"}
"""
GIN = """
import sys
import gin

@gin.configurable
def loader(size=1, rows=2, shape=None):
    return [size, rows, shape]

@gin.configurable("Net", module="models")
class Model:
    def __init__(self, width=gin.REQUIRED, depth=1):
        self.sizes = [width, depth]

@gin.configurable
def train(make=None, model=None, steps=1, options=None):
    return [make(), model.sizes, steps, options]

gin.parse_config_files_and_bindings(["job.gin"], sys.argv[1:])
with gin.config_scope("test"):
    scoped = loader()
print([train(), loader(9), loader(rows=7), scoped, gin.query_parameter("train.steps")])
# base.gin
SIZE = 4  # a macro
loader.size = %SIZE
loader.shape = [
    1, -2,  # two axes
]
train.steps = 10
# job.gin
include 'base.gin'
SIZE = 6
test/loader.rows = 3
wide/loader.size = 30
models.Net:
  width = 16
  depth = 2
train.make = @wide/loader
train.model = @Net()
train.options = {'rate': 1e-4, "name": 'a' 'b'}
"""


def _compare(text, arguments, tmp_path, monkeypatch, capsys):
    sources = project(text)
    for path, content in sources.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(content)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["main.py", *arguments])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        runpy.run_path("main.py", run_name="main")
    seen = []
    command = " ".join(["python main.py", *(f'"{each}"'.replace("$", "\\$") for each in arguments)])
    printing.run(
        sources | {"run.sh": command},
        lambda run, _, value: seen.extend(printing.spelled(run, value)),
    )
    assert list(map(ast.literal_eval, seen)) == [ast.literal_eval(capsys.readouterr().out)]


@pytest.mark.parametrize(
    "overrides",
    [
        "",
        "size=6 rate=0.5 mesh=[2,4] +new.key=true ++seed=null",
        "model=large data=films",
        "experiment=big",
        "experiment=big model=small data/cut=short data.rows=${seed}",
        "data@other=films ~data",
        "+hooks=[a,b] ~seed mesh.0=8",
    ],
)
def test_hydra(overrides, tmp_path, monkeypatch, capsys):
    _compare(HYDRA, overrides.split(), tmp_path, monkeypatch, capsys)


@pytest.mark.parametrize("overrides", ["", "size=6 data.kept=off-line"])
def test_omegaconf(overrides, tmp_path, monkeypatch, capsys):
    _compare(OMEGACONF, overrides.split(), tmp_path, monkeypatch, capsys)


@pytest.mark.parametrize("bindings", ["", "SIZE=12 train.steps=5"])
def test_gin(bindings, tmp_path, monkeypatch, capsys):
    import gin

    gin.clear_config()
    with gin.config.interactive_mode():  # which lets a name be registered again
        _compare(GIN, bindings.split(), tmp_path, monkeypatch, capsys)


def _read(name, text, **more):
    index = Index({}, {}, documents=Documents({name: text, **more}))
    return files.read(index, name, Format.YAML)


@pytest.mark.parametrize(
    ("name", "text", "load"),
    [
        (
            "a.yaml",
            "é: &a 17\nb: [*a, '18', 1_9, 0x14, yes, ~, 1e-4]\nc: !!int 21\n",
            yaml.safe_load,
        ),
        ("a.yaml", "a: &a {x: 17}\nb: &b {x: 18, y: 19}\nc: {<<: [*a, *b], z: 20}", yaml.safe_load),
        ("a.json", '{"é:": 17,\n\t"b\\"": [18, "19", {"c": 1e-4, "c": 20}], "d": {}}', json.loads),
        (
            "a.toml",
            'a = 17 # 3\n"4" = """\nx = 5\n"""\n[[t]]\nb = [18, "19"]\nc = {d=20}',
            tomllib.loads,
        ),
    ],
)
def test_values_and_their_places(name, text, load):
    tree = _read(name, text)
    assert trees.plain(tree) == load(text)
    numbers = [leaf for _, leaf in trees.leaves(tree) if str(leaf.value).isdecimal()]
    assert len(numbers) > 3
    for leaf in numbers:
        _, start, end = leaf.at
        written = text.split("\n")[start.row - 1][start.column - 1 : end.column - 1]
        assert int(written, 0) == int(leaf.value)


_DOUBLING = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("a.yaml", "a: 1\n  b: 2\n", "it is not valid YAML at line 2"),
        ("a.yaml", _DOUBLING, f"it expands to more than {limits.VALUES:,} values"),
        ("a.yaml", "&a [*a]", f"it is nested more than {limits.DEPTH} deep"),
        ("a.yaml", "a: !include a.yaml", "it includes itself"),
        ("a.yaml", "a: !include ../b.yaml", "it is outside the project"),
        ("a.json", '{"a": 1,\n}', "it is not valid JSON at line"),
        ("a.toml", "a = ", "it is not valid TOML"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(name, text, problem):
    with pytest.raises(trees.ConfigError, match=problem):
        _read(name, text)
