"""The output formats, and what must not get through them."""

import io
import json
import re
import sys
from urllib.parse import unquote

import pytest

from shardlint.cli.arguments import FORMATS
from shardlint.cli.output import progress, streams

from .samples import BATCH, ZERO_DIM, with_comment

COLOUR = re.compile(r"\x1b\[[\d;]*m")


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def terminal(work, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    return Terminal()


def test_json_has_the_documented_shape(work):
    work.write(BATCH)
    done = work.run("--output-format", "json")
    [finding] = json.loads(done.out)
    assert done.err == ""
    assert list(finding) == [
        *("code", "name", "severity", "message", "filename", "location", "end_location"),
        *("related", "fix", "job"),
    ]
    assert (finding["name"], finding["severity"]) == ("indivisible-batch-size", "error")
    assert finding["location"] == {"row": 6, "column": 14}
    assert finding["end_location"] == {"row": 6, "column": 15}
    failure = finding["related"][-1]
    assert list(failure) == ["filename", "location", "message"]
    assert (failure["filename"], failure["location"]["row"]) == ("loader.py", 7)
    assert list(finding["fix"]) == ["applicability", "message"]


def test_full_shows_the_source_the_trail_and_the_remedy(work):
    work.write(BATCH)
    [finding] = work.findings()
    out = work.run().out
    assert out.startswith("train.py:6:14: SHL401 ")
    assert f"{finding['message']}\n  6 | BATCH_SIZE = 6\n    |              ^\n" in out
    assert re.search(r"\d\. loader.py:7:\d+: .*\n  7 \|     return jax.device_put\(", out)
    assert f"fix: {finding['fix']['message']}\n" in out
    assert "\x1b" not in out


def test_full_gives_the_rules_remedy_where_there_is_no_fix(work):
    work.write({"broken.py": "x = (\n"})
    assert "help: Mend the file" in work.run().out


def test_carets_line_up_after_tabs_and_wide_characters(work):
    work.write({"a.py": "if 1:\n\t名前 = 1 1\n"})
    column = work.findings()[0]["location"]["column"]
    _, source, carets, *_ = work.run().out.splitlines()
    assert source == "  2 |     名前 = 1 1"
    assert carets.index("^") == len("  2 | ") + column - 1 + 3 + 2


def test_long_line_is_clipped_around_the_finding(work):
    padding = "0, " * 500
    work.write({"a.py": ZERO_DIM.replace("print(", f"print({padding}")})
    _, source, carets, *_ = work.run().out.splitlines()
    assert len(source) < 200
    assert source[carets.index("^") :].startswith(("sizes", "accumulate"))


def test_concise_is_a_line_for_each_finding(work):
    work.write({"sizes.py": ZERO_DIM, **BATCH})
    lines = work.run("--output-format", "concise", "--quiet").out.splitlines()
    for line, f in zip(lines, work.findings(), strict=True):
        assert line.startswith("{filename}:{location[row]}:{location[column]}: {code} ".format(**f))
        assert line.endswith(f["message"])


def test_statistics(work):
    work.write({"a.py": "x = (\n", "b.py": ZERO_DIM, "c.py": ZERO_DIM})
    done = work.run("--statistics", "--quiet")
    assert done.out == "2  SHL201  [*] zero-dim-iteration\n1  SHL001  [ ] unreadable-file\n"
    assert done.status == 1
    first = {"code": "SHL201", "name": "zero-dim-iteration", "count": 2, "fixable": 2}
    assert work.findings("--statistics")[0] == first


def test_github_annotation_starts_from_the_repository(work, monkeypatch):
    work.write(BATCH, under="50%, a:b")
    work.git("init")
    monkeypatch.chdir("50%, a:b")
    [line] = work.run("--output-format", "github").out.splitlines()
    assert line.startswith(
        "::error title=shardlint (SHL401),file=50%25%2C a%3Ab/train.py,"
        "line=6,col=14,endLine=6,endColumn=15::train.py:6:14: SHL401 "
    )
    assert re.search(r"%0A\d\. loader.py:7:", line)


def test_sarif_has_what_code_scanning_needs(work):
    work.write(BATCH, under="é x")
    [finding] = work.findings()
    log = json.loads(work.run("--output-format", "sarif").out)
    [run] = log["runs"]
    assert log["version"] == "2.1.0"
    rules = {rule["id"]: rule for rule in run["tool"]["driver"]["rules"]}
    for rule in rules.values():
        assert rule["shortDescription"]["text"] and rule["help"]["text"]
        assert 0 < len(rule["fullDescription"]["text"]) <= 1024
    [result] = run["results"]
    assert rules[result["ruleId"]]["name"] == finding["name"]
    assert (result["level"], result["message"]["text"]) == ("error", finding["message"])
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "%C3%A9%20x/train.py"},
        "region": {"startLine": 6, "startColumn": 14, "endLine": 6, "endColumn": 15},
    }
    flow = [step["location"] for step in result["codeFlows"][0]["threadFlows"][0]["locations"]]
    for trail in (flow, result["relatedLocations"]):
        uris = [unquote(step["physicalLocation"]["artifactLocation"]["uri"]) for step in trail]
        assert uris == [step["filename"] for step in finding["related"]]


@pytest.mark.parametrize("colour", ["0", "1"])
@pytest.mark.parametrize("form", FORMATS)
def test_users_text_stays_text(work, monkeypatch, form, colour):
    monkeypatch.setenv("FORCE_COLOR", colour)
    active = "[bold]:smile: \x1b]0;title\x07 \x9b2J \u202e ##[error]x"
    name = f"::warning::{active}\n::notice::.py"
    work.write({name: with_comment(f"# [/bold] {active}")})
    done = work.run("--output-format", form)
    out = COLOUR.sub("", done.out)
    assert (done.status, done.err) == (1, "")
    assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]|##\[", out)
    assert re.findall(r"(?m)^\s*::(\w+)", out) == (["error"] if form == "github" else [])
    assert "[bold]:smile:" in unquote(out)
    if form == "json":
        assert json.loads(out)[0]["filename"] == name


def test_error_line_stays_text(work):
    assert work.run("a\x1b[2J\n::error::b").refused("a\\x1b[2J\\x0a::error::b")


def test_output_survives_an_ascii_stream():
    stream = io.TextIOWrapper(io.BytesIO(), "ascii")
    streams.show([[("é", "")]], stream)
    assert stream.buffer.getvalue().rstrip() == b"\\xe9"


def test_colour_is_for_terminals_without_no_color(terminal, monkeypatch):
    lines = [[("SHL401", "bold red"), (" text", "")]]
    streams.show(lines, terminal)
    monkeypatch.setenv("NO_COLOR", "1")
    streams.show(lines, terminal)
    assert terminal.getvalue() == "\x1b[1;31mSHL401\x1b[0m text\nSHL401 text\n"


@pytest.mark.parametrize(("patience", "shown"), [(0, True), (3600, False)])
def test_only_a_long_run_shows_progress(terminal, monkeypatch, patience, shown):
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "PATIENCE", patience)
    with progress.progress_bar(wanted=True) as report:
        report("Analysing", 1, 4)
    assert bool(re.search("Analysing.*25%", terminal.getvalue())) == shown


def test_sarif_doubles_braces(work):
    work.write({"a.py": "x = {1)\n"})
    [finding] = work.findings()
    [result] = json.loads(work.run("--output-format", "sarif").out)["runs"][0]["results"]
    assert "'{'" in finding["message"]
    assert result["message"]["text"].format() == finding["message"]
