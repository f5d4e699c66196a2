"""Hooks into the interpreter's own events: file access, imports, new processes and exit."""

import atexit
import builtins
import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache, partial
from types import FrameType, ModuleType
from typing import Any, NoReturn

from noslip.runtime.call_context import CURRENT_CALL
from noslip.runtime.patches import attribute_set
from noslip.runtime.probe.noslip_calls import ImportHook
from noslip.runtime.probe.sitecustomize import EVENTS, AuditedStat

# Gets an audit event, its arguments, and the frame that raised it.
FileListener = Callable[[str, tuple[Any, ...], FrameType | None], None]
# Gets the module's name, and whether that is relative. Returns a context to import it in.
ImportWrapper = Callable[[str, bool], AbstractContextManager[None]]

_listeners: list[FileListener] = []
_this_thread = threading.local()
_after_fork: list[Callable[[], object]] = []


@contextmanager
def reporting_files(listener: FileListener) -> Iterator[None]:
    """Tells the listener of each file that user code opens, lists or looks for."""
    _add_audit_hook()
    _listeners.append(listener)
    try:
        with (
            attribute_set(os, "stat", AuditedStat(os.stat)),
            attribute_set(os, "lstat", AuditedStat(os.lstat)),
        ):
            yield
    finally:
        _listeners.remove(listener)


@cache
def _add_audit_hook() -> None:
    """An audit hook cannot be removed. Without a listener this one does nothing."""
    sys.addaudithook(_hook)


def _hook(event: str, args: tuple[Any, ...], listeners: list[FileListener] = _listeners) -> None:
    """`listeners` is a default argument, because Python clears the globals as it exits."""
    if not listeners or event not in EVENTS or not CURRENT_CALL.get():
        return
    if getattr(_this_thread, "busy", False):  # a listener opens files too
        return
    _this_thread.busy = True
    try:
        for listener in listeners:
            listener(event, args, sys._getframe().f_back)
    finally:
        _this_thread.busy = False


@contextmanager
def import_hook(hook: ImportHook) -> Iterator[None]:
    sys.meta_path.insert(0, hook)
    try:
        yield
    finally:
        with suppress(ValueError):  # other code has restored an earlier sys.meta_path
            sys.meta_path.remove(hook)


@contextmanager
def wrapping_imports(wrapper: ImportWrapper) -> Iterator[None]:
    """For `import` statements and `importlib.import_module`, however that was imported."""

    def wrapped(real: Callable[..., ModuleType], name: str, *args: Any, **kwargs: Any) -> Any:
        level = kwargs.get("level", args[-1] if args else 0)
        with wrapper(name, isinstance(level, int) and level > 0):
            return real(name, *args, **kwargs)

    with ExitStack() as stack:
        for owner, name in ((builtins, "__import__"), (importlib._bootstrap, "_gcd_import")):
            stack.enter_context(attribute_set(owner, name, partial(wrapped, getattr(owner, name))))
        yield


@contextmanager
def in_forked_children(action: Callable[[], object]) -> Iterator[None]:
    _register_fork_hook()
    _after_fork.append(action)
    try:
        yield
    finally:
        _after_fork.remove(action)


@cache
def _register_fork_hook() -> None:
    """A fork hook cannot be removed."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: [action() for action in list(_after_fork)])


@contextmanager
def sent_to_spawned_children(value: object) -> Iterator[None]:
    """Each new process of multiprocessing or loky unpickles it before it takes any job."""
    from multiprocessing import current_process

    inherited, key = vars(current_process())["_config"], f"noslip-{id(value)}"
    _retire_loky_workers()
    inherited[key] = value
    try:
        yield
    finally:
        del inherited[key]
        _retire_loky_workers()


def _retire_loky_workers() -> None:
    """joblib reuses its workers, so they would miss the value, or keep it too long."""
    for name in ("joblib.externals.loky.reusable_executor", "loky.reusable_executor"):
        if executor := getattr(sys.modules.get(name), "_executor", None):
            executor.shutdown(wait=False)


def before_exit_handlers(action: Callable[[], object]) -> None:
    """Runs at exit, before the handlers that are registered so far."""
    atexit.unregister(action)
    atexit.register(action)


@contextmanager
def exit_raising() -> Iterator[None]:
    """os._exit(0) in an agent would end the run with a green exit code."""
    real_exit, process, removed = os._exit, os.getpid(), False

    def leave(status: int) -> NoReturn:
        if CURRENT_CALL.get() and os.getpid() == process:
            raise SystemExit(status)
        # User code may have kept this function, which must not bypass a later patch.
        (os._exit if removed and os._exit is not leave else real_exit)(status)

    with attribute_set(os, "_exit", leave):
        yield
        removed = os._exit is leave


def reporting_unset(report: Callable[[Any, FrameType], None]) -> AbstractContextManager[None]:
    """`report` gets the name and the caller. `getenv`, `get` and `in` all end in `__getitem__`."""
    real = type(os.environ).__getitem__

    def getitem(variables: Any, name: Any) -> Any:
        try:
            return real(variables, name)
        except KeyError:
            report(name, sys._getframe(1))
            raise

    return attribute_set(type(os.environ), "__getitem__", getitem)
