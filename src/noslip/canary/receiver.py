"""The OTLP/HTTP receiver, with health and Prometheus endpoints."""

import asyncio
import gzip
import hmac
import io
import ipaddress
import os
import zlib
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web

from noslip.canary.inbox import Arrival
from noslip.canary.options import ReceiverOptions
from noslip.canary.pipeline import Pipeline
from noslip.core.credentials import declare_secret
from noslip.core.errors import NoslipError, StorageError
from noslip.core.records import to_json
from noslip.traces.documents import decode
from noslip.traces.spans import Span, spans_from_json, spans_from_protobuf

_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_SHORTEST_TOKEN = 16
_BODIES_IN_FLIGHT = 8  # of the largest size; smaller ones may be more
_BODY_SECONDS = 60


class Address(NamedTuple):
    host: str
    port: int
    token: str | None


def read_address(listen: str, options: ReceiverOptions) -> Address:
    """Refuses, before anything is bound, to take traffic from other machines without a token."""
    host, _, port = listen.rpartition(":")
    if not (port.isdecimal() and len(port) <= 5 and int(port) < 2**16):
        raise NoslipError(f'--listen takes PORT or HOST:PORT, such as 4318, not "{listen}".')
    host = host.strip("[]") or "127.0.0.1"
    token = os.environ.get(options.token_env, "").strip()
    declare_secret(token)
    if not _is_loopback(host) and len(token) < _SHORTEST_TOKEN:
        raise NoslipError(
            f"Whoever can reach {host} could trigger a rollback, so it needs a token. Set "
            f"{options.token_env} to at least {_SHORTEST_TOKEN} random characters, and have "
            "exporters send it as `Authorization: Bearer TOKEN`."
        )
    return Address(host, int(port), token or None)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class _Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Receiver:
    def __init__(self, pipeline: Pipeline, warn: Callable[[str], None]) -> None:
        self._store, self._inbox, self._status = pipeline.store, pipeline.inbox, pipeline.status
        self._options, self._warn = pipeline.options.receiver, warn
        self._limit = int(self._options.max_body_mb * 2**20)
        self._token: str | None = None
        self._in_flight = 0  # bytes
        self._responses: Counter[int] = Counter()
        self._waiting: list[Arrival] = []  # for the next commit
        self._commit: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def serving(self, address: Address) -> AsyncIterator[str]:
        """Yields the address that exporters should use."""
        self._token = address.token
        app = web.Application()
        app.router.add_post("/v1/traces", self._export)
        app.router.add_get("/healthz", self._health)
        app.router.add_get("/metrics", self._metrics)
        runner = web.AppRunner(app, access_log=None, auto_decompress=False, shutdown_timeout=2)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, address.host, address.port).start()
            except OSError as error:
                place = f"{address.host}:{address.port}"
                raise NoslipError(f"Cannot listen on {place}: {error.strerror}.") from None
            host = f"[{address.host}]" if ":" in address.host else address.host
            yield f"http://{host}:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()

    async def _health(self, request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _metrics(self, request: web.Request) -> web.Response:
        if not self._has_token(request):
            return web.Response(status=401, headers={"WWW-Authenticate": "Bearer"})
        from noslip.canary.prometheus import CanaryMetrics

        metrics = CanaryMetrics(self._status(), self._responses, self._store.traffic.queue_bytes())
        body = metrics.exposition()
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4"})

    def _has_token(self, request: web.Request) -> bool:
        if self._token is None:
            return True
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        tokens = (text.encode(errors="replace") for text in (given.strip(), self._token))
        return scheme.lower() == "bearer" and hmac.compare_digest(*tokens)

    async def _export(self, request: web.Request) -> web.Response:
        kind = _PROTOBUF if request.content_type == _PROTOBUF else _JSON
        try:
            await self._accept(request)
        except _Refusal as refusal:
            self._responses[refusal.status] += 1
            self._warn(f"Refused a request with {refusal.status}: {refusal}")
            return _refuse(refusal.status, str(refusal), kind)
        self._responses[200] += 1
        return web.Response(body=b"" if kind == _PROTOBUF else b"{}", content_type=kind)

    async def _accept(self, request: web.Request) -> None:
        if not self._has_token(request):
            raise _Refusal(401, "send the token as `Authorization: Bearer TOKEN`.")
        if "Origin" in request.headers:  # any page that a developer opens can post to loopback
            raise _Refusal(403, "web pages may not send traces.")
        if request.content_type not in (_PROTOBUF, _JSON):
            raise _Refusal(415, f"the Content-Type must be {_PROTOBUF} or {_JSON}.")
        encoding = request.headers.get("Content-Encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "deflate"):
            raise _Refusal(415, "compress with gzip or deflate, or not at all.")
        if self._store.traffic.queue_bytes() >= self._options.max_queue_mb * 2**20:
            raise _Refusal(429, "the queue is full. Grading is behind: lower canary.rate.")
        body = self._decompressed(await self._read(request), encoding)
        self._waiting += list(self._inbox.from_spans(_spans(body, request.content_type)))
        self._commit = self._commit or asyncio.create_task(self._save())
        try:
            await asyncio.shield(self._commit)
        except StorageError as error:
            raise _Refusal(503, f"the traces could not be stored: {error}.") from None

    async def _save(self) -> None:
        """Requests that arrive while one commit waits for the disk share the next."""
        arrivals, self._waiting, self._commit = self._waiting, [], None
        with self._store.durable_transaction():
            self._inbox.put(arrivals, shuffle=True)

    def _too_large(self) -> _Refusal:
        return _Refusal(
            413, f"the body is over {self._options.max_body_mb:g} MB. Send less at once."
        )

    async def _read(self, request: web.Request) -> bytes:
        if (request.content_length or 0) > self._limit:
            raise self._too_large()
        body = bytearray()
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                async for chunk in request.content.iter_any():
                    body += chunk
                    self._in_flight += len(chunk)
                    if len(body) > self._limit:
                        raise self._too_large()
                    if self._in_flight > _BODIES_IN_FLIGHT * self._limit:
                        raise _Refusal(429, "too many large requests are arriving at once.")
        except (TimeoutError, ConnectionError):
            raise _Refusal(408, "the body did not arrive.") from None
        finally:
            self._in_flight -= len(body)
        return bytes(body)

    def _decompressed(self, body: bytes, encoding: str) -> bytes:
        try:
            if encoding == "gzip":
                body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(self._limit + 1)
            elif encoding == "deflate":
                stream = zlib.decompressobj()
                body = stream.decompress(body, self._limit + 1)
                if not stream.eof and len(body) <= self._limit:
                    raise EOFError
        except (OSError, EOFError, zlib.error):
            raise _Refusal(400, f"the body is not valid {encoding}.") from None
        if len(body) > self._limit:
            raise self._too_large()
        return body


def _spans(body: bytes, kind: str) -> list[Span]:
    try:
        if kind == _PROTOBUF:
            return spans_from_protobuf(body)
        document = decode(body)
        return [] if document == {} else spans_from_json(document)
    except ImportError:
        raise _Refusal(415, "protobuf needs an extra: pip install 'noslip[otel]'.") from None
    except ValueError as error:
        raise _Refusal(400, f"the body is not JSON ({getattr(error, 'msg', error)}).") from None
    except NoslipError as error:
        raise _Refusal(400, str(error)) from None


def _refuse(status: int, message: str, kind: str) -> web.Response:
    """OTLP wants a google.rpc.Status, whose second field is the message."""
    short = message.encode("ascii", "replace")[:127]  # so that its length fits one byte
    body = bytes([0x12, len(short)]) + short if kind == _PROTOBUF else to_json({"message": message})
    headers = {"Retry-After": "5"} if status in (429, 503) else {}
    headers |= {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return web.Response(status=status, body=body, content_type=kind, headers=headers)
