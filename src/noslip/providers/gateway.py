"""The one way to a model, for noslip's own calls and an agent's: cache, budget, then the wire."""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from noslip.core.errors import Halt
from noslip.core.records import ModelCall, to_json
from noslip.providers import prices
from noslip.providers.attempt import Attempt
from noslip.providers.budget import Budget
from noslip.providers.cache import Cache, CacheEntry
from noslip.providers.chat import Decoded, Usage
from noslip.providers.endpoint import Endpoint, Outgoing, Response
from noslip.providers.options import Price
from noslip.providers.wire import Garbled, Wire


@dataclass(frozen=True)
class Call:
    endpoint: Endpoint
    wire: Wire
    url: str
    headers: Mapping[str, str]
    body: dict[str, Any]
    timeout: float
    prices: Mapping[str, Price]  # those that the config gives, by the model's name
    priced: bool = False  # a dollar limit rests on it, beside the run's
    routing: tuple[str, ...] = ()  # the config's headers, by which a gateway may pick the answer

    @property
    def model(self) -> str:
        return str(self.body.get("model") or "")

    @property
    def alias(self) -> tuple[str, str]:
        """What the provider resolves to a version."""
        return self.url, self.model


class Answered(NamedTuple):
    response: Response
    decoded: Decoded | None = None  # None when the server refused this very request
    call: ModelCall | None = None


class Gateway:
    def __init__(self, root: Path) -> None:
        self.cache, self.budget = Cache(root), Budget()
        self.served: dict[tuple[str, str], str] = {}  # by alias, as seen live in this run
        self._checks: dict[tuple[str, str], asyncio.Lock] = defaultdict(asyncio.Lock)
        self._checked: set[tuple[str, str]] = set()
        self._charged: set[bytes] = set()

    async def exchange(self, call: Call, attempt: Attempt) -> Answered:
        if not attempt.journal or attempt.held_out:
            return await self.live(call, attempt)
        key = _key(call, attempt)
        entry = self.cache.get(key) if attempt.reuse or attempt.again else None
        answered = None
        if entry and entry.call and attempt.again and entry.journal == attempt.journal:
            if replayed := _replay(call, entry, entry.call, attempt):  # this run's own evidence
                self._charge_once(key, entry.call)
                return replayed
        elif entry and entry.call and attempt.reuse:
            answered = await self._check_version(call, entry.call, attempt)
            if self.served.get(call.alias) == entry.call.model and (
                replayed := _replay(call, entry, replace(entry.call, cached=True), attempt)
            ):
                attempt.side_usd += (answered and answered.call and answered.call.cost_usd) or 0.0
                return replayed
        answered = answered or await self.live(call, attempt)
        if answered.call:
            response = answered.response
            began = max(0.0, attempt.latency() - response.seconds)
            kind = response.headers.get("content-type", "application/json")
            entry = CacheEntry(
                response.body, attempt.journal, began, response.seconds, answered.call, kind
            )
            self.cache.put(key, entry)
            self._charged.add(key)
        return answered

    async def _check_version(
        self, call: Call, kept: ModelCall, attempt: Attempt
    ) -> Answered | None:
        """The run's first hit goes live all the same, to learn what the alias stands for now."""
        if call.alias in self.served:
            return None
        lock = self._checks[call.alias]
        with attempt.paused():
            await lock.acquire()
        try:
            if call.alias in self._checked:  # if that failed, all go live, and not one by one
                return None
            self._checked.add(call.alias)
            answered = await self.live(call, attempt, kept)
            if answered.call and answered.call.model == kept.model:
                attempt.delay += answered.response.seconds
            return answered
        finally:
            lock.release()

    def _charge_once(self, key: bytes, call: ModelCall) -> None:
        if key not in self._charged:  # it was paid for before the run was resumed
            self._charged.add(key)
            self.budget.charge(call.cost_usd or 0.0, call.input_tokens + call.output_tokens)

    async def live(self, call: Call, attempt: Attempt, like: ModelCall | None = None) -> Answered:
        """`like` is an earlier answer to the same request."""
        request = Outgoing(call.url, call.headers, to_json(call.body), call.timeout)
        read = partial(call.wire.read, streamed=bool(call.body.get("stream")))
        usd, tokens = 0.0, 0
        with attempt.paused():
            if like is None:
                prices.prepare(call.model, call.prices)
            await self.budget.open_call()
        try:
            async with self.budget.in_time():
                response, decoded = await call.endpoint.send(request, attempt, read)
            if decoded is None:
                return Answered(response)
            served = self.served[call.alias] = decoded.model or call.model
            made = _priced(call, served, decoded.usage, like)
            usd, tokens = made.cost_usd or 0.0, made.input_tokens + made.output_tokens
        finally:
            self.budget.close_call(usd, tokens)
        counts_usd = self.budget.limits.usd or call.priced
        if decoded.usage is None and (counts_usd or self.budget.limits.tokens):
            raise Halt(f"{call.endpoint.name} reports no token counts, so no budget can hold.")
        if made.cost_usd is None and counts_usd:
            raise Halt(unpriced(call.model))
        return Answered(response, decoded, made)


def unpriced(model: str) -> str:
    return (
        f'No price is known for "{model}", so a dollar budget cannot hold. Give it one under '
        "`models`, in dollars for a million tokens: price: {input: 2.5, output: 10}."
    )


def _priced(call: Call, served: str, usage: Usage | None, like: ModelCall | None) -> ModelCall:
    if usage is None:
        return ModelCall(served)
    made = ModelCall(served, usage.input, usage.output, usage.cache_read)
    if like and like.cost_usd is not None and replace(like, cost_usd=None) == made:
        return like  # which spares a cached run the price list
    return replace(made, cost_usd=prices.cost(usage, (served, call.model), call.prices))


def _key(call: Call, attempt: Attempt) -> bytes:
    """The same request twice in a sample, as in a vote, is two calls with two answers."""
    features = [value for name, value in call.headers.items() if name.lower().endswith("-beta")]
    request = to_json(
        [call.url, [*features, *call.routing], call.body, attempt.case, attempt.repeat]
    )
    key = hashlib.sha256(request).digest()
    while key in attempt.keys:
        key = hashlib.sha256(key).digest()
    attempt.keys.append(key)
    return key


def _replay(call: Call, entry: CacheEntry, made: ModelCall, attempt: Attempt) -> Answered | None:
    try:
        decoded = call.wire.read(entry.body, streamed=bool(call.body.get("stream")))
    except Garbled:
        return None
    attempt.replayed.append((entry.began, entry.began + entry.seconds))
    return Answered(Response(200, {"content-type": entry.content_type}, entry.body), decoded, made)
