"""Reads Python's audit events as uses of files.

A command agent's Python imports this as `sitecustomize`. It may be older, and lack noslip.
"""

# ruff: noqa: PTH100, PTH116, PTH108, PTH119, PTH120  (pathlib is slow to import)
from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LOG = "NOSLIP_FILE_LOG"
READ, WRITE, LIST, CHILD = "r", "w", "l", "c"

_STARTS = ("subprocess.Popen", "os.posix_spawn", "os.exec")
_FORKS = ("os.fork", "os.forkpty", "os.system", "os.spawn", "_winapi.CreateProcess")
EVENTS = frozenset(("open", "sqlite3.connect", "os.listdir", "os.scandir", *_STARTS, *_FORKS))
_WRITING = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL
# Libraries ask these about the machine, as `platform` does for an SDK's user agent.
_SYSTEM_TOOLS = ("uname", "file", "ldconfig", "lsb_release", "sysctl", "lscpu", "nvidia-smi")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


def use_of(event: str, args: tuple[Any, ...], caller: str) -> tuple[str, str] | None:
    """The kind of use and the absolute path. `caller` is the file whose code raised the event."""
    if event in _FORKS:
        return CHILD, ""
    path = "." if args[0] is None else args[0]
    if not isinstance(path, (str, bytes, os.PathLike)):
        return None
    path = os.path.abspath(os.fsdecode(path))
    if event in _STARTS:
        return None if os.path.basename(path) in _SYSTEM_TOOLS else (CHILD, "")
    if event in ("os.listdir", "os.scandir"):
        return None if "importlib" in caller else (LIST, path)  # it lists all of sys.path
    if event == "open" and args[2] & _WRITING:
        return WRITE, path
    if os.path.basename(path).startswith("popen_") and "multiprocessing" in path:
        return CHILD, ""  # `spawn` and `forkserver` raise no event, but import their launcher
    return READ, _source_of(path) if path.endswith(".pyc") else path


def _source_of(bytecode: str) -> str:
    """Also deletes bytecode that may be stale: Python compares only sizes and whole seconds."""
    if bytecode.startswith(_STANDARD_LIBRARY) or "site-packages" in bytecode:
        return bytecode
    try:
        source: str = sys.modules["_frozen_importlib_external"].source_from_cache(bytecode)
    except ValueError:
        return bytecode
    try:
        made, edited = os.stat(bytecode), os.stat(source)
        if made.st_mtime_ns <= max(edited.st_mtime_ns, edited.st_ctime_ns):
            os.unlink(bytecode)
    except OSError:
        pass
    return source


def _report_to(log: str) -> None:
    told = {(WRITE, log)}

    def report(event: str, args: tuple[Any, ...]) -> None:
        if event not in EVENTS:
            return
        try:
            caller = sys._getframe().f_back
            use = use_of(event, args, caller.f_code.co_filename if caller else "")
            if use is None or use in told or "site-packages" in use[1]:
                return
            told.add(use)
            if not use[1].startswith(_STANDARD_LIBRARY):
                descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
                os.write(descriptor, os.fsencode("".join(use)) + b"\0")
                os.close(descriptor)
        except (OSError, ValueError):  # its sample is over, or the path is none
            pass

    sys.addaudithook(report)


if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    if hasattr(sys, "addaudithook") and LOG in os.environ:
        _report_to(os.environ[LOG])
    _this = sys.modules.pop(__name__)
    try:
        __import__(__name__)  # the one that this file has hidden
    except ModuleNotFoundError:
        sys.modules[__name__] = _this
