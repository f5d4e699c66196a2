"""Ends a command whose interpreter is stuck, as in `9**9**9` or a catastrophic regex.

C code that holds the GIL stops every thread, so no time limit or signal handler can run.
A small process (`monitor`) therefore watches a heartbeat in shared memory.
"""

import json
import mmap
import os
import subprocess
import sys
import tempfile
import threading
from asyncio import CancelledError
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from typing import Self

from noslip.runtime import output
from noslip.runtime.signals import exit_on_quit, signals_written_to
from noslip.usercode import monitor, stuck

_ABANDONED_SECONDS = 30  # the least limit once a call was abandoned, as other code may be slow

_lock = threading.Lock()
_open: dict["WatchdogLimit", int] = {}  # the number of open calls under each limit
_idle = b"\n"  # the state while no call is open
_page: mmap.mmap | None = None  # shared with the monitor
_started = False


class WatchdogLimit:
    """The time limit of a user's function. Call it inside `with limit.prepare()`."""

    def __init__(self, seconds: float, subject: str, advice: str) -> None:
        message = (
            f"{subject} is stuck in C code that no time limit can interrupt, such as a huge power "
            f"or a runaway regex. {advice}"
        )
        self.seconds = seconds
        self._state = _state(seconds, message)
        self._abandoned = _state(max(seconds, _ABANDONED_SECONDS), message)

    def prepare(self, pause: Callable[[], AbstractContextManager[None]] = nullcontext) -> Self:
        """Starts the watchdog if need be, with the caller's clock paused."""
        if not _started:
            with pause(), _lock:
                if not _started:
                    _start()
        return self

    def __enter__(self) -> None:
        with _lock:
            _open[self] = _open.get(self, 0) + 1
            if _open[self] == 1:
                _publish()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        global _idle
        with _lock:
            if kind is CancelledError:  # the call was abandoned, and may get stuck yet
                _idle = self._abandoned
            if count := _open.pop(self, 1) - 1:
                _open[self] = count
            else:
                _publish()


def _state(seconds: float, message: str) -> bytes:
    """The message is cut to fit the page, at up to 12 bytes a character."""
    return json.dumps([min(seconds, 1e9), message[-300:]]).encode() + b"\n"


def _publish() -> None:
    """Gives the monitor the shortest open limit. Past it, a call has timed out for certain."""
    if _page is not None:
        state = min(_open, key=lambda limit: limit.seconds)._state if _open else _idle
        _page[monitor.STATE : monitor.STATE + len(state)] = state


def _start() -> None:
    global _started
    stack = stuck.command or output.containment
    if stack is None or os.name != "posix":
        return
    _started = True
    stack.callback(_stopped)
    with suppress(OSError):  # a lack of disk or processes is reported elsewhere
        _start_monitor(stack, stuck.report if stuck.command else None)


def _stopped() -> None:
    global _started, _page, _idle
    with _lock:
        _started, _page, _idle = False, None, b"\n"
        _open.clear()


def _start_monitor(stack: ExitStack, report: list[str] | None) -> None:
    global _page
    shared = stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
    shared.write(bytes(monitor.SIZE))
    page = mmap.mmap(shared.fileno(), monitor.SIZE)
    stack.enter_context(signals_written_to(shared.fileno()))
    if report is not None:
        stack.enter_context(exit_on_quit())
    ending = ["warn"] if report is None else ["end", *report]
    process = subprocess.Popen(
        [sys.executable, "-IS", monitor.__file__, str(os.getpid()), *ending],
        stdin=shared,
        stdout=output.console(1),
        stderr=stuck.stderr or output.console(2),
    )
    stack.callback(process.wait)
    stack.callback(process.kill)
    over = threading.Event()
    stack.callback(over.set)
    threading.Thread(target=_beat, args=[page, over], daemon=True).start()
    _page = page


def _beat(page: mmap.mmap, over: threading.Event) -> None:
    while not over.wait(monitor.TICK_SECONDS):
        page[monitor.BEAT] = (page[monitor.BEAT] + 1) % 256
