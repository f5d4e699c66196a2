"""Signal handlers that last for one block of async code."""

import asyncio
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_DEFAULTS = signal.SIG_DFL, signal.default_int_handler


@contextmanager
def on_signals(action: Callable[[], object], *names: str) -> Iterator[None]:
    """Call `action` on the running loop at each of these signals. A repeat has its usual effect.

    A signal that the calling program handles or ignores is left to it.
    """
    loop, process = asyncio.get_running_loop(), os.getpid()
    in_main = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in names if in_main and hasattr(signal, name)]
    before = {n: handler for n in numbers if (handler := signal.getsignal(n)) in _DEFAULTS}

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
            signal.signal(number, handler)


@contextmanager
def cancel_when_terminated() -> Iterator[None]:
    """A CI service that cancels a job, or a terminal that closes, is treated like Ctrl-C."""
    task = asyncio.current_task()
    assert task is not None
    with on_signals(task.cancel, "SIGTERM", "SIGHUP"):
        yield
