"""Hooks into the process's own life: its forks, the children that it spawns, and its exit."""

import atexit
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NoReturn

from noslip.runtime.call_context import CURRENT_CALL
from noslip.runtime.patches import attribute_set

_after_fork: list[Callable[[], object]] = []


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
    """It cannot be removed."""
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
    """joblib keeps them for later jobs, so they would outlast the block or predate it."""
    for name in ("joblib.externals.loky.reusable_executor", "loky.reusable_executor"):
        if executor := getattr(sys.modules.get(name), "_executor", None):
            executor.shutdown(wait=False)


def before_exit_handlers(action: Callable[[], object]) -> None:
    """Before those that are registered so far, since the last one runs first."""
    atexit.unregister(action)
    atexit.register(action)


@contextmanager
def exit_raising() -> Iterator[None]:
    """os._exit(0) in an agent would end the run with a green exit code."""
    real_exit, process, removed = os._exit, os.getpid(), False

    def leave(status: int) -> NoReturn:
        if CURRENT_CALL.get() and os.getpid() == process:
            raise SystemExit(status)
        # Users' code may have kept this function, which must not bypass a later patch.
        (os._exit if removed and os._exit is not leave else real_exit)(status)

    with attribute_set(os, "_exit", leave):
        yield
        removed = os._exit is leave
