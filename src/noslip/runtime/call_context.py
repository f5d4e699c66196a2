"""What surrounds one call of users' code. It follows the call into its tasks and threads."""

import io
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from datetime import datetime
from functools import cache, partial, wraps
from typing import Any
from weakref import WeakKeyDictionary

from noslip.core.text import tail

MOST_PRINTED = 1_000_000  # characters that are kept of what one call prints


class Stopped(BaseException):
    """Unwinds code whose sample is over. No `except Exception` in a retry loop can swallow it."""


class CallContext:
    _printed: io.StringIO | None = None
    now: datetime | None = None  # what its clock is frozen at
    code: Any = None  # the callable that is being called or imported
    importer: threading.Thread | None = None  # while it is being imported
    streamed: list[str] | None = None  # the text of an answer that a generator has not finished

    def note_printed(self, text: str) -> None:
        if self._printed is None or self._printed.tell() > 2 * MOST_PRINTED:
            text, self._printed = self.printed + text, io.StringIO(newline="")
        self._printed.write(tail(text, MOST_PRINTED))

    @property
    def printed(self) -> str:
        """The end of what the code wrote to stdout and stderr."""
        return tail(self._printed.getvalue(), MOST_PRINTED) if self._printed else ""

    def note_streamed(self, piece: str) -> None:
        if self.streamed is None:
            self.streamed = []
        self.streamed.append(piece)


AMBIENT: ContextVar[CallContext | None] = ContextVar("ambient", default=None)
STARTED: WeakKeyDictionary[threading.Thread, CallContext] = WeakKeyDictionary()  # by users' code


def within(
    ambient: CallContext | None, work: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    token = AMBIENT.set(ambient)
    try:
        return work(*args, **kwargs)
    finally:
        AMBIENT.reset(token)


def _stay_within(ambient: CallContext, run: Callable[[], None]) -> None:
    AMBIENT.set(ambient)
    try:
        run()
    except Exception as error:  # Python 3.14 would print it from outside this context
        thread = threading.current_thread()
        threading.excepthook(
            threading.ExceptHookArgs((type(error), error, error.__traceback__, thread))
        )


@cache
def follow_threads() -> None:
    """Threads do not inherit context variables. Outside users' code this changes nothing."""
    start = threading.Thread.start
    submit: Any = ThreadPoolExecutor.submit

    @wraps(start)
    def start_within(thread: Any) -> None:
        if ambient := AMBIENT.get():
            thread.run = partial(_stay_within, ambient, thread.run)
            STARTED[thread] = ambient
        start(thread)

    @wraps(submit)
    def submit_within(pool: Any, work: Any, /, *args: Any, **kwargs: Any) -> Any:
        if ambient := AMBIENT.get():  # the job is this call's; the pool's thread is nobody's
            return within(None, submit, pool, within, ambient, work, *args, **kwargs)
        return submit(pool, work, *args, **kwargs)

    threading.Thread.start = start_within  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = submit_within  # type: ignore[method-assign]
