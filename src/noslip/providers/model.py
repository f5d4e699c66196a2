"""One of the config's models."""

import asyncio
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from noslip.core.credentials import declare_secret
from noslip.core.errors import AgentFailed, Halt, NoslipError, Outage
from noslip.core.records import ModelCall
from noslip.providers import keys, prices
from noslip.providers.attempt import Attempt, current_attempt
from noslip.providers.chat import ChatRequest, Decoded, Reply, Usage
from noslip.providers.endpoint import Endpoint, expand_url, redirected
from noslip.providers.faults import complaint
from noslip.providers.gateway import Answered, Call, Gateway
from noslip.providers.options import ModelOptions, expand_headers, plain_headers
from noslip.providers.wire import (
    COMPLETIONS,
    EMBEDDINGS,
    MESSAGES,
    RESPONSES,
    Wire,
    anthropic,
    completions,
    responses,
)

_ENCODERS = {COMPLETIONS: completions.encode, RESPONSES: responses.encode}
_ENCODERS[MESSAGES] = anthropic.encode
_PROBE = "Reply with OK."


class Rejected(AgentFailed):
    """The provider refused this very request, such as one that is too long for the model."""


class Model:
    def __init__(self, name: str, options: ModelOptions, gateway: Gateway) -> None:
        self.name, self.model, self.options = name, options.model, options
        self._gateway = gateway
        self._prices = {self.model: options.price} if options.price else {}
        self._wire = RESPONSES if options.api == "responses" else COMPLETIONS
        if options.provider == "anthropic":
            self._wire = MESSAGES
        self._key_variable = options.api_key_env or keys.key_variable(options.provider)
        self._probing = asyncio.Lock()
        self._urls: dict[str, str] = {}
        self.endpoint: Endpoint | None = None  # once it has been called
        declare_secret(os.environ.get(self._key_variable, "").strip())

    async def chat(self, request: ChatRequest) -> Reply:
        """Raises `Unavailable` after the retries, and `Halt` when the run must stop."""
        call = self._chat_call(request)
        said, made = self._accepted(await self._gateway.exchange(call, current_attempt()))
        return Reply(
            text=said.text,
            call=made,
            tool_requests=said.tool_requests,
            refusal=said.refusal,
            cut_off=said.cut_off,
            unfinished=said.unfinished,
            native=said.native,
        )

    async def embed(self, texts: Sequence[str]) -> tuple[list[list[float]], ModelCall]:
        call = self._embedding_call(texts)
        said, made = self._accepted(await self._gateway.exchange(call, current_attempt()))
        if len(said.vectors) != len(texts):
            raise Outage(f"{self.model} gave {len(said.vectors)} vectors for {len(texts)} texts")
        return said.vectors, made

    async def served_version(self, *, embedding: bool = False) -> str:
        """What the provider serves under this name now. It costs at most one small call a run."""
        if embedding or "embed" in self.model.lower():
            call = self._embedding_call([_PROBE])
        else:
            call = self._chat_call(ChatRequest(messages=[{"role": "user", "content": _PROBE}]))
        async with self._probing:
            if call.alias not in self._gateway.served:
                try:
                    self._accepted(await self._gateway.live(call, Attempt()))
                except Rejected as error:
                    raise Halt(f'The model "{self.name}" cannot be used: {error}') from None
        return self._gateway.served[call.alias]

    @property
    def has_price(self) -> bool:
        return prices.cost(Usage(1, 1), (self.model,), self._prices) is not None

    def obstacle(self) -> str | None:
        """Why no call could be made, such as a key that is not set."""
        try:
            _ = self._access
        except NoslipError as error:
            return f'The model "{self.name}" cannot be called: {error}'
        return None

    @cached_property
    def _access(self) -> tuple[str, dict[str, str]]:
        """Read on first use, so that commands which call no model need no key."""
        options = self.options
        url = expand_url(options.base_url or keys.default_url(options.provider)).rstrip("/")
        key = os.environ.get(self._key_variable, "").strip() if self._may_send_key(url) else ""
        official = keys.is_official(options.provider, url)
        if (options.api_key_env or (official and not options.headers)) and not key:
            raise NoslipError(f"The environment variable {self._key_variable} is not set.")
        headers = {"content-type": "application/json"}
        if options.provider == "anthropic":
            headers["anthropic-version"] = anthropic.VERSION
        if key and options.provider == "anthropic":
            headers["x-api-key"] = key
        elif key and not urlsplit(url).password:
            headers["authorization"] = f"Bearer {key}"
        given = {name.lower(): value for name, value in options.headers.items()}
        return url, expand_headers(headers | given)

    def _may_send_key(self, url: str) -> bool:
        return bool(self.options.api_key_env) or keys.may_have_key(self.options.provider, url)

    def _open_endpoint(self, url: str) -> Endpoint:
        endpoint = Endpoint(url, self.options)
        if not self._may_send_key(url):
            endpoint.key_advice = (
                f"{keys.withheld(self.options.provider)} To give the model "
                f'"{self.name}" a key, name the variable that holds it in api_key_env.'
            )
        return endpoint

    def _chat_call(self, request: ChatRequest) -> Call:
        body = _ENCODERS[self._wire](request)
        for name, value in (self.options.params | request.params).items():
            both = isinstance(value, dict) and isinstance(body.get(name), dict)
            body[name] = value | body[name] if both else value
        return self._call(self._wire, body)

    def _embedding_call(self, texts: Sequence[str]) -> Call:
        sized = {k: v for k, v in self.options.params.items() if k == "dimensions"}
        return self._call(EMBEDDINGS, {"input": list(texts)} | sized)

    def _call(self, wire: Wire, body: dict[str, Any]) -> Call:
        if obstacle := self.obstacle():
            raise Halt(obstacle)
        base, headers = self._access
        if wire.path not in self._urls:
            parts = urlsplit(base)
            path = parts.path.rstrip("/").removesuffix(wire.path)
            path = path.removesuffix("/v1") if wire is MESSAGES else path
            self._urls[wire.path] = parts._replace(path=path + wire.path).geturl()
        self.endpoint = self.endpoint or self._open_endpoint(base)
        url, body = self._urls[wire.path], {"model": self.model} | body
        timeout, routing = self.options.timeout, plain_headers(self.options.headers)
        return Call(self.endpoint, wire, url, headers, body, timeout, self._prices, routing=routing)

    def _accepted(self, answered: Answered) -> tuple[Decoded, ModelCall]:
        if answered.decoded and answered.call:
            return answered.decoded, answered.call
        status = answered.response.status
        said = complaint(status, answered.response.body)
        if 300 <= status < 400:
            raise redirected(f'The server of the model "{self.name}"', answered.response)
        if status in (404, 405):
            raise Halt(f'The model "{self.name}" was not found ({said}). Check model and base_url.')
        raise Rejected(f"{self.model} refused the request: {said}")
