"""The one HTTP client, and the retry policy for services: alerts, rollbacks and GitHub.

Models and HTTP agents have another policy over the same client, in `providers.endpoint`.
"""

import asyncio
import math
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote, urlsplit

import msgspec

from noslip import __version__
from noslip.core.credentials import declare_secret
from noslip.core.errors import NoslipError
from noslip.core.masking import redact
from noslip.core.text import clip

T = TypeVar("T")

MAX_BODY_BYTES = 32 * 2**20  # a page of 100 full-size GitHub comments fits
RETRY_PAUSES: tuple[float, ...] = (1, 4, 15)  # seconds before each further try at a service
CREDENTIAL_FIELD = re.compile(r"(?:key|token|secret|pass|password|auth|sig|signature)$", re.I)
_CREDENTIAL_HEADER = re.compile(r"auth|key|token|secret|password|cookie", re.I)
_CONNECT_SECONDS = 10
_SERVICE_SECONDS = 15  # for one try
_LONGEST_RETRY_AFTER = 60


class HttpRequest(NamedTuple):
    url: str
    headers: Mapping[str, str]
    body: bytes | None
    timeout: float | None = None  # None leaves the time limit to the caller
    method: str = "POST"
    key_advice: str | None = None  # what to tell the user if the server refuses the credentials


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]  # names in lower case
    body: bytes  # reading stops once it is over MAX_BODY_BYTES
    seconds: float = 0.0


class HttpError(NoslipError):
    """A request failed. The message never holds the URL, which may be a credential."""

    exit_code = 3

    def __init__(
        self, message: str, response: Response | None = None, *, transient: bool = False
    ) -> None:
        super().__init__(message)
        self.response, self.transient = response, transient
        self.detail = message  # may name the host


class HttpClient:
    """A pool of connections to one server. Making the first imports aiohttp, which is slow."""

    def __init__(self, url: str) -> None:
        from urllib.request import getproxies, proxy_bypass

        import aiohttp

        # Looked up once: aiohttp's `trust_env` would do it in a thread, for every request.
        parts = urlsplit(url)
        direct = parts.hostname in ("localhost", "127.0.0.1", "::1") or proxy_bypass(host_of(url))
        self._proxy = None if direct else getproxies().get(parts.scheme)
        # Without cookies, or one sample's session would leak into another's.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
        )

    async def send(self, request: HttpRequest) -> Response:
        """One try. Raises `HttpError` if no response came."""
        import aiohttp

        sent = time.monotonic()
        try:
            async with self._session.request(
                request.method,
                request.url,
                data=request.body,
                headers=request.headers,
                proxy=self._proxy,
                # A redirect would carry a key elsewhere, or turn a POST into a GET that succeeds.
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(request.timeout, sock_connect=_CONNECT_SECONDS),
            ) as reply:
                body = bytearray()
                while len(body) <= MAX_BODY_BYTES and (chunk := await reply.content.readany()):
                    body += chunk
                headers = {name.lower(): value for name, value in reply.headers.items()}
                return Response(reply.status, headers, bytes(body), time.monotonic() - sent)
        except TimeoutError:
            waited = time.monotonic() - sent
            raise HttpError(f"no reply within {waited:.3g} s", transient=True) from None
        except (aiohttp.ClientError, OSError) as error:
            kind, text = type(error).__name__, str(error).replace(request.url, host_of(request.url))
            invalid = isinstance(error, ValueError)  # the URL, or the server's certificate
            failure = HttpError(f"the connection failed ({kind}).", transient=not invalid)
            failure.detail = clip(redact(f"{kind}: {text}"), 300)
            raise failure from None

    async def aclose(self) -> None:
        await self._session.close()


async def post_json(url: str, payload: Any, headers: Mapping[str, str] | None = None) -> None:
    """Raises `HttpError` unless the service took it, after retries."""
    await with_retries(lambda: request_json("POST", url, payload, headers))


async def request_json(
    method: str, url: str, payload: Any = None, headers: Mapping[str, str] | None = None
) -> Response:
    """One try at a service. Raises `HttpError` unless it succeeds."""
    from yarl import URL

    body = None if payload is None else msgspec.json.encode(payload)
    usual = {"Content-Type": "application/json", "User-Agent": f"noslip/{__version__}"}
    request = HttpRequest(url, usual | dict(headers or {}), body, _SERVICE_SECONDS, method)
    try:
        async with aclosing(HttpClient(url)) as client:
            response = await client.send(request)
    except ValueError:
        raise HttpError("the address or a header is not valid.") from None
    if 200 <= (status := response.status) < 300:
        return response
    text = redact(response.body[:2000].decode(errors="replace"))
    if len(URL(url).path) > 1:  # a webhook's path is its credential, and servers echo it
        text = text.replace(URL(url).raw_path_qs, "")
    throttled = status == 403 and "retry-after" in response.headers  # GitHub's way
    transient = status in (408, 429) or status >= 500 or throttled
    raise HttpError(f"HTTP {status} {clip(text, 200)}".strip(), response, transient=transient)


async def with_retries(operation: Callable[[], Awaitable[T]]) -> T:
    """Repeat the operation while it raises a transient `HttpError`."""
    pauses = iter(RETRY_PAUSES)
    while True:
        try:
            return await operation()
        except HttpError as error:
            if not error.transient or (pause := next(pauses, None)) is None:
                error.transient = False  # or an enclosing loop would multiply the tries
                raise
            headers = error.response.headers if error.response else {}
        await asyncio.sleep(min(retry_after(headers, default=pause), _LONGEST_RETRY_AFTER))


def retry_after(headers: Mapping[str, str], default: float = 0.0) -> float:
    """The seconds that the server asks us to wait."""
    for name, unit in (("retry-after-ms", 1e-3), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                return max(0.0, seconds)
    from email.utils import parsedate_to_datetime

    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return default


def host_of(url: str) -> str:
    """With its port, and without credentials."""
    return urlsplit(url).netloc.rpartition("@")[2]


def check_url(url: str) -> str:
    """Returns the URL if it is valid, and declares the credentials in it as secrets."""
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


def is_credential_header(name: str) -> bool:
    return bool(_CREDENTIAL_HEADER.search(name)) and name.lower() != "idempotency-key"


def declare_credentials(headers: dict[str, str]) -> None:
    """Declare those among the headers as secrets, since a server may echo them in an error."""
    for name, value in headers.items():
        if is_credential_header(name):
            declare_secret(value.rpartition(" ")[2])
