"""Puts instrumented code in place of the original wherever Python loads a project's file.

Instrumented code is never cached, and the files that need no probe are loaded as usual.
"""

from __future__ import annotations

import os
import runpy
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import TYPE_CHECKING, Any

from shardlint.runtime.probes import active
from shardlint.runtime.probes.spying import drop_own_frame

if TYPE_CHECKING:
    from shardlint.runtime.watch import Watch


def install(watch: Watch) -> None:
    original = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
        code: CodeType | None = active.shielded(watch.compile, loader.path)
        try:
            return code or original(loader, fullname)
        except BaseException as error:
            drop_own_frame(error)
            raise

    def compile_script(source: Any, path: str, *args: Any, **kwargs: Any) -> Any:
        return active.shielded(watch.compile, path) or compile(
            source, path, *args, **{"dont_inherit": True, **kwargs}
        )

    watch.patches.set(SourceFileLoader, "get_code", get_code)
    # A spawned worker gets its parent's main script through runpy.run_path.
    watch.patches.set(runpy, "compile", compile_script)
    watch.patches.on_import("_pytest.assertion.rewrite", lambda module: _join_pytest(watch, module))


def _join_pytest(watch: Watch, rewrite: Any) -> None:
    original = rewrite.AssertionRewritingHook.exec_module

    def exec_module(hook: Any, module: ModuleType) -> None:
        __tracebackhide__ = True
        path = getattr(module.__spec__, "origin", "")

        def rewrite_asserts(tree: object, source: bytes) -> None:
            rewrite.rewrite_asserts(tree, source, path, hook.config)
            hook._rewritten_names[module.__name__] = Path(path)

        code = active.shielded(watch.compile, path, rewrite_asserts)
        try:
            exec(code, vars(module)) if code else original(hook, module)
        except BaseException as error:
            drop_own_frame(error)
            raise

    def excusing(warn: Callable[[Any, str], None]) -> Callable[[Any, str], None]:
        # pytest wants to import each plugin's package itself, and warns that the watch came first.
        return lambda hook, name: None if name.startswith("shardlint") else warn(hook, name)

    watch.patches.set(rewrite.AssertionRewritingHook, "exec_module", exec_module)
    watch.patches.wrap(rewrite.AssertionRewritingHook, "_warn_already_imported", excusing)


def take_over_script(watch: Watch) -> None:
    """Call at start-up. The interpreter compiles `python script.py` itself, with no hook.

    So the instrumented script is run just before the original's first line, and exits in its place.
    """
    script = sys.argv[0] if sys.argv else ""
    if not os.path.isfile(script) or not (code := active.shielded(watch.compile, _shown(script))):
        return
    main = vars(sys.modules["__main__"])
    previous = sys.getprofile()

    def on_call(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and frame.f_globals is main:
            sys.setprofile(previous)
            run: Callable[..., None] = sys.call_tracing
            run(_run_as_main, (code, main))

    sys.setprofile(on_call)


def _shown(script: str) -> str:
    """The name that the interpreter gives a script in tracebacks."""
    return os.path.join(os.getcwd(), script)


def _run_as_main(code: CodeType, namespace: dict[str, Any]) -> None:
    try:
        exec(code, namespace)
    except SystemExit:
        raise
    except BaseException as error:
        drop_own_frame(error)
        sys.last_type, sys.last_value = type(error), error
        sys.last_traceback = error.__traceback__
    else:
        raise SystemExit
    sys.excepthook(sys.last_type, sys.last_value, sys.last_traceback)
    if isinstance(sys.last_value, KeyboardInterrupt):
        # Only the interpreter can end with SIGINT after its clean-up; it has been printed already.
        sys.excepthook = lambda *_: None
        raise sys.last_value
    raise SystemExit(1)
