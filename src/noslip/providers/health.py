"""Telling a provider that is down from one that always fails on a few requests."""

import time

from noslip.providers.attempt import Attempt

DOWN_SECONDS = 12  # of nothing but failures; then the run stops
_FAILURES = 5  # different requests in a row: a few cases that always fail may come together


class Health:
    def __init__(self, first_failures: int = _FAILURES) -> None:
        """`first_failures` different requests must fail, if none has ever succeeded."""
        self.successes = 0
        self._needed = first_failures
        self._last_success = 0.0
        self._failing_since: float | None = None
        self._failures = 0

    def succeed(self) -> None:
        self.successes += 1
        self._last_success, self._failing_since = time.monotonic(), None
        self._failures, self._needed = 0, _FAILURES

    def fail(self, attempt: Attempt, began: float, *, retry: bool = False) -> float | None:
        """For how many seconds the provider has been down, or None if it may not be down."""
        if attempt.second_try and self.successes:  # only cases that failed before run now
            return None
        now = time.monotonic()
        self._failing_since = self._failing_since or now
        # Cases that always fail also pile up among the workers, as their retries take long.
        self._failures += began >= self._last_success and not (retry or attempt.second_try)
        seconds = now - self._failing_since
        return seconds if self._failures >= self._needed and seconds >= DOWN_SECONDS else None


def down_message(name: str, seconds: float, cause: str) -> str:
    return f"{name} is down: nothing has succeeded for {seconds:.0f} s ({cause})."
