"""List the programs in fixtures/ and run them on several XLA CPU devices.

Importing jax or torch takes far longer than a fixture does. So each test process starts this file
as a server, which imports them once, starts no backend, and forks for every run.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import types
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
SHARED_MEMORY = Path("/dev/shm")
DEVICES = 4

_GRACE = 3.0  # seconds between SIGTERM and SIGKILL
_MESSAGE_SIZE = 1 << 16
_PRELOADED = (
    "jax",
    "jax.experimental.multihost_utils",
    "flax.jax_utils",
    "flax.linen",
    "flax.training.common_utils",
    "flax.training.train_state",
    "optax",
    "torch",
    "torch._dynamo",  # imported by the first optimizer or DDP wrapper
    "torch.distributed.fsdp",
)
_SLOW_IMPORT = re.compile(r"^\s*(?:import|from) (?:jax|flax|optax|torch)\b", re.MULTILINE)
_READ_ON_IMPORT = re.compile(r"""["'](?:JAX|FLAX|TORCH|OMP|MKL)_[A-Z0-9_]+["']""")
_LAUNCHER_SETTING = re.compile(r"(?:JAX|XLA|SLURM|MASTER)_.*|(?:LOCAL_)?(?:RANK|WORLD_SIZE)")


@dataclass(frozen=True)
class Fixture:
    """A folder SHLnnn-name, which holds the programs bad/, good/ and perhaps fixed/."""

    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def code(self) -> str:
        return self.name.partition("-")[0]

    @property
    def bad(self) -> Path:
        return self.path / "bad"

    @property
    def good(self) -> Path:
        return self.path / "good"

    @property
    def fixed(self) -> Path:
        return self.path / "fixed"

    @property
    def failure(self) -> str:
        """The text after `# fails with: ` on the first line of bad/main.py."""
        text = stated_failure(self.bad)
        if text is None:
            raise ValueError(f"{self.name}/bad/main.py must start with '# fails with: TEXT'")
        return text

    @property
    def devices(self) -> int:
        """The count for all of its programs: 4, or that of a `# devices: N` line in bad/main.py."""
        found = re.search(r"^# devices: (\d+)$", _main_source(self.bad), re.MULTILINE)
        return int(found[1]) if found else DEVICES


@dataclass(frozen=True)
class Result:
    returncode: int
    stdout: str
    stderr: str


def fixtures() -> list[Fixture]:
    return [Fixture(path) for path in sorted(FIXTURES.glob("SHL*")) if path.is_dir()]


def stated_failure(folder: Path) -> str | None:
    """The text after `# fails with: ` on the first line of folder/main.py, if there is any."""
    found = re.match(r"# fails with: (\S.*)", _main_source(folder))
    return found[1].rstrip() if found else None


def _main_source(folder: Path) -> str:
    return (folder / "main.py").read_text(encoding="utf-8")


def run(
    folder: str | Path, devices: int = DEVICES, *, timeout: float = 120, fresh: bool = False
) -> Result:
    """Run folder/main.py as `python main.py` would, on this many devices.

    `fresh` asks for a new interpreter even where a fork would do. A program that runs out of time
    is killed with its children, and subprocess.TimeoutExpired is raised with its output so far.
    """
    script = Path(folder).resolve() / "main.py"
    if not script.is_file():
        raise FileNotFoundError(script)
    start = _start_fresh if fresh or not _suits_fork(script.parent) else _server().fork
    segments = set(SHARED_MEMORY.glob("*"))
    with tempfile.TemporaryDirectory(prefix="run-", ignore_cleanup_errors=True) as scratch:
        settings = {
            "XLA_FLAGS": f"--xla_force_host_platform_device_count={devices}",
            "TMPDIR": scratch,
        }
        stdout, stderr = _Capture(), _Capture()
        try:
            process = start(script, settings, [stdout.write_end, stderr.write_end])
        finally:
            os.close(stdout.write_end)
            os.close(stderr.write_end)
        try:
            returncode = process.wait(timeout)
        except subprocess.TimeoutExpired:
            returncode = None
        finally:
            _end_group(process.pid, stdout, stderr)
            process.wait()
            _unlink_segments(process.pid, keep=segments)
    if returncode is None:
        raise subprocess.TimeoutExpired(str(script), timeout, stdout.text(), stderr.text())
    return Result(returncode, stdout.text(), stderr.text())


def _suits_fork(folder: Path) -> bool:
    """Whether the server's imports save this program time without changing what it does."""
    source = "\n".join(path.read_text("utf-8", "replace") for path in folder.rglob("*.py"))
    if not _SLOW_IMPORT.search(source) or _READ_ON_IMPORT.search(source):
        return False
    return _server().modules.isdisjoint(path.stem for path in folder.iterdir())


def _environment() -> dict[str, str]:
    return {
        **{key: value for key, value in os.environ.items() if not _LAUNCHER_SETTING.fullmatch(key)},
        "JAX_PLATFORMS": "cpu",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
    }


def _start_fresh(script: Path, settings: dict[str, str], outputs: list[int]) -> subprocess.Popen:
    return subprocess.Popen(
        [sys.executable, str(script)],
        cwd=script.parent,
        env=_environment() | settings,
        stdin=subprocess.DEVNULL,
        stdout=outputs[0],
        stderr=outputs[1],
        start_new_session=True,
    )


class _Capture(threading.Thread):
    """Reads a pipe until the last process that holds it has ended."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self._read_end, self.write_end = os.pipe()
        self._data = bytearray()
        self.start()

    def run(self) -> None:
        while chunk := os.read(self._read_end, _MESSAGE_SIZE):
            self._data += chunk
        os.close(self._read_end)

    def text(self) -> str:
        return bytes(self._data).decode("utf-8", "replace")


def _end_group(group: int, *outputs: _Capture) -> None:
    # SIGTERM comes first because multiprocessing's resource tracker ignores it. The tracker then
    # sees the others end, unlinks the shared memory that they left, and closes its stderr.
    for signum in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signum)
        deadline = time.monotonic() + _GRACE
        for output in outputs:
            output.join(max(0, deadline - time.monotonic()))


def _unlink_segments(pid: int, keep: set[Path]) -> None:
    """Remove what the tracker missed. Fixtures end a segment's name with `_` and their pid."""
    for path in set(SHARED_MEMORY.glob(f"*_{pid}")) - keep:
        path.unlink(missing_ok=True)


class _Server:
    """The test process's end of the fork server. It runs one program at a time."""

    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        self._received = b""
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, __file__, str(theirs.fileno())],
                env=_environment(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        atexit.register(self._close)
        self.modules = frozenset(self.receive())

    def fork(self, script: Path, settings: dict[str, str], outputs: list[int]) -> _Forked:
        socket.send_fds(self._socket, [json.dumps([str(script), settings]).encode()], outputs)
        return _Forked(self, self.receive())

    def receive(self, timeout: float | None = None):
        self._socket.settimeout(timeout)
        while b"\n" not in self._received:
            chunk = self._socket.recv(_MESSAGE_SIZE)
            if not chunk:
                _servers.__dict__.clear()
                raise RuntimeError(f"the fork server ended with status {self._process.wait()}")
            self._received += chunk
        line, _, self._received = self._received.partition(b"\n")
        return json.loads(line)

    def _close(self) -> None:
        self._socket.close()
        self._process.kill()
        self._process.wait()


@dataclass
class _Forked:
    """A child of the server, with the part of Popen's interface that run() uses."""

    server: _Server
    pid: int
    returncode: int | None = None

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            try:
                self.returncode = self.server.receive(timeout)
            except TimeoutError:
                raise subprocess.TimeoutExpired("main.py", timeout) from None
        return self.returncode


_servers = threading.local()


def _server() -> _Server:
    if not hasattr(_servers, "current"):
        _servers.current = _Server()
    return _servers.current


def _serve(channel: socket.socket) -> None:
    def send(message: object) -> None:
        channel.sendall(json.dumps(message).encode() + b"\n")

    del sys.path[0]
    gc.disable()
    for name in _PRELOADED:
        with contextlib.suppress(ImportError):  # the program that needs it will say so
            importlib.import_module(name)
    gc.freeze()  # a collection in a child would otherwise copy every page
    gc.enable()
    send(sorted({name.partition(".")[0] for name in sys.modules}))
    while True:
        request, outputs, _, _ = socket.recv_fds(channel, _MESSAGE_SIZE, 2)
        if not request:
            return
        pid = os.fork()
        if pid == 0:
            os.setsid()
            send(os.getpid())  # only now is there a group to kill
            channel.close()
            for target, output in enumerate(outputs, start=1):
                os.dup2(output, target)
                os.close(output)
            _become(*json.loads(request))
        for output in outputs:
            os.close(output)
        send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _become(script: str, settings: dict[str, str]) -> NoReturn:
    """Run the script in this child, and end it as Python would but without unloading libraries."""
    folder = os.path.dirname(script)
    os.chdir(folder)
    os.environ.update(settings)
    tempfile.tempdir = None
    sys.argv[:] = [script]
    sys.path.insert(0, folder)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    main = types.ModuleType("__main__")
    main.__file__ = script
    sys.modules["__main__"] = sys.modules["__mp_main__"] = main
    status = 1
    try:
        exec(compile(Path(script).read_bytes(), script, "exec", dont_inherit=True), vars(main))
        status = 0
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            status = stop.code or 0
        else:
            print(stop.code, file=sys.stderr)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    try:
        threading._shutdown()
        atexit._run_exitfuncs()
        vars(main).clear()
        gc.collect()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
