"""What one run may spend, over all its agents and judges."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from noslip.config.tiers import RunBudget
from noslip.core.errors import Halt

_ADVICE = "What was measured is kept: raise the tier's budget to go on."


class Budget:
    def __init__(self) -> None:
        self.limits = RunBudget()
        self.usd, self.tokens = 0.0, 0
        self._started = time.monotonic()
        self._in_flight = 0
        self._most_usd, self._most_tokens = 0.0, 0  # the most that any one call has cost
        self._call_ended = asyncio.Event()

    def seconds_left(self) -> float:
        return 60 * (self.limits.minutes or math.inf) - (time.monotonic() - self._started)

    def spent(self) -> Halt | None:
        limits = self.limits
        if limits.usd and self.usd >= limits.usd:
            return Halt(f"The budget of ${limits.usd:g} is spent (${self.usd:.4g}). {_ADVICE}")
        if limits.tokens and self.tokens >= limits.tokens:
            return Halt(f"The budget of {limits.tokens:,} tokens is spent. {_ADVICE}")
        if limits.minutes and self.seconds_left() <= 0:
            return self._out_of_time()
        return None

    def check(self) -> None:
        if halt := self.spent():
            raise halt

    @asynccontextmanager
    async def time_limit(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self.seconds_left() if self.limits.minutes else None):
                yield
        except TimeoutError:
            raise self._out_of_time() from None

    def _out_of_time(self) -> Halt:
        return Halt(f"The budget of {self.limits.minutes:g} minutes is spent. {_ADVICE}")

    def charge(self, usd: float, tokens: int) -> None:
        self.usd += usd
        self.tokens += tokens

    async def open_call(self) -> None:
        """Wait while the calls in flight could use up what is left."""
        self.check()
        while self._in_flight and self._may_run_out():
            self._call_ended.clear()
            await self._call_ended.wait()
            self.check()
        self._in_flight += 1

    def close_call(self, usd: float, tokens: int) -> None:
        self.charge(usd, tokens)
        self._most_usd, self._most_tokens = max(self._most_usd, usd), max(self._most_tokens, tokens)
        self._in_flight -= 1
        self._call_ended.set()

    def _may_run_out(self) -> bool:
        usd_limit, token_limit = self.limits.usd or math.inf, self.limits.tokens or math.inf
        return (
            self.usd + self._in_flight * self._most_usd >= usd_limit
            or self.tokens + self._in_flight * self._most_tokens >= token_limit
        )
