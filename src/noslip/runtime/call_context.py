"""The state of one call of user code. It follows the call into its tasks and threads."""

import asyncio
import gc
import io
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, ContextVar
from datetime import datetime
from functools import partial, wraps
from traceback import walk_stack
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from noslip.core.text import tail
from noslip.runtime.patches import attribute_set, shared_patch

MOST_PRINTED = 1_000_000  # characters that are kept of what one call prints


class Stopped(BaseException):
    """Unwinds code whose sample is over. No `except Exception` in a retry loop can swallow it."""


class CallContext:
    _printed: io.StringIO | None = None
    now: datetime | None = None  # the time that its clock is frozen at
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


CURRENT_CALL: ContextVar[CallContext | None] = ContextVar("current_call", default=None)
ABANDONED: WeakSet[CallContext] = WeakSet()  # calls whose answer is no longer awaited
JOBS: dict[object, CallContext] = {}  # queued or running on a pool's thread
RUNS_LOOP = asyncio.BaseEventLoop.run_forever.__code__

_started: WeakKeyDictionary[threading.Thread, CallContext] = WeakKeyDictionary()


def run_job(call: CallContext | None, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = CURRENT_CALL.set(call)
    try:
        return job(*args, **kwargs)
    finally:
        CURRENT_CALL.reset(token)


def run_thread(call: CallContext, run: Callable[[], None]) -> None:
    CURRENT_CALL.set(call)
    try:
        run()
    except Exception as error:  # Python 3.14 would print it from outside this context
        thread = threading.current_thread()
        threading.excepthook(
            threading.ExceptHookArgs((type(error), error, error.__traceback__, thread))
        )


@shared_patch
def following_threads() -> Iterator[None]:
    """Passes the current call on to new threads, which do not inherit context variables."""
    real_start = threading.Thread.start
    real_submit: Any = ThreadPoolExecutor.submit

    @wraps(real_start)
    def start(thread: Any) -> None:
        if call := CURRENT_CALL.get():
            thread.run = partial(run_thread, call, thread.run)
            _started[thread] = call
        real_start(thread)

    @wraps(real_submit)
    def submit(pool: Any, job: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (call := CURRENT_CALL.get()) is None:
            return real_submit(pool, job, *args, **kwargs)
        # The job belongs to this call, but a thread that the pool starts for it does not.
        future = run_job(None, real_submit, pool, run_job, call, job, *args, **kwargs)
        JOBS[future] = call
        future.add_done_callback(JOBS.pop)
        return future

    with (
        attribute_set(threading.Thread, "start", start),
        attribute_set(ThreadPoolExecutor, "submit", submit),
    ):
        yield


def live_threads() -> dict[threading.Thread, CallContext]:
    """The running threads that user code started, each with the call that started it."""
    threads = (thread for ref in _started.keyrefs() if (thread := ref()) and thread.is_alive())
    return {thread: _started[thread] for thread in threads}


def call_of(holder: object) -> CallContext | None:
    """The call that a task or a loop's callback belongs to. `get_context()` needs Python 3.12."""
    contexts = (held for held in gc.get_referents(holder) if isinstance(held, Context))
    return next((context[CURRENT_CALL] for context in contexts if CURRENT_CALL in context), None)


def running_calls() -> Iterator[CallContext | None]:
    """The calls that have an unfinished thread, pool job, task or callback."""
    for _ in range(2):  # work may move from a place not yet searched to one that was
        yield from live_threads().values()
        yield from list(JOBS.values())
        for innermost in sys._current_frames().values():
            for frame, _line in walk_stack(innermost):
                if frame.f_code is asyncio.Handle._run.__code__:
                    yield call_of(frame.f_locals["self"])
                elif frame.f_code is RUNS_LOOP:
                    loop = frame.f_locals["self"]
                    callbacks = [h for h in (*loop._scheduled, *loop._ready) if not h.cancelled()]
                    yield from map(call_of, [*asyncio.all_tasks(loop), *callbacks])


def abandoned_call_runs() -> bool:
    return bool(ABANDONED) and any(call in ABANDONED for call in running_calls())
