"""Tells which files users' Python opens, lists or looks for in this process."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType
from typing import Any

from noslip.runtime.call_context import CURRENT_CALL
from noslip.runtime.patches import attribute_set
from noslip.runtime.probe.sitecustomize import EVENTS, AuditedStat

# Gets an audit event, its arguments, and the frame that raised it.
FileListener = Callable[[str, tuple[Any, ...], FrameType | None], None]

_listeners: list[FileListener] = []
_this_thread = threading.local()


@contextmanager
def reporting_files(listener: FileListener) -> Iterator[None]:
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
    """It cannot be removed. Without a listener it does nothing."""
    sys.addaudithook(_hook)


def _hook(event: str, args: tuple[Any, ...], listeners: list[FileListener] = _listeners) -> None:
    """The default outlives this module's globals, which Python clears as it exits."""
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
