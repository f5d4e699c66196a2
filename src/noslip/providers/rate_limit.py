"""How many requests may go to one server, and when."""

import asyncio
import math
import time
from collections import deque

from noslip.providers.attempt import Attempt

_BACK_OFF = 0.7  # of the requests in flight, after a 429


class RateLimiter:
    """Unlimited until the server says 429. Then it backs off at once, and recovers slowly."""

    def __init__(self, requests_per_minute: float | None) -> None:
        self._gap = 60 / requests_per_minute if requests_per_minute else 0.0
        self._next_start = self._lowered = 0.0
        self._limit, self._open = math.inf, 0
        self._queue: deque[asyncio.Future[None]] = deque()

    async def enter(self, attempt: Attempt) -> None:
        if self._gap or self._open + 1 > self._limit:
            with attempt.paused():
                await self._wait()
        self._open += 1

    async def _wait(self) -> None:
        now = time.monotonic()
        start = max(now, self._next_start)
        self._next_start = start + self._gap
        await asyncio.sleep(start - now)
        while self._open + 1 > self._limit:
            turn = asyncio.get_running_loop().create_future()
            self._queue.append(turn)
            await turn

    def leave(self, sent: float, *, throttled: bool) -> None:
        if not throttled:
            self._limit += 1 / self._limit
        elif sent > self._lowered:  # a burst of refusals is one signal
            self._limit = max(1.0, min(self._limit, self._open) * _BACK_OFF)
            self._lowered = time.monotonic()
        self._open -= 1
        while self._queue:  # all look again, in order, so a cancelled one blocks nobody
            if not (turn := self._queue.popleft()).done():
                turn.set_result(None)
