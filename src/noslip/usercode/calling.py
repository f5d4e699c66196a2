"""Calling users' functions off the scheduler's thread, so that none can stall a run.

Plain functions run on daemon threads, which are abandoned when they hang. Coroutines share one
event loop of their own, because async clients made at import belong to a single loop.
"""

import asyncio
import contextvars
import inspect
import os
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from noslip.core.errors import AgentFailed
from noslip.runtime.call_context import ABANDONED, CURRENT_CALL, JOBS, CallContext, run_job
from noslip.usercode.loading import Code, UserCall

_IDLE_SECONDS = 5  # then a worker thread ends
_CANCEL_SECONDS = 0.25  # a loop that cannot cancel a task in this time is blocked
_MOST_PIECES = 1_000_000  # in a streamed answer; an endless stream would fill the memory

OPEN_CALLS: set[UserCall] = set()  # not yet answered or abandoned

Reply = Callable[[Any, BaseException | None], None]


class LoopBlocked(Exception):
    """Another call blocked the shared loop, so this one never had its turn."""


class _CallbackQueue:
    """Runs callbacks on a loop from other threads, waking it once for a whole burst."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._callbacks: deque[Callable[[], object]] = deque()
        self._awake = False

    def post(self, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)
        if not self._awake:
            self._awake = True
            with suppress(RuntimeError):  # an abandoned call came back after its run had ended
                self.loop.call_soon_threadsafe(self._drain)

    def _drain(self) -> None:
        self._awake = False
        while self._callbacks:
            self._callbacks.popleft()()


class _SharedLoop:
    """The event loop for users' coroutines. It outlives a run, as their async clients do."""

    current: "_SharedLoop | None" = None

    def __init__(self) -> None:
        self.queue = _CallbackQueue(asyncio.new_event_loop())
        self.blocker: asyncio.Task[None] | None = None  # the task that stopped it from responding
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        CURRENT_CALL.set(CallContext())  # captures the loop's log of errors in users' tasks
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # in a task, these stop its loop too
                self.queue.loop.run_forever()

    async def responds(self) -> bool:
        echo = asyncio.run_coroutine_threadsafe(asyncio.sleep(0), self.queue.loop)
        done, _ = await asyncio.wait([asyncio.wrap_future(echo)], timeout=_CANCEL_SECONDS)
        return bool(done)


class Caller:
    """Awaits a user's function, sync or async. Cancelling the wait always returns promptly."""

    def __init__(self, function: Callable[..., Any], code: Code | None = None) -> None:
        self._function, self._code = function, code
        self._is_async = inspect.iscoroutinefunction(function)
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._idle_threads = threading.Semaphore(0)
        self._replies: _CallbackQueue | None = None

    async def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return await self.within(UserCall(), *args, **kwargs)

    async def within(self, call: UserCall, /, *args: Any, **kwargs: Any) -> Any:
        job, context = partial(self._function, *args, **kwargs), contextvars.copy_context()
        context.run(CURRENT_CALL.set, call)
        call.code = self._code or call.code
        OPEN_CALLS.add(call)
        try:
            if self._is_async:
                return await self._on_shared_loop(job, context)
            future, reply = self._pending_reply()
            JOBS[job] = call
            if not self._idle_threads.acquire(blocking=False):
                threading.Thread(target=self._work, daemon=True).start()
            self._jobs.put(partial(context.run, run_job, call, _answer, job, reply))
            value = _unwrap(await future)
            if isinstance(value, AsyncGeneratorType) or inspect.isawaitable(value):
                # A copy, as the thread may not have left the context.
                return await self._on_shared_loop(lambda: value, context.copy())
            return value
        except (asyncio.CancelledError, LoopBlocked):
            ABANDONED.add(call)
            raise
        finally:
            OPEN_CALLS.discard(call)

    def _pending_reply(self) -> tuple["asyncio.Future[tuple[Any, BaseException | None]]", Reply]:
        loop = asyncio.get_running_loop()
        if self._replies is None or self._replies.loop is not loop:
            self._replies = _CallbackQueue(loop)
        future, post, process = loop.create_future(), self._replies.post, os.getpid()

        def reply(value: Any, error: BaseException | None) -> None:
            if os.getpid() != process:  # the function forked, and this is its child coming back
                code = error.code if isinstance(error, SystemExit) else error
                os._exit(code if isinstance(code, int) else int(code is not None))
            post(lambda: None if future.done() else future.set_result((value, error)))

        return future, reply

    def _work(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=_IDLE_SECONDS)()
                self._idle_threads.release()
            except Empty:
                if self._idle_threads.acquire(blocking=False):  # otherwise a job is on its way
                    return

    async def _on_shared_loop(self, job: Callable[[], Any], context: contextvars.Context) -> Any:
        shared = _SharedLoop.current = _SharedLoop.current or _SharedLoop()
        loop = shared.queue.loop
        future, reply = self._pending_reply()
        task: asyncio.Task[None] | None = None

        def start() -> None:
            nonlocal task
            if not future.done():
                task = loop.create_task(_answer_async(job, reply), context=context)

        shared.queue.post(start)
        try:
            return _unwrap(await future)
        except asyncio.CancelledError:
            shared.queue.post(lambda: task and task.cancel())
            if not await shared.responds():
                if _SharedLoop.current is shared:
                    _SharedLoop.current = None
                    shared.blocker = asyncio.current_task(loop)
                if task is None or task is not shared.blocker:
                    raise LoopBlocked from None
            raise


def _answer(job: Callable[[], Any], reply: Reply) -> None:
    try:
        value = _drained(job())
    except BaseException as error:
        del JOBS[job]
        reply(None, error)
    else:
        del JOBS[job]
        reply(value, None)


async def _answer_async(job: Callable[[], Any], reply: Reply) -> None:
    try:
        value = job()
        if not isinstance(value, AsyncGeneratorType):
            value = _drained(await value)
        if isinstance(value, AsyncGeneratorType):
            value = await _drained_async(value)
    except BaseException as error:
        reply(None, error)
    else:
        reply(value, None)


def _drained(value: Any) -> Any:
    """A generator works only as it is read, so it is read within the call's time limit."""
    if isinstance(value, GeneratorType):
        return _joined(list(map(_recorded, islice(value, _MOST_PIECES + 1))))
    return value


async def _drained_async(stream: AsyncIterator[Any]) -> Any:
    pieces = []
    async for piece in stream:
        pieces.append(_recorded(piece))
        if len(pieces) > _MOST_PIECES:
            break
    return _joined(pieces)


def _recorded(piece: Any) -> Any:
    """Keeps the text, since a user would have seen it even if the stream later fails."""
    if isinstance(piece, str) and (call := CURRENT_CALL.get()):
        call.note_streamed(piece)
    return piece


def _joined(pieces: list[Any]) -> Any:
    if len(pieces) > _MOST_PIECES:
        raise AgentFailed(f"it yielded over {_MOST_PIECES:,} pieces")
    pieces = [piece for piece in pieces if piece is not None]  # a model's last delta is None
    return "".join(pieces) if all(isinstance(piece, str) for piece in pieces) else pieces


def _unwrap(outcome: tuple[Any, BaseException | None]) -> Any:
    value, error = outcome
    if error is None:
        return value
    if isinstance(error, Exception):
        raise error
    # sys.exit() in the user's code must end the sample, not the run.
    raise AgentFailed(f"{type(error).__name__}({error})") from error
