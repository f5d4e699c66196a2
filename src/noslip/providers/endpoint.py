"""The retry policy for a model or an HTTP agent: retry what may pass, and stop when nothing can."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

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
from noslip.providers.adapters.events import error_in
from noslip.providers.attempt import Attempt
from noslip.providers.faults import Fault, classify, error_message, halt_for
from noslip.providers.health import Health, down_message
from noslip.providers.options import RetryOptions
from noslip.providers.rate_limit import RateLimiter

FIRST_PAUSE = 0.25  # seconds before the first retry; it doubles with each
_THROTTLED_SECONDS = 75  # of nothing but 429s stop a run: limits are counted by the minute
_LONGEST_PAUSE = 8
_LONGEST_RETRY_AFTER = 120

_Reader = Callable[[bytes], Any]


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
        self._limiter = RateLimiter(options.requests_per_minute)
        self._client: HttpClient | None = None
        self._halt: str | None = None
        self._health = Health(first_failures=2)  # each has been retried by then

    async def send(
        self, request: HttpRequest, attempt: Attempt, read: _Reader = bytes
    ) -> tuple[Response, Any]:
        """A success with what `read` makes of it, or a rejection of this one request with None."""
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
        in_flight = (
            attempt.clock.in_flight if request.timeout else []
        )  # without one, it is the agent's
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
            attempt.clock.excuse(sent, time.monotonic())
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
