"""Requests to one server: retried when that may help, and given up quickly when it cannot."""

import asyncio
import random
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote, urlsplit

from noslip.core.credentials import declare_secret
from noslip.core.errors import Halt, NoslipError, Outage
from noslip.core.masking import redact
from noslip.core.text import clip
from noslip.providers.attempt import Attempt
from noslip.providers.faults import CHECK_THE_KEY, Fault, classify, complaint, halt_for, retry_after
from noslip.providers.health import Health, down_message
from noslip.providers.options import CREDENTIAL_FIELD, Persistence, expand
from noslip.providers.rate_limit import RateLimiter
from noslip.providers.wire import Garbled
from noslip.providers.wire.events import error_in

if TYPE_CHECKING:
    import aiohttp

MAX_BODY_BYTES = 32 * 2**20
FIRST_PAUSE = 0.25  # seconds before the first retry; it doubles with each
_THROTTLED_SECONDS = 75  # of nothing but 429s stop a run: limits are counted by the minute
_LONGEST_PAUSE = 8
_LONGEST_RETRY_AFTER = 120
_CONNECT_SECONDS = 10


class Outgoing(NamedTuple):
    url: str
    headers: Mapping[str, str]
    body: bytes | None
    timeout: float | None = None  # None leaves the time limit to the sample, as the agent's own
    method: str = "POST"
    withheld: str | None = None  # the provider whose default key was taken out of the headers


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]  # names in lower case
    body: bytes
    seconds: float = 0.0


class _Failed(NamedTuple):
    fault: Fault
    complaint: str
    wait: float = 0.0


def expand_url(url: str) -> str:
    path, mark, query = url.partition("?")
    return check_url(expand(path) + mark + expand(query, secret=True))


def check_url(url: str) -> str:
    """The address, if it is one. The credentials in it are secrets from now on."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise NoslipError("the address must start with http:// or https:// and name a host.")
    declare_secret(parts.password or "")
    for name, _, value in (field.partition("=") for field in parts.query.split("&")):
        if CREDENTIAL_FIELD.search(name):
            declare_secret(value)
            declare_secret(unquote(value))
    return url


def redirected(server: str, response: Response) -> Halt:
    """Redirects are never followed: the key would go along."""
    target = clip(redact(response.headers.get("location", "").partition("?")[0]), 200)
    return Halt(
        f"{server} redirects (HTTP {response.status}) to {target or 'no address'}. "
        "Give the final address as the URL."
    )


class Endpoint:
    def __init__(self, url: str, options: Persistence, final: tuple[int, ...] = ()) -> None:
        """A status in `final` is the caller's to judge, and is never retried."""
        self.name = urlsplit(url).netloc.rpartition("@")[2]
        self.retried = 0
        self.key_advice = CHECK_THE_KEY  # for when it refuses the credentials
        self._url, self._retries, self._final = url, options.retries, final
        self._pace = RateLimiter(options.requests_per_minute)
        self._session: aiohttp.ClientSession | None = None
        self._halt: str | None = None
        self._health = Health(witnesses_at_first=2)  # each has been retried by then

    async def send(
        self, request: Outgoing, attempt: Attempt, read: Callable[[bytes], Any] = bytes
    ) -> tuple[Response, Any]:
        """A success with what `read` makes of it, or a refusal of this very request with None."""
        failures, retry, health = 0, False, self._health
        while True:
            successes, began = health.successes, time.monotonic()
            outcome = await self._try(request, attempt, read)
            if not isinstance(outcome, _Failed):
                health.succeed()
                return outcome
            self._give_up_if_hopeless(outcome, health.fail(attempt, began, retry=retry))
            if failures >= self._retries:
                raise Outage(f"{self.name}: {outcome.complaint}")
            pause = min(FIRST_PAUSE * 2**failures, _LONGEST_PAUSE) * random.uniform(0.5, 1)
            with attempt.paused():
                await asyncio.sleep(outcome.wait + pause)
            # A server that throttles this call while it answers others is busy, not failing.
            failures += outcome.fault != "throttled" or health.successes == successes
            self.retried, retry = self.retried + 1, True

    def _give_up_if_hopeless(self, failed: _Failed, down: float | None) -> None:
        if halt := halt_for(failed.fault, self.name, failed.complaint, self.key_advice):
            self._halt = str(halt)
        elif failed.wait > _LONGEST_RETRY_AFTER:
            self._halt = f"{self.name} asks for a wait of {failed.wait:.0f} s ({failed.complaint})."
        elif down is not None and (failed.fault != "throttled" or down > _THROTTLED_SECONDS):
            self._halt = down_message(self.name, down, failed.complaint)
        if self._halt:
            raise Halt(self._halt)

    async def _try(
        self, request: Outgoing, attempt: Attempt, read: Callable[[bytes], Any]
    ) -> tuple[Response, Any] | _Failed:
        if request.timeout:
            request = request._replace(timeout=min(request.timeout, attempt.patience))
        if self._session is None:
            with attempt.paused():
                self._session = _open_session()
        await self._pace.enter(attempt)
        sent, outcome = time.monotonic(), None
        open_calls = attempt.in_flight if request.timeout else []
        open_calls.append(sent)
        try:
            if self._halt:
                raise Halt(self._halt)
            response = await self._exchange(self._session, request)
            outcome = response if isinstance(response, _Failed) else self._judge(response, read)
        finally:
            open_calls.remove(sent)
            throttled = isinstance(outcome, _Failed) and outcome.fault == "throttled"
            self._pace.leave(sent, throttled=throttled)
        if isinstance(outcome, _Failed):
            attempt.excuse(sent, time.monotonic())
        return outcome

    def _judge(
        self, response: Response, read: Callable[[bytes], Any]
    ) -> tuple[Response, Any] | _Failed:
        status, body = response.status, response.body
        if status < 300:
            try:
                return response, read(body)
            except Garbled:
                if (error := error_in(body)) is None:
                    return _Failed("transient", f"an unreadable reply, {complaint(status, body)}")
            fault = classify(status, str(error))
        else:
            fault = classify(status, body.decode(errors="replace"))
        if fault == "request" or status in self._final:
            return response, None
        return _Failed(fault, complaint(status, body), retry_after(response.headers))

    async def _exchange(
        self, session: "aiohttp.ClientSession", request: Outgoing
    ) -> Response | _Failed:
        import aiohttp

        sent = time.monotonic()
        try:
            async with session.request(
                request.method,
                request.url,
                data=request.body,
                headers=request.headers,
                proxy=self._proxy,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(request.timeout, sock_connect=_CONNECT_SECONDS),
            ) as reply:
                body = bytearray()
                while piece := await reply.content.readany():
                    body += piece
                    if len(body) > MAX_BODY_BYTES:
                        return _Failed("transient", f"a reply over {MAX_BODY_BYTES >> 20} MB")
                headers = {name.lower(): value for name, value in reply.headers.items()}
                return Response(reply.status, headers, bytes(body), time.monotonic() - sent)
        except TimeoutError:
            return _Failed("transient", f"no reply within {time.monotonic() - sent:.3g} s")
        except (aiohttp.ClientError, OSError) as error:
            said = str(error).replace(request.url, self.name)
            return _Failed("transient", clip(redact(f"{type(error).__name__}: {said}"), 300))

    @cached_property
    def _proxy(self) -> str | None:
        """Looked up once: aiohttp's `trust_env` would do it in a thread, for every request."""
        from urllib.request import getproxies, proxy_bypass

        parts = urlsplit(self._url)
        direct = parts.hostname in ("localhost", "127.0.0.1", "::1") or proxy_bypass(self.name)
        return None if direct else getproxies().get(parts.scheme)

    async def close(self) -> None:
        if self._session:
            await self._session.close()
        self._session = None


def _open_session() -> "aiohttp.ClientSession":
    import aiohttp

    # Without cookies, or one sample's session would leak into another's.
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
    )
