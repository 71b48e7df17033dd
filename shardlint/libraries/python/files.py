"""The calls that look for a file, and those that make one."""

from __future__ import annotations

from shardlint.analysis.values import Call, Value, constant

_CHECKS = ("os.path.exists", "os.path.isdir", "os.path.isfile")
_MAKERS = {  # with the position of the path
    **dict.fromkeys(("os.makedirs", "os.mkdir", "numpy.save", "numpy.savez"), 0),
    **dict.fromkeys(("torch.save", "os.rename", "os.replace", "urllib.request.urlretrieve"), 1),
    **dict.fromkeys(("shutil.copy", "shutil.copyfile", "shutil.copytree", "shutil.move"), 1),
}


def looked_for(call: Call) -> Value | None:
    if call.name.endswith((".is_dir", ".is_file", ".exists")) and not call.args:
        return call.receiver
    return call.value(0, "path") if call.name in _CHECKS else None


def made(call: Call) -> Value | None:
    if call.name in _MAKERS:
        return call.value(_MAKERS[call.name])
    if call.name == "open":
        mode = constant(call.value(1, "mode"))
        return (
            call.value(0, "file") if isinstance(mode, str) and mode[:1] in ("a", "w", "x") else None
        )
    is_method = call.name.endswith((".mkdir", ".touch", ".write_bytes", ".write_text"))
    return call.receiver if is_method else None
