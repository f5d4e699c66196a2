"""Telling an `http` agent that has no answer for one case from an address that serves nothing."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from noslip.core.errors import Outage

NOT_FOUND = (404, 405)  # what an ingress answers while nothing is deployed behind it


class PresenceCheck:
    """Asks again for a case that was answered: if that is not found either, the agent is gone."""

    def __init__(self, timeout: float) -> None:
        self.ask: Callable[[], Awaitable[int]] | None = None  # gives the status
        self._timeout = timeout
        self._open: set[asyncio.Future[None]] = set()
        self._asking = asyncio.Lock()
        self._asked_at, self._answered = 0.0, False

    @contextmanager
    def request(self) -> Iterator[None]:
        self._open.add(done := asyncio.get_running_loop().create_future())
        try:
            yield
        finally:
            self._open.remove(done)
            done.set_result(None)

    async def agent_is_there(self) -> bool:
        now = time.monotonic()
        others = set(self._open)
        while others and self.ask is None:  # a 404 comes sooner than an answer
            _, others = await asyncio.wait(others, return_when=asyncio.FIRST_COMPLETED)
        async with self._asking:
            if self.ask and self._asked_at <= now:  # all that waited meanwhile share the answer
                asked_at, answered = time.monotonic(), False
                with suppress(Outage, TimeoutError):
                    async with asyncio.timeout(self._timeout):
                        answered = await self.ask() not in NOT_FOUND
                self._asked_at, self._answered = asked_at, answered
            return self._answered
