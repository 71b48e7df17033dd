"""Rules that other packages add by an entry point."""

import pytest

RULE = """
from shardlint.rule import Rule

class Mine(Rule):
    "A rule of mine."
    code, name, origins = "{code}", "my-rule", ("jax.pmap",)
    def check(self, origin):
        return iter(())
"""


@pytest.mark.parametrize("code, status", [("SHL399", 0), ("SHL401", 2)])
def test_a_new_code_is_listed_and_a_taken_one_refused(work, monkeypatch, code, status):
    monkeypatch.setenv("PYTHONPATH", str(work.root / "site"))
    work.write(
        {
            "site/my_rules/__init__.py": "",
            "site/my_rules/family/__init__.py": "",
            "site/my_rules/family/mine.py": RULE.format(code=code),
            "site/mine-1.dist-info/METADATA": "Name: mine\nVersion: 1\n",
            "site/mine-1.dist-info/entry_points.txt": "[shardlint.rules]\nmine = my_rules\n",
        }
    )
    done = work.python("-m", "shardlint", "--list-rules")
    assert done.status == status
    assert ("my-rule" in done.out) == (status == 0)
    assert ("both define the rule SHL401" in done.err) == (status == 2)
