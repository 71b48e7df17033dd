"""A pytest run under watch."""

from __future__ import annotations

import os
import sys
import time
import unittest.case
from collections.abc import Generator
from typing import Any

import pytest

from shardlint.cli.output.escape import printable
from shardlint.errors import UsageError
from shardlint.runtime.host.session import Session
from shardlint.runtime.host.verdicts import EXPECTED
from shardlint.runtime.probes import active
from shardlint.runtime.probes.spying import Call, Spy
from shardlint.runtime.watch import Watch


def begin(config: pytest.Config) -> None:
    options = config.known_args_namespace
    if getattr(options, "help", False) or getattr(options, "version", False):
        return
    # An xdist worker is followed from its first line, like any process that the tests start.
    if active.watch and os.environ.get("PYTEST_XDIST_WORKER") and _is_worker():
        config.pluginmanager.register(_Run(active.watch, None), "shardlint-run")
        return
    try:
        session = Session(
            str(config.rootpath),
            devices=options.shardlint_devices,
            report=options.shardlint_report,
            parts=options.shardlint_parts,
        )
        config.add_cleanup(session.close)
        _inherit(session, config)
    except UsageError as error:
        raise pytest.UsageError(f"shardlint: {printable(str(error))}") from None
    watch = Watch(session.plan)
    watch.start()
    config.add_cleanup(watch.stop)
    config.pluginmanager.register(_Run(watch, session), "shardlint-run")


def _is_worker() -> bool:
    """False in a pytest that one of a worker's tests runs, which inherits the variable."""
    return "PYTEST_CURRENT_TEST" not in os.environ and "execnet" in sys.modules


def _inherit(session: Session, config: pytest.Config) -> None:
    changes = pytest.MonkeyPatch()
    config.add_cleanup(changes.undo)
    for name, value in session.variables().items():
        changes.setenv(name, value)
    jax, devices = sys.modules.get("jax"), session.plan.simulated_devices
    if not jax or not devices:
        return
    if not sys.modules["jax._src.xla_bridge"].backends_are_initialized():
        # Another plugin has imported it, and it read JAX_PLATFORMS then.
        before = jax.config.jax_platforms
        jax.config.update("jax_platforms", "cpu")
        config.add_cleanup(lambda: jax.config.update("jax_platforms", before))
    elif (count := jax.local_device_count()) != devices:
        raise UsageError(f"cannot simulate {devices} devices: JAX has started with {count}")


class _Run:
    """`session` is None in an xdist worker, whose controller makes the report."""

    def __init__(self, watch: Watch, session: Session | None) -> None:
        self._watch, self._session = watch, session
        self._lines: list[str] = []
        self._began = 0.0
        self._opened: dict[int, float] = {}
        blocks = (
            type(pytest.raises(Exception)),
            getattr(pytest, "RaisesGroup", None),
            getattr(unittest.case, "_AssertRaisesContext", None),
        )
        for block in filter(None, blocks):
            watch.patches.wrap(block, "__enter__", Spy(before=self._entering))
            watch.patches.wrap(block, "__exit__", Spy(after=self._exited))

    def _entering(self, call: Call) -> None:
        self._opened[id(call.args[0])] = time.time()
        self._watch.forget()

    def _exited(self, call: Call, swallowed: object) -> None:
        since = self._opened.pop(id(call.args[0]), None)
        if swallowed and since:
            self._watch.raised(call.argument(2, "exc_val"))
            self._expected(since)

    def _expected(self, since: float) -> None:
        self._watch.journal.append(EXPECTED, {"since": since})
        self._watch.forget()

    def pytest_runtest_logstart(self) -> None:
        self._began = time.time()
        self._watch.forget()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        if call.excinfo:
            active.shielded(self._watch.crashed, call.excinfo.value)
        outcome = yield
        if hasattr(outcome.get_result(), "wasxfail"):
            self._expected(self._began)

    def pytest_exception_interact(self, call: pytest.CallInfo[Any]) -> None:
        if call.when == "collect" and call.excinfo:
            active.shielded(self._watch.crashed, call.excinfo.value)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._watch.settle(crashed=False, exiting=False)
        if not self._session:
            return
        try:
            outcome = self._session.finish("a test failed" if session.testsfailed else None)
        except UsageError as error:
            self._lines = [f"shardlint: error: {printable(str(error))}"]
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
            return
        self._lines = outcome.lines
        if outcome.failed and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
            self._lines.append("the run fails, since no test expected what was seen")

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._lines:
            terminalreporter.section("shardlint")
            for line in self._lines:
                terminalreporter.line(line)
