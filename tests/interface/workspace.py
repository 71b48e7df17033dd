"""A project on disk, and ways to run shardlint in it."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass
from io import BytesIO, TextIOWrapper
from pathlib import Path
from unittest import mock

from shardlint import cli


@dataclass(frozen=True)
class Run:
    status: int
    raw: bytes
    err: str

    @property
    def out(self) -> str:
        return self.raw.decode()

    @property
    def verdict(self) -> str:
        """The output without the line that counts what was checked."""
        return re.sub(r"(?m)^Checked \d+ job.*\n", "", self.out)

    def refused(self, *words: str) -> bool:
        """Whether the run ended as bad input should, with a line that has all these words."""
        tidy = (self.status, self.raw, self.err.count("\n")) == (2, b"", 1)
        return tidy and "internal" not in self.err and all(word in self.err for word in words)


@dataclass(frozen=True)
class Workspace:
    root: Path

    def write(self, files: dict[str, str | bytes], under: str = "") -> None:
        for name, content in files.items():
            path = self.root / under / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    def read(self, name: str) -> str:
        return (self.root / name).read_bytes().decode()

    def snapshot(self) -> dict[str, bytes]:
        files = (path for path in self.root.rglob("*") if path.is_file())
        return {
            path.relative_to(self.root).as_posix(): path.read_bytes()
            for path in files
            if ".shardlint_cache" not in path.parts
        }

    def run(self, *args: str, stdin: bytes = b"") -> Run:
        """Runs the command in this process, from the current directory."""
        out, err = (TextIOWrapper(BytesIO(), "utf-8", newline="") for _ in range(2))
        with mock.patch.multiple(sys, stdin=TextIOWrapper(BytesIO(stdin)), stdout=out, stderr=err):
            status = cli.main(args)
        return Run(status, out.buffer.getvalue(), err.buffer.getvalue().decode())

    def findings(self, *args: str, stdin: bytes = b"") -> list[dict]:
        done = self.run("--output-format", "json", *args, stdin=stdin)
        assert done.status in (0, 1), done.err
        return json.loads(done.out)

    def found(self, *args: str, stdin: bytes = b"") -> list[str]:
        return [f"{f['filename']} {f['code']}" for f in self.findings(*args, stdin=stdin)]

    def spawn(self, *command: str | Path, stdin: bytes = b"", env: dict | None = None) -> Run:
        done = subprocess.run(command, input=stdin, capture_output=True, env=env, cwd=self.root)
        return Run(done.returncode, done.stdout, done.stderr.decode())

    def python(self, *args: str, **options) -> Run:
        return self.spawn(sys.executable, *args, **options)

    def git(self, *args: str) -> None:
        author = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
        done = self.spawn("git", *author, "-c", "commit.gpgsign=false", *args)
        assert done.status == 0, done.err
