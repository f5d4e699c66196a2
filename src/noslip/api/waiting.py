"""Running noslip's coroutines for callers who have an event loop of their own, or none."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end, also where a loop is running already, as in a notebook."""
    try:
        return _wait_in_thread(work) if _in_loop() else asyncio.run(work)
    except asyncio.CancelledError:  # only a signal cancels it
        raise KeyboardInterrupt from None


async def in_background(work: Coroutine[Any, Any, T]) -> T:
    """Await work whose imports, git calls and statistics would stall the caller's loop.

    A cancellation is passed on, and raised once the work has cleaned up.
    """
    finished, cancel = _start_thread(work)
    outcome = asyncio.wrap_future(finished)
    try:
        return await asyncio.shield(outcome)
    except asyncio.CancelledError:
        cancel()
        await asyncio.shield(asyncio.gather(outcome, return_exceptions=True))
        raise


def _in_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _wait_in_thread(work: Coroutine[Any, Any, T]) -> T:
    finished, cancel = _start_thread(work)
    try:
        return finished.result()
    except KeyboardInterrupt:  # or the work would go on spending, out of sight
        cancel()
        return finished.result()


def _start_thread(work: Coroutine[Any, Any, T]) -> tuple[Future[T], Callable[[], None]]:
    """Returns the work's outcome, and a function that cancels it from any thread."""
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    loop = runner.get_loop()
    task = loop.create_task(work)

    def finish() -> T:
        with runner:
            return loop.run_until_complete(task)

    def cancel() -> None:
        with suppress(RuntimeError):  # it has just ended
            loop.call_soon_threadsafe(task.cancel)

    pool = ThreadPoolExecutor(1, "noslip")
    finished = pool.submit(finish)
    pool.shutdown(wait=False)
    return finished, cancel
