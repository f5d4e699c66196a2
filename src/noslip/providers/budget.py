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
        self._open = 0
        self._dearest: tuple[float, int] | None = None  # the most that one call has taken
        self._settled = asyncio.Event()

    @property
    def counts_spend(self) -> bool:
        return bool(self.limits.usd or self.limits.tokens)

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
    async def in_time(self) -> AsyncIterator[None]:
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
        while self._open and self._committed():
            self._settled.clear()
            await self._settled.wait()
            self.check()
        self._open += 1

    def close_call(self, usd: float, tokens: int) -> None:
        self.charge(usd, tokens)
        if usd or tokens:
            most_usd, most_tokens = self._dearest or (0.0, 0)
            self._dearest = max(most_usd, usd), max(most_tokens, tokens)
        self._open -= 1
        self._settled.set()

    def _committed(self) -> bool:
        usd, tokens = self._dearest or (0.0, 0)
        usd_limit, token_limit = self.limits.usd or math.inf, self.limits.tokens or math.inf
        return (
            self.usd + self._open * usd >= usd_limit
            or self.tokens + self._open * tokens >= token_limit
        )
