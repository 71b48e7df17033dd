"""Seeded property tests: fixing a reformatted fixture makes the same change, and no other."""

import ast
import codecs
import io
import random
import re
import tokenize

import programs
import pytest

from shardlint.project.text import lines_of

FIXED_RULES = ("SHL101", "SHL102", "SHL201", "SHL202", "SHL301", "SHL401", "SHL403", "SHL501")
FIXTURES = [fixture for fixture in programs.fixtures() if fixture.code in FIXED_RULES]
NOTE = re.compile(r"# note \d+ é")


def reformatted(text: str, chance: random.Random, *, breaks: bool) -> str:
    """The same program with other indentation, comments, gaps and perhaps line breaks."""
    unit = chance.choice(["\t", "  ", "    ", "        "])
    lines = text.split("\n")
    tokens = list(tokenize.generate_tokens(io.StringIO(text).readline))
    edits = []
    depth = 0
    starts_statement = True
    for before, token in zip([tokens[0], *tokens], tokens, strict=False):
        (row, column), kind = token.start, token.type
        note = f"# note {len(edits)} é"
        depth += (kind == tokenize.INDENT) - (kind == tokenize.DEDENT)
        if kind == tokenize.NEWLINE:
            starts_statement = True
            if before.type != tokenize.COMMENT and chance.random() < 0.3:
                edits.append((row, column, column, f"  {note}"))
        elif starts_statement and kind in (tokenize.NAME, tokenize.OP, tokenize.STRING):
            starts_statement = False
            above = chance.choice(["", "", "", "", "\n", f"{unit * depth}{note}\n"])
            edits.append((row, 0, column, above + unit * depth))
        elif before.string == "(" and not re.search("[\"']", token.line) and chance.random() < 0.2:
            edits.append((row, column, column, f"  {note}\n{unit * 3}" if breaks else " "))
    for row, start, stop, new in reversed(edits):
        lines[row - 1] = lines[row - 1][:start] + new + lines[row - 1][stop:]
    return "\n".join(lines)


def saved(text: str, chance: random.Random) -> bytes:
    text = text.rstrip("\n") if chance.random() < 0.3 else text
    mark, encoding = chance.choice([(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (b"", "latin-1")])
    text = f"# coding: {encoding}\n{text}".replace("\n", chance.choice(["\n", "\r\n"]))
    return mark + text.encode(encoding, "backslashreplace")


def manner(data: bytes) -> tuple:
    """What a fix must keep: the first line, the kinds of line end, the end and the comments."""
    encoding, [first] = tokenize.detect_encoding(io.BytesIO(data).readline)
    text = data.decode(encoding)
    return first, set(re.findall("\r?\n", text)), text.endswith("\n"), sorted(NOTE.findall(text))


def untouched_statements(before: bytes, after: bytes) -> list[str]:
    """The text of each top-level statement whose meaning the fix left as it was."""
    kept = {ast.dump(node) for node in ast.parse(after).body}
    lines = lines_of(before.decode("latin-1"))
    return [
        "".join(lines[node.lineno - 1 : node.end_lineno]).rstrip()
        for node in ast.parse(before).body
        if ast.dump(node) in kept
    ]


@pytest.mark.slow
@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda fixture: fixture.name)
def test_fix_is_blind_to_formatting_and_keeps_it(work, fixture):
    paths = sorted(fixture.bad.rglob("*.py"))
    plain = {p.relative_to(fixture.bad).as_posix(): p.read_text(encoding="utf-8") for p in paths}
    work.write(plain)
    found = work.found()
    remaining = work.found("--fix", "--unsafe-fixes")
    meanings = {name: ast.dump(ast.parse(work.read(name))) for name in plain}

    for seed, breaks in enumerate([False, True, True]):
        chance = random.Random(f"{fixture.name} {seed}")
        texts = {name: reformatted(text, chance, breaks=breaks) for name, text in plain.items()}
        before = {name: saved(text, chance) for name, text in texts.items()}
        work.write(before)
        left = work.found("--fix", "--unsafe-fixes")
        after = work.snapshot()
        # A codemod may decline to move code that has a comment inside, but must then report it.
        if breaks and before.items() <= after.items():
            assert left == found, seed
            continue
        assert left == remaining, seed
        for name, data in before.items():
            assert ast.dump(ast.parse(after[name])) == meanings[name], (seed, name)
            assert manner(after[name]) == manner(data), (seed, name)
            for statement in untouched_statements(data, after[name]):
                assert statement in after[name].decode("latin-1"), (seed, name)
        work.run("--fix", "--unsafe-fixes")
        assert work.snapshot() == after, seed
