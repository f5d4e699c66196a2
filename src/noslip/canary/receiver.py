"""The OTLP/HTTP receiver, with health and Prometheus endpoints."""

import asyncio
import gzip
import hmac
import io
import zlib
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from noslip.canary.inbox import Arrival
from noslip.canary.options import Address
from noslip.canary.pipeline import Pipeline
from noslip.core.errors import NoslipError, StorageError
from noslip.core.records import to_json
from noslip.core.text import visible
from noslip.store.canary.results import CanaryStatus
from noslip.traces.documents import decode
from noslip.traces.spans import Span, spans_from_json, spans_from_protobuf

_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_BODIES_IN_FLIGHT = 8  # of the largest size; smaller ones may be more
_BODY_SECONDS = 60
_VERDICTS = ("pass", "inconclusive", "error", "fail")
_RETRY = {"Retry-After": "5"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: _RETRY, 503: _RETRY}


@dataclass
class _Refusal(Exception):
    status: int
    message: str

    def response(self, kind: str) -> web.Response:
        """OTLP wants a google.rpc.Status, whose second field is the message."""
        body = to_json({"message": self.message})
        if kind == _PROTOBUF:
            short = self.message.encode("ascii", "replace")[:127]  # so that its length fits a byte
            body = bytes([0x12, len(short)]) + short
        headers = _HEADERS.get(self.status)
        return web.Response(status=self.status, body=body, content_type=kind, headers=headers)


class Receiver:
    def __init__(self, pipeline: Pipeline, address: Address) -> None:
        self._store, self._inbox, self._status = pipeline.store, pipeline.inbox, pipeline.status
        self._options, self._warn, self._address = pipeline.options.receiver, pipeline.warn, address
        self._limit = int(self._options.max_body_mb * 2**20)
        self._in_flight = 0  # bytes
        self._responses: Counter[int] = Counter()
        self._waiting: list[Arrival] = []  # for the next commit
        self._commit: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        """Yields the address that exporters should use."""
        host, port, _ = self._address
        app = web.Application()
        app.router.add_post("/v1/traces", self._export)
        app.router.add_get("/healthz", self._health)
        app.router.add_get("/metrics", self._metrics)
        runner = web.AppRunner(app, access_log=None, auto_decompress=False, shutdown_timeout=2)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, host, port).start()
            except OSError as error:
                raise NoslipError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
            yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()

    async def _health(self, request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _metrics(self, request: web.Request) -> web.Response:
        if not self._has_token(request):
            return web.Response(status=401, headers=_HEADERS[401])
        metrics = _Metrics(self._status(), self._responses, self._store.traffic.queue_bytes())
        return web.Response(body=generate_latest(metrics), content_type="text/plain; version=0.0.4")

    def _has_token(self, request: web.Request) -> bool:
        if self._address.token is None:
            return True
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        tokens = (text.encode(errors="replace") for text in (given.strip(), self._address.token))
        return scheme.lower() == "bearer" and hmac.compare_digest(*tokens)

    async def _export(self, request: web.Request) -> web.Response:
        kind = _PROTOBUF if request.content_type == _PROTOBUF else _JSON
        try:
            await self._accept(request)
        except _Refusal as refusal:
            self._responses[refusal.status] += 1
            self._warn(f"Refused a request with {refusal.status}: {refusal.message}")
            return refusal.response(kind)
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
        limit = self._options.max_body_mb
        return _Refusal(413, f"the body is over {limit:g} MB. Send less at once.")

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


@dataclass
class _Metrics(Collector):
    """The canary's status, for Prometheus."""

    status: CanaryStatus
    responses: Mapping[int, int]  # by HTTP status
    queue_bytes: float

    def collect(self) -> Iterator[Metric]:
        status, family, new = self.status, self._family, self.status.deployment or ""
        verdicts = {name: name == status.verdict for name in _VERDICTS}
        estimates = {
            gate.title: gate.estimate for gate in status.gates if gate.estimate is not None
        }
        yield family("verdict", "1 for the present verdict.", verdicts, "verdict", deployment=new)
        yield family("gate_estimate", "A level, or a change.", estimates, "gate", deployment=new)
        yield family("conversations_total", "Conversations sampled.", status.graded, "deployment")
        yield family("traces_total", "Traces, and what became of them.", status.traces, "outcome")
        yield family("requests_total", "Export requests since the start.", self.responses, "code")
        yield family("queue_bytes", "Traffic that waits to be graded.", {"": self.queue_bytes})
        yield family("queued_failures", "Failures that wait for the dataset.", {"": status.queued})
        yield family("spent_today_usd", "What judges have cost today.", {"": status.spent_usd})

    def _family(
        self, name: str, meaning: str, values: Mapping[Any, float], by: str = "", **fixed: str
    ) -> Metric:
        """`values` are keyed by the label `by`. Without it there is only one."""
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        fixed["suite"] = self.status.suite
        family = kind(f"noslip_canary_{name}", meaning, labels=[*fixed, by] if by else [*fixed])
        for label, value in values.items():
            texts = [*fixed.values(), str(label)] if by else fixed.values()
            family.add_metric([visible(text) for text in texts], value)
        return family
