"""The sample on whose behalf a call is made. It travels in a context variable."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass(slots=True)
class Attempt:
    """One try at a sample, or at its grading. The defaults neither read nor write the cache."""

    case: str = ""
    repeat: int = 0
    held_out: bool = False
    journal: str = ""  # the run and suite, under which calls are cached
    reuse: bool = False  # whether calls that other runs cached may answer
    again: bool = False  # the sample may have been begun before; no finished call is repeated
    second_try: bool = False  # it has just failed, so failing says nothing of the provider
    patience: float = math.inf  # the time limit of one try at a call: the agent's own
    started: float = field(default_factory=time.monotonic)
    keys: list[bytes] = field(default_factory=list)  # of the cache entries that it touched
    side_usd: float = 0.0  # paid, but not by the agent: a version check, a simulated user
    delay: float = 0.0  # seconds lost to retries and queues, which are not the agent's
    waiting: int = 0  # calls in a queue right now
    in_flight: list[float] = field(default_factory=list)  # when each open call was sent
    replayed: list[tuple[float, float]] = field(default_factory=list)  # when those calls first ran
    _excused_until: float = 0.0

    def beside(self, *, reuse: bool) -> "Attempt":
        """For calls that belong to the sample but not to its agent."""
        place = self.case, self.repeat, self.held_out, self.journal
        return Attempt(*place, reuse, self.again, self.second_try)

    def excuse(self, start: float, end: float) -> None:
        """Take this time off the agent's clock. Calls that wait side by side count once."""
        self.delay += max(0.0, end - max(start, self._excused_until))
        self._excused_until = max(end, self._excused_until)

    @contextmanager
    def paused(self) -> Iterator[None]:
        start = time.monotonic()
        self.waiting += 1
        try:
            yield
        finally:
            self.waiting -= 1
            self.excuse(start, time.monotonic())

    def elapsed(self) -> float:
        return max(0.0, time.monotonic() - self.started - self.delay)

    def latency(self) -> float:
        """As if every call had been live and had succeeded at once."""
        total, reached = self.elapsed(), 0.0
        for start, end in sorted(self.replayed):
            total += max(0.0, end - max(start, reached))
            reached = max(reached, end)
        return total


ATTEMPT: ContextVar[Attempt | None] = ContextVar("attempt", default=None)


def current_attempt() -> Attempt:
    return ATTEMPT.get() or Attempt()
