"""Sending to a model or an HTTP agent: rate limits, retries, and stopping when it is down."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from noslip.config.section import Options
from noslip.core.errors import Halt, Outage
from noslip.core.http import (
    MAX_BODY_BYTES,
    HttpClient,
    HttpError,
    HttpRequest,
    Response,
    host_of,
    retry_after,
)
from noslip.core.masking import redact
from noslip.core.text import clip
from noslip.providers.adapters.base import UnreadableResponse
from noslip.providers.attempt import Attempt
from noslip.providers.faults import Fault, classify, error_in, error_message, halt_for

FIRST_PAUSE = 0.25  # seconds before the first retry; it doubles with each
_LONGEST_PAUSE = 8
_LONGEST_RETRY_AFTER = 120
DOWN_SECONDS = 12  # of nothing but failures; then the run stops
_THROTTLED_SECONDS = 75  # the same for 429s, since rate limits are counted by the minute
_FAILURES = 5  # different requests in a row: a few cases that always fail may come together
_BACK_OFF = 0.7  # the share of the requests in flight that is allowed after a 429

_Reader = Callable[[bytes], Any]


class RetryOptions(Options, frozen=True, kw_only=True):
    retries: Annotated[int, Meta(ge=0, le=20)] = 5
    requests_per_minute: Annotated[float, Meta(gt=0)] | None = None


class Health:
    """Tells a provider that is down from one that always fails on a few requests."""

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


class _RateLimiter:
    """Concurrency is unlimited until a 429. Then it is cut at once, and recovers slowly (AIMD)."""

    def __init__(self, requests_per_minute: float | None) -> None:
        self._interval = 60 / requests_per_minute if requests_per_minute else 0.0
        self._next_start = self._lowered_at = 0.0
        self._limit, self._in_flight = math.inf, 0
        self._request_ended = asyncio.Event()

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
            self._request_ended.clear()
            await self._request_ended.wait()

    def leave(self, sent: float, *, throttled: bool) -> None:
        if not throttled:
            self._limit += 1 / self._limit
        elif sent > self._lowered_at:  # a burst of 429s lowers it once
            self._limit = max(1.0, min(self._limit, self._in_flight) * _BACK_OFF)
            self._lowered_at = time.monotonic()
        self._in_flight -= 1
        self._request_ended.set()  # wakes all, in order, so that a cancelled one blocks nobody


class _FailedTry(NamedTuple):
    fault: Fault
    message: str
    wait: float = 0.0


def redirected(server: str, response: Response) -> Halt:
    """Redirects are never followed: the key would go along."""
    target = clip(redact(response.headers.get("location", "").partition("?")[0]), 200)
    return Halt(
        f"{server} redirects (HTTP {response.status}) to {target or 'no address'}. "
        "Give the final address as the URL."
    )


class Endpoint:
    def __init__(
        self,
        url: str,
        options: RetryOptions,
        final: tuple[int, ...] = (),
        sign: Callable[[HttpRequest], Awaitable[HttpRequest]] | None = None,
    ) -> None:
        """A status in `final` is returned to the caller, and never retried."""
        self.name = host_of(url)
        self.retried = 0
        self._url, self._retries, self._final, self._sign = url, options.retries, final, sign
        self._limiter = _RateLimiter(options.requests_per_minute)
        self._client: HttpClient | None = None
        self._halt: str | None = None
        self._health = Health(first_failures=2)  # two suffice, as each is retried

    async def send(
        self, request: HttpRequest, attempt: Attempt, read: _Reader = bytes
    ) -> tuple[Response, Any]:
        """The response and `read(body)`, or None in its place if this one request was rejected."""
        if request.timeout and request.timeout > attempt.clock.call_timeout:
            request = request._replace(timeout=attempt.clock.call_timeout)
        failures, retry, health = 0, False, self._health
        while True:
            successes, began = health.successes, time.monotonic()
            outcome = await self._try(request, attempt, read)
            if not isinstance(outcome, _FailedTry):
                health.succeed()
                return outcome
            self._halt_if_fatal(request, outcome, health.fail(attempt, began, retry=retry))
            if failures >= self._retries:
                raise Outage(f"{self.name}: {outcome.message}")
            pause = min(FIRST_PAUSE * 2**failures, _LONGEST_PAUSE) * random.uniform(0.5, 1)
            with attempt.clock.paused():
                await asyncio.sleep(outcome.wait + pause)
            # A server that throttles this call while it answers others is busy, not failing.
            failures += outcome.fault != "throttled" or health.successes == successes
            self.retried, retry = self.retried + 1, True

    def _halt_if_fatal(self, request: HttpRequest, failed: _FailedTry, down: float | None) -> None:
        if halt := halt_for(failed.fault, self.name, failed.message, request.key_advice):
            self._halt = str(halt)
        elif failed.wait > _LONGEST_RETRY_AFTER:
            self._halt = f"{self.name} asks for a wait of {failed.wait:.0f} s ({failed.message})."
        elif down is not None and (failed.fault != "throttled" or down > _THROTTLED_SECONDS):
            self._halt = down_message(self.name, down, failed.message)
        if self._halt:
            raise Halt(self._halt)

    async def _try(
        self, request: HttpRequest, attempt: Attempt, read: _Reader
    ) -> tuple[Response, Any] | _FailedTry:
        if self._client is None:
            with attempt.clock.paused():
                self._client = HttpClient(self._url)
        await self._limiter.enter(attempt)
        sent, outcome = time.monotonic(), None
        # A request without a timeout goes to the agent itself, so its time is the agent's own.
        in_flight = attempt.clock.in_flight if request.timeout else []
        in_flight.append(sent)
        try:
            if self._halt:
                raise Halt(self._halt)
            signed = await self._sign(request) if self._sign else request
            outcome = self._interpret(await self._client.send(signed), read)
        except HttpError as error:
            outcome = _FailedTry("transient", error.detail)
        finally:
            in_flight.remove(sent)
            throttled = isinstance(outcome, _FailedTry) and outcome.fault == "throttled"
            self._limiter.leave(sent, throttled=throttled)
        if isinstance(outcome, _FailedTry):
            attempt.clock.exclude(sent, time.monotonic())
        return outcome

    def _interpret(self, response: Response, read: _Reader) -> tuple[Response, Any] | _FailedTry:
        status, body = response.status, response.body
        if len(body) > MAX_BODY_BYTES:
            return _FailedTry("transient", f"a reply over {MAX_BODY_BYTES >> 20} MB")
        if status < 300:
            try:
                return response, read(body)
            except UnreadableResponse:
                if (error := error_in(body)) is None:
                    message = f"an unreadable reply, {error_message(status, body)}"
                    return _FailedTry("transient", message)
            fault = classify(status, str(error))
        else:
            fault = classify(status, body.decode(errors="replace"))
        if fault == "request" or status in self._final:
            return response, None
        return _FailedTry(fault, error_message(status, body), retry_after(response.headers))

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()
        self._client = None
