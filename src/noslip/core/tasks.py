"""Working through many items, a few at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")


async def for_each(
    items: Iterable[T],
    work: Callable[[T], Awaitable[object]],
    concurrency: int,
    *,
    finish_started: bool = False,
) -> None:
    """Items are drawn only as tasks come free. The first error stops the rest, and is raised.

    With `finish_started`, work that has begun may end first, as when it is already paid for.
    """
    waiting = iter(items)
    errors: list[Exception] = []

    async def worker(first: T) -> None:
        for item in chain([first], waiting):
            try:
                await work(item)
            except Exception as error:
                if not finish_started:
                    raise
                errors.append(error)
            if errors:
                return

    tasks = [asyncio.create_task(worker(item)) for item in islice(waiting, concurrency)]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    if errors:
        raise errors[0]
