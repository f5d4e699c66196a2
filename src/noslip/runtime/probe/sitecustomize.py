"""Reads Python's audit events as uses of files.

A command agent's Python imports this as `sitecustomize`. It may be older, and lack noslip.
"""

# ruff: noqa: PTH100, PTH116, PTH108, PTH119, PTH120  (pathlib is slow to import)
from __future__ import annotations

import os
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LOG = "NOSLIP_FILE_LOG"
READ, WRITE, UPDATE, LIST, CHILD = "r", "w", "u", "l", "c"  # an update reads, and may write
CALL = "n"  # a network call's layer, address and outcome, with tabs between

_STARTS = ("subprocess.Popen", "os.posix_spawn", "os.exec")
_FORKS = ("os.fork", "os.forkpty", "os.system", "os.spawn", "_winapi.CreateProcess")
_LISTS, _MAKES, STAT = ("os.listdir", "os.scandir"), ("os.mkdir", "os.rename"), "noslip.stat"
EVENTS = frozenset(("open", "sqlite3.connect", STAT, *_LISTS, *_MAKES, *_STARTS, *_FORKS))
_WRITING = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL
# Libraries ask these about the machine, as `platform` does for an SDK's user agent.
_SYSTEM_TOOLS = ("uname", "file", "ldconfig", "lsb_release", "sysctl", "lscpu", "nvidia-smi")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


class AuditedStat:
    """`os.stat` with an audit event, since Python raises none when code looks for a file.

    It equals the real function, since `shutil` looks that up in `os.supports_fd`.
    """

    def __init__(self, real: Any) -> None:
        self.real, self.__name__ = real, real.__name__

    def __call__(self, path: Any, **options: Any) -> Any:
        try:
            status = self.real(path, **options)
        except FileNotFoundError:
            sys.audit(STAT, path)
            raise
        if stat.S_ISREG(status.st_mode) and options.get("dir_fd") is None:
            sys.audit(STAT, path)
        return status

    def __eq__(self, other: object) -> bool:
        return other is self or self.real == other

    def __hash__(self) -> int:
        return hash(self.real)


def use_of(event: str, args: tuple[Any, ...], caller: str) -> tuple[str, str] | None:
    """The kind of use and the absolute path. `caller` is the file whose code raised the event."""
    if event in _FORKS:
        return CHILD, ""
    path = args[1] if event == "os.rename" else "." if args[0] is None else args[0]
    if not isinstance(path, (str, bytes, os.PathLike)):
        return None
    if event == "sqlite3.connect":
        return _database(os.fsdecode(path))
    path = os.path.abspath(os.fsdecode(path))
    if event == STAT:  # tracebacks look for files such as "<string>"
        return None if path.endswith((">", ".pyc")) else (READ, path)
    if event in _STARTS:
        return None if os.path.basename(path) in _SYSTEM_TOOLS else (CHILD, "")
    if event in _LISTS:
        return None if "importlib" in caller else (LIST, path)  # it lists all of sys.path
    if event in _MAKES or args[2] & _WRITING:
        return WRITE, path
    if args[2] & os.O_RDWR:
        return UPDATE, path
    if os.path.basename(path).startswith("popen_") and "multiprocessing" in path:
        return CHILD, ""  # `spawn` and `forkserver` raise no event, but import their launcher
    return READ, _source_of(path) if path.endswith(".pyc") else path


def _database(name: str) -> tuple[str, str] | None:
    options = ""
    if name.startswith("file:"):
        from urllib.parse import unquote, urlsplit

        name, options = unquote(urlsplit(name).path), urlsplit(name).query
        name = name[1:] if name[2:3] == ":" and os.name == "nt" else name  # /C:/
    if name in ("", ":memory:") or "mode=memory" in options:
        return None
    return READ if "mode=ro" in options else UPDATE, os.path.abspath(name)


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
    reported = {(WRITE, log)}

    def write(record: str) -> None:
        try:
            descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
            os.write(descriptor, os.fsencode(record) + b"\0")
            os.close(descriptor)
        except (OSError, ValueError):  # its sample is over
            pass

    def report(event: str, args: tuple[Any, ...]) -> None:
        if event not in EVENTS:
            return
        try:
            caller = sys._getframe().f_back
            use = use_of(event, args, caller.f_code.co_filename if caller else "")
            if use is None or use in reported or "site-packages" in use[1]:
                return
            reported.add(use)
            if not use[1].startswith(_STANDARD_LIBRARY):
                write("".join(use))
        except (OSError, ValueError):  # the argument is not a valid path
            pass

    patch_clients = __import__("noslip_calls").patch_clients
    sys.meta_path.insert(0, patch_clients(lambda *call: write(CALL + "\t".join(call)), setattr))
    sys.addaudithook(report)
    os.stat, os.lstat = AuditedStat(os.stat), AuditedStat(os.lstat)


if __name__ == "sitecustomize":
    if hasattr(sys, "addaudithook") and LOG in os.environ:
        _report_to(os.environ[LOG])
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    _this = sys.modules.pop(__name__)
    try:
        __import__(__name__)  # the one that this file has hidden
    except ModuleNotFoundError:
        sys.modules[__name__] = _this
