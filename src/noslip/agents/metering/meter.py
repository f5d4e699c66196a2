"""Sends a metered agent's requests through the gateway, and records them in its trace."""

import asyncio
import contextvars
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from noslip.agents.base import LiveOptions
from noslip.agents.trial import Trial
from noslip.core.errors import Halt, Outage
from noslip.core.http import HttpRequest, Response, declare_credentials, is_credential_header
from noslip.core.records import ToolCall, to_json
from noslip.providers import Models, prices
from noslip.providers.adapters import format_at, misdirected
from noslip.providers.adapters.base import loads
from noslip.providers.endpoint import Endpoint, redirected
from noslip.providers.gateway import ModelRequest
from noslip.providers.models import ModelOptions
from noslip.traces.messages import parse_arguments, tool_results

_SDK_TIMEOUT = 600  # seconds, in both official SDKs
# These describe one connection or one encoding of the body, and the gateway has its own.
_OWN_HEADERS = frozenset(
    ["host", "connection", "content-length", "transfer-encoding", "accept-encoding", "expect"]
)
_SAMPLE_ENDED = Response(
    400,
    {"content-type": "application/json", "x-should-retry": "false"},
    to_json({"error": {"type": "noslip", "message": "noslip has ended this sample."}}),
)


class Meter:
    def __init__(self, models: Models, options: LiveOptions) -> None:
        self._models, self._priced = models, options.budget.usd is not None
        self._endpoints: dict[tuple[str, str], Endpoint] = {}
        # Loaded later, these would count as latency in the first samples.
        import_module("aiohttp")
        if not models.prices:
            prices.prepare("", {})

    @contextmanager
    def relaying(self, trial: Trial) -> Iterator[None]:
        """Until the block ends, any thread may hand a request to `trial.relay`."""
        loop = asyncio.get_running_loop()
        pending: list[Future[Response]] = []
        unanswered: dict[str, int] = {}

        def relay(request: HttpRequest) -> Future[Response]:
            work = self._forward(request, trial, unanswered)
            # In an empty context: the agent's frozen clock is not the gateway's.
            pending.append(contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, loop))
            return pending[-1]

        trial.relay = relay
        try:
            yield
        finally:
            trial.relay = None
            for future in pending:
                future.cancel()

    async def _forward(
        self, request: HttpRequest, trial: Trial, unanswered: dict[str, int]
    ) -> Response:
        """An outage ends the sample, or the agent's apology for it would be graded."""
        try:
            if not trial.stopped:
                response = await self._exchange(request, trial, unanswered)
                if 300 <= response.status < 400 and "location" in response.headers:
                    raise redirected(urlsplit(request.url).hostname or "", response)
                trial.enforce_budget()
                return _SAMPLE_ENDED if trial.stopped else response
        except (Halt, Outage) as error:
            trial.stop(error)
        return _SAMPLE_ENDED

    async def _exchange(
        self, request: HttpRequest, trial: Trial, unanswered: dict[str, int]
    ) -> Response:
        headers = {
            k.lower(): v for k, v in request.headers.items() if k.lower() not in _OWN_HEADERS
        }
        declare_credentials(headers)
        wire, body = format_at(urlsplit(request.url).path), None
        with suppress(ValueError, RecursionError):
            body = loads(request.body or b"") if wire and request.method == "POST" else None
        model = wire.model_of(request.url, body) if wire and isinstance(body, dict) else ""
        endpoint, timeout = self._route(request.url, model, headers)
        request = request._replace(headers=headers, timeout=timeout)
        if wire is None or not isinstance(body, dict):
            return (await endpoint.send(request, trial.attempt))[0]

        _note_results(wire.messages_of(body), trial, unanswered)
        counted, models = wire.with_usage(body), self._models
        call = ModelRequest(endpoint, wire, request, counted or body, models.prices, self._priced)
        response, decoded, made = await models.gateway.exchange(call, trial.attempt)
        if decoded is None or made is None:
            return response
        trial.trace.model_calls.append(made)
        for asked in decoded.tool_requests:
            unanswered[asked.id] = len(trial.trace.requested)
            trial.trace.requested.append(ToolCall(asked.name, asked.arguments))
        return response._replace(body=wire.without_usage(response.body)) if counted else response

    def _route(self, url: str, model: str, headers: dict[str, str]) -> tuple[Endpoint, float]:
        """An entry of `models` with this model's name gives its retries, rate and timeout."""
        entry = next((options for options in self._models.options if options.model == model), None)
        place = urlsplit(url).netloc, model
        if place not in self._endpoints:
            endpoint = Endpoint(url, entry or ModelOptions(model=model))
            self._endpoints[place] = self._models.register_endpoint(endpoint)
        timeout = entry.timeout if entry else _SDK_TIMEOUT
        with suppress(KeyError, ValueError):  # the client's own timeout, if it set one
            if (requested := float(headers["x-stainless-read-timeout"])) != _SDK_TIMEOUT:
                timeout = requested
        return self._endpoints[place], timeout


def without_default_keys(request: HttpRequest) -> HttpRequest:
    """An SDK that is given an address and no key falls back on the provider's.

    Call it in the agent's process: a worker may have loaded variables that noslip lacks.
    """
    headers, advice = dict(request.headers), None
    for name, value in request.headers.items():
        key = value.rpartition(" ")[2] if is_credential_header(name.lower()) else ""
        if provider := misdirected(key, request.url):
            del headers[name]
            advice = (
                f"{provider.key_withheld_message()} Set that to this server, or give the agent's "
                "client a key of its own."
            )
    return request._replace(headers=headers, key_advice=advice)


def _note_results(messages: Any, trial: Trial, unanswered: dict[str, int]) -> None:
    """What a tool returned shows in the agent's next request."""
    if unanswered and isinstance(messages, list):
        calls = trial.trace.requested
        results = tool_results([message for message in messages if isinstance(message, dict)])
        for call_id in results.keys() & unanswered.keys():
            (result, error), index = results[call_id], unanswered.pop(call_id)
            calls[index] = replace(
                calls[index], result=result and parse_arguments(result), error=error
            )


def client_headers(response: Response) -> dict[str, str]:
    """The headers that still hold for the body as the gateway read it."""
    stale = _OWN_HEADERS | {"content-encoding"}
    return {name: value for name, value in response.headers.items() if name not in stale}
