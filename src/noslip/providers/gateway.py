"""Every model call, noslip's own or an agent's, goes through here: cache, budget, then endpoint."""

import asyncio
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from noslip.core.errors import Halt
from noslip.core.http import HttpRequest, Response
from noslip.core.records import ModelCall, to_json
from noslip.providers import prices
from noslip.providers.adapters.base import AnyFormat, Json, UnreadableResponse
from noslip.providers.attempt import Attempt
from noslip.providers.budget import Budget
from noslip.providers.chat import Decoded, Usage
from noslip.providers.endpoint import Endpoint
from noslip.providers.prices import Price
from noslip.store.cache import Cache, CacheEntry


class ModelRequest(NamedTuple):
    endpoint: Endpoint
    wire: AnyFormat
    http: HttpRequest  # `body` takes the place of its body
    body: Json
    prices: Mapping[str, Price]  # those that the config gives, by the model's name
    needs_price: bool = False  # for a sample's dollar budget, even if the run has none
    routing: tuple[str, ...] = ()  # the config's headers, by which a gateway may pick the answer

    @property
    def model(self) -> str:
        return self.wire.model_of(self.http.url, self.body)

    @property
    def alias(self) -> tuple[str, str]:
        """The URL and model name, which the provider resolves to a version."""
        return self.http.url, self.model

    def read(self, response: bytes) -> Decoded:
        return self.wire.read(response, streamed=self.wire.is_streamed(self.http.url, self.body))


class ModelResponse(NamedTuple):
    http: Response
    decoded: Decoded | None = None  # None when the server rejected this one request
    call: ModelCall | None = None


class Gateway:
    def __init__(self, root: Path) -> None:
        self.cache, self.budget = Cache(root), Budget()
        self.served: dict[tuple[str, str], str] = {}  # by alias, as seen live in this run
        self._version_checked: dict[tuple[str, str], asyncio.Event] = {}
        self._charged: set[bytes] = set()

    async def exchange(self, request: ModelRequest, attempt: Attempt) -> ModelResponse:
        """From the cache if the attempt allows it, and else live."""
        scope = attempt.cache
        if not scope.journal or request.wire.is_stateful(request.body):
            return await self.live(request, attempt)
        key = _cache_key(request, attempt)
        entry = self.cache.get(key) if scope.reuse or scope.resumed else None
        fresh = None
        if entry and entry.call and scope.resumed and entry.journal == scope.journal:
            # This run paid for it before it was interrupted, so it is not marked as cached.
            if replayed := _replay(request, entry, entry.call, attempt):
                self._charge_once(key, entry.call)
                return replayed
        elif entry and entry.call and scope.reuse:
            fresh = await self._check_version(request, entry.call, attempt)
            if self.served.get(request.alias) == entry.call.model and (
                replayed := _replay(request, entry, replace(entry.call, cached=True), attempt)
            ):
                attempt.overhead_usd += (fresh and fresh.call and fresh.call.cost_usd) or 0.0
                return replayed
        http, _, call = fresh = fresh or await self.live(request, attempt)
        if call:
            began = max(0.0, attempt.clock.latency() - http.seconds)
            kind = http.headers.get("content-type", "application/json")
            entry = CacheEntry(http.body, scope.journal, began, http.seconds, call, kind)
            self.cache.put(key, entry)
            self._charged.add(key)
        return fresh

    async def _check_version(
        self, request: ModelRequest, cached: ModelCall, attempt: Attempt
    ) -> ModelResponse | None:
        """The run's first cache hit is sent anyway, to learn what the alias stands for now."""
        if request.alias in self.served:
            return None
        if checked := self._version_checked.get(request.alias):
            with attempt.clock.paused():
                await checked.wait()
            return None  # if that check failed, all go live at once
        checked = self._version_checked[request.alias] = asyncio.Event()
        try:
            fresh = await self.live(request, attempt, cached)
            if fresh.call and fresh.call.model == cached.model:
                attempt.clock.delay += fresh.http.seconds
            return fresh
        finally:
            checked.set()

    def _charge_once(self, key: bytes, call: ModelCall) -> None:
        if key not in self._charged:
            self._charged.add(key)
            self.budget.charge(call.cost_usd or 0.0, call.input_tokens + call.output_tokens)

    async def live(
        self, request: ModelRequest, attempt: Attempt, earlier: ModelCall | None = None
    ) -> ModelResponse:
        """`earlier` is a cached answer to the same request."""
        http = request.http._replace(body=to_json(request.body))
        usd, tokens = 0.0, 0
        with attempt.clock.paused():
            if earlier is None:
                prices.prepare(request.model, request.prices)
            await self.budget.open_call()
        try:
            async with self.budget.time_limit():
                response, decoded = await request.endpoint.send(http, attempt, request.read)
            if decoded is None:
                return ModelResponse(response)
            served = self.served[request.alias] = decoded.model or request.model
            call = _priced_call(request, served, decoded.usage, earlier)
            usd, tokens = call.cost_usd or 0.0, call.input_tokens + call.output_tokens
        finally:
            self.budget.close_call(usd, tokens)
        counts_usd = self.budget.limits.usd or request.needs_price
        if decoded.usage is None and (counts_usd or self.budget.limits.tokens):
            raise Halt(f"{request.endpoint.name} reports no token counts, so no budget can hold.")
        if call.cost_usd is None and counts_usd:
            raise Halt(prices.no_price_message(request.model))
        return ModelResponse(response, decoded, call)


def _priced_call(
    request: ModelRequest, served: str, usage: Usage | None, earlier: ModelCall | None
) -> ModelCall:
    if usage is None:
        return ModelCall(served)
    call = ModelCall(served, usage.input, usage.output, usage.cache_read)
    if earlier and earlier.cost_usd is not None and replace(earlier, cost_usd=None) == call:
        return earlier  # so that a cached run need not load the price list
    return replace(call, cost_usd=prices.cost(usage, (served, request.model), request.prices))


def _cache_key(request: ModelRequest, attempt: Attempt) -> bytes:
    """The same request twice in a sample, as in a vote, is two calls with two answers."""
    http = request.http
    features = [value for name, value in http.headers.items() if name.lower().endswith("-beta")]
    parts = [http.url, [*features, *request.routing], request.body, attempt.case, attempt.repeat]
    key = hashlib.sha256(to_json(parts)).digest()
    while key in attempt.cache.keys:
        key = hashlib.sha256(key).digest()
    attempt.cache.keys.append(key)
    return key


def _replay(
    request: ModelRequest, entry: CacheEntry, call: ModelCall, attempt: Attempt
) -> ModelResponse | None:
    try:
        decoded = request.read(entry.body)
    except UnreadableResponse:
        return None
    attempt.clock.replayed.append((entry.began, entry.began + entry.seconds))
    http = Response(200, {"content-type": entry.content_type}, entry.body)
    return ModelResponse(http, decoded, call)
