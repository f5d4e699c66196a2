"""Signal handlers that last for one block."""

import asyncio
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

_DEFAULTS = signal.SIG_DFL, signal.default_int_handler


@contextmanager
def on_signals(action: Callable[[], object], *names: str, override: bool = False) -> Iterator[None]:
    """Call `action` on the running loop at each of these signals. A repeat has its usual effect.

    A signal that the calling program handles or ignores is left to it, unless `override` is set.
    """
    loop, process = asyncio.get_running_loop(), os.getpid()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    handlers = {number: signal.getsignal(number) for number in numbers if _in_main_thread()}
    before = {n: h for n, h in handlers.items() if h in _DEFAULTS or (override and h is not None)}

    def handle(number: int, _: object) -> None:
        signal.signal(number, before[number])
        if os.getpid() == process:
            loop.call_soon_threadsafe(action)
        else:  # a child that the agent forked
            signal.raise_signal(number)

    for number in before:
        signal.signal(number, handle)
    try:
        yield
    finally:
        for number, handler in before.items():
            if signal.getsignal(number) is handle:
                signal.signal(number, handler)


def cancel_when_terminated() -> AbstractContextManager[None]:
    """A CI service that cancels a job, or a terminal that closes, is treated like Ctrl-C."""
    task = asyncio.current_task()
    assert task is not None
    return on_signals(task.cancel, "SIGTERM", "SIGHUP")


@contextmanager
def signals_written_to(descriptor: int) -> Iterator[None]:
    """Appends each signal's number to the file. Python's C handler does so without the GIL."""
    if not _in_main_thread():
        yield
        return
    os.set_blocking(own := os.dup(descriptor), False)
    if (before := signal.set_wakeup_fd(own, warn_on_full_buffer=False)) != -1:
        signal.set_wakeup_fd(before)  # an event loop uses it
    try:
        yield
    finally:
        if _in_main_thread():  # a run in another thread cannot undo it, so the file stays open
            if (now := signal.set_wakeup_fd(-1)) != own:
                signal.set_wakeup_fd(now)
            os.close(own)


@contextmanager
def exit_on_quit() -> Iterator[None]:
    """Makes C's `_exit` the handler of SIGQUIT. Its number, 3, is the exit code of `error`."""
    import ctypes

    libc = ctypes.CDLL(None)
    libc.signal.restype, libc.signal.argtypes = ctypes.c_void_p, [ctypes.c_int, ctypes.c_void_p]
    before = libc.signal(signal.SIGQUIT, ctypes.cast(libc._exit, ctypes.c_void_p))
    try:
        yield
    finally:
        libc.signal(signal.SIGQUIT, before)


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
