"""What the manual says of the rules is what the code does."""

import re
from pathlib import Path

from shardlint.engine import catalog, scheduling
from shardlint.settings.options import Options

ROOT = Path(__file__).parent.parent


def row(rule):
    kind = rule.severity + ("" if rule.default else ", off by default")
    return f"| {rule.code} | {rule.name} | {kind} | {'yes' * rule.fixable} | {rule.summary} |"


def test_table_of_rules_is_the_catalogue():
    rows = re.findall(r"^\| SHL.*", (ROOT / "docs/rules.md").read_text(), re.MULTILINE)
    assert rows == [row(rule) for rule in catalog.rules()]


def test_example_rule_finds_its_bug(monkeypatch):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/writing-a-rule.md").read_text(), re.S)
    namespace = {}
    exec(example[1], namespace)
    rule = namespace["RankInSharedSeed"]()
    monkeypatch.setattr(catalog, "load", lambda: {rule.code: rule})
    program = (
        "import torch\n"
        "torch.utils.data.DistributedSampler(data, seed=7)\n"
        "torch.utils.data.DistributedSampler(data, seed=7 + torch.distributed.get_rank())\n"
    )
    (finding,) = scheduling.search({"main.py": program}, [rule.code], Options()).findings
    assert (finding.code, finding.location.row) == ("SHL799", 3)


def test_links_between_pages_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for file, anchor in re.findall(r"\]\(([\w/.-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings
                ]
                assert anchor in slugs, (page, file, anchor)
