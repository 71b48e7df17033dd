"""`shardlint.check`."""

from pathlib import Path

import pytest

import shardlint

from .samples import BATCH, ZERO_DIM


def test_check_returns_what_the_command_reports(work):
    work.write(BATCH)
    [finding] = shardlint.check([Path("loader.py")])
    [printed] = work.findings("loader.py")
    assert isinstance(finding, shardlint.Finding)
    assert (finding.filename, finding.location) == ("train.py", shardlint.Location(6, 14))
    assert finding.message == printed["message"]
    assert finding.related[-1].filename == "loader.py"
    assert finding.fix.edits[0].filename == "loader.py"
    assert finding.fix.instead.edits[0].filename == "train.py"


def test_arguments_mean_what_the_options_do(work):
    def codes(**options):
        return [finding.code for finding in shardlint.check(".", cache=False, **options)]

    work.write({"a.py": ZERO_DIM, **BATCH, "other.toml": 'select = ["SHL2"]'})
    assert codes() == ["SHL201", "SHL401"]
    assert codes(select="SHL201") == codes(device_counts=[2]) == ["SHL201"]
    assert codes(ignore={"SHL2"}) == codes(exclude=["a.py"]) == ["SHL401"]
    assert codes(config=Path("other.toml")) == ["SHL201"]
    assert not (work.root / ".shardlint_cache").exists()
    work.run("--write-baseline", "known.json", "a.py")
    assert codes(baseline="known.json") == ["SHL401"]
    assert shardlint.check([]) == []


@pytest.mark.parametrize(
    "options", [{"paths": "absent"}, {"select": ["X1"]}, {"device_counts": [0]}]
)
def test_bad_input_is_a_value_error(work, options):
    with pytest.raises(ValueError, match=r"absent|X1|device-counts"):
        shardlint.check(**options)


def test_every_public_name_exists():
    assert {getattr(shardlint, name).__name__ for name in shardlint.__all__} == {*shardlint.__all__}
    assert not hasattr(shardlint, "absent")
