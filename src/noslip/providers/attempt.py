"""The sample on whose behalf a call is made. It travels in a context variable."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token
from dataclasses import dataclass, field
from typing import Self


@dataclass(slots=True)
class CacheScope:
    """What the attempt's calls may take from the cache. The default neither reads nor writes."""

    journal: str = ""  # the run and suite that stored calls are labelled with
    reuse: bool = False  # whether calls of other runs may answer
    resumed: bool = False  # the run was interrupted, and its finished calls are replayed
    keys: list[bytes] = field(default_factory=list)  # of the entries that it read or wrote


class SampleClock:
    """The agent's own time, without what it lost to retries and queues."""

    def __init__(self) -> None:
        self.call_timeout = math.inf  # for one try at a call: the agent's time limit
        self.waiting = 0  # calls in a queue right now
        self.in_flight: list[float] = []  # when each open call was sent
        self.replayed: list[tuple[float, float]] = []  # each cached call's original start and end
        self.started, self.delay, self._excluded_until = time.monotonic(), 0.0, 0.0

    def restart(self) -> None:
        self.started, self.delay = time.monotonic(), 0.0

    def exclude(self, start: float, end: float) -> None:
        """Takes this interval off the clock. Overlapping intervals count once."""
        self.delay += max(0.0, end - max(start, self._excluded_until))
        self._excluded_until = max(end, self._excluded_until)

    @contextmanager
    def paused(self) -> Iterator[None]:
        start = time.monotonic()
        self.waiting += 1
        try:
            yield
        finally:
            self.waiting -= 1
            self.exclude(start, time.monotonic())

    def elapsed(self) -> float:
        return max(0.0, time.monotonic() - self.started - self.delay)

    def latency(self) -> float:
        """As if every call had been live and had succeeded at once."""
        total, reached = self.elapsed(), 0.0
        for start, end in sorted(self.replayed):
            total += max(0.0, end - max(start, reached))
            reached = max(reached, end)
        return total


@dataclass(slots=True)
class Attempt:
    """One try at a sample, or at its grading. Within `with`, it is the current one."""

    case: str = ""
    repeat: int = 0
    cache: CacheScope = field(default_factory=CacheScope)
    second_try: bool = False  # it failed before, so another failure need not be the provider's
    clock: SampleClock = field(default_factory=SampleClock)
    overhead_usd: float = 0.0  # paid, but not by the agent: a version check, a simulated user
    _token: Token["Attempt | None"] = field(init=False)

    def auxiliary(self, *, reuse: bool) -> "Attempt":
        """For calls that belong to the sample but not to its agent."""
        cache = CacheScope(self.cache.journal, reuse, self.cache.resumed)
        return Attempt(self.case, self.repeat, cache, self.second_try)

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)


_current: ContextVar[Attempt | None] = ContextVar("attempt", default=None)


def current_attempt() -> Attempt:
    return _current.get() or Attempt()
