"""How many requests may go to one server, and when."""

import asyncio
import math
import time
from collections import deque

from noslip.providers.attempt import Attempt

_BACK_OFF = 0.7  # of the requests in flight, after a 429


class RateLimiter:
    """Concurrency is unlimited until a 429. Then it is cut at once, and recovers slowly (AIMD)."""

    def __init__(self, requests_per_minute: float | None) -> None:
        self._interval = 60 / requests_per_minute if requests_per_minute else 0.0
        self._next_start = self._lowered_at = 0.0
        self._limit, self._in_flight = math.inf, 0
        self._queue: deque[asyncio.Future[None]] = deque()

    async def enter(self, attempt: Attempt) -> None:
        if self._interval or self._in_flight + 1 > self._limit:
            with attempt.clock.paused():
                await self._wait()
        self._in_flight += 1

    async def _wait(self) -> None:
        now = time.monotonic()
        start = max(now, self._next_start)
        self._next_start = start + self._interval
        await asyncio.sleep(start - now)
        while self._in_flight + 1 > self._limit:
            waiter = asyncio.get_running_loop().create_future()
            self._queue.append(waiter)
            await waiter

    def leave(self, sent: float, *, throttled: bool) -> None:
        if not throttled:
            self._limit += 1 / self._limit
        elif sent > self._lowered_at:  # a burst of 429s lowers it once
            self._limit = max(1.0, min(self._limit, self._in_flight) * _BACK_OFF)
            self._lowered_at = time.monotonic()
        self._in_flight -= 1
        while self._queue:  # wake all, in order, so that a cancelled one blocks nobody
            if not (waiter := self._queue.popleft()).done():
                waiter.set_result(None)
