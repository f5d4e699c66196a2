"""Telling a provider that is down from one that always fails on a few requests."""

import time

from noslip.providers.attempt import Attempt

DOWN_SECONDS = 12  # of nothing but failures; then the run stops
_WITNESSES = 5  # in a row: a few awkward cases may well come together


class Health:
    def __init__(self, witnesses_at_first: int = _WITNESSES) -> None:
        """`witnesses_at_first` different requests must fail, if none has ever succeeded."""
        self.successes = 0
        self._needed = witnesses_at_first
        self._last_success = 0.0
        self._failing_since: float | None = None
        self._witnesses = 0

    def succeed(self) -> None:
        self.successes += 1
        self._last_success, self._failing_since = time.monotonic(), None
        self._witnesses, self._needed = 0, _WITNESSES

    def fail(self, attempt: Attempt, began: float, *, retry: bool = False) -> float | None:
        """For how many seconds the provider has been down, or None while that is in doubt."""
        if attempt.second_try and self.successes:  # these are the awkward cases, all together
            return None
        now = time.monotonic()
        self._failing_since = self._failing_since or now
        # Awkward cases also pile up among the workers, as each holds its own for long.
        self._witnesses += began >= self._last_success and not (retry or attempt.second_try)
        seconds = now - self._failing_since
        return seconds if self._witnesses >= self._needed and seconds >= DOWN_SECONDS else None


def down_message(name: str, seconds: float, cause: str) -> str:
    return f"{name} is down: nothing has succeeded for {seconds:.0f} s ({cause})."
