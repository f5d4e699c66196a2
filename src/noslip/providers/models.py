"""The models that a config names, and what all calls of a run share: cache and budget."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Annotated, Any, TypeVar

from msgspec import Meta
from msgspec.structs import asdict

from noslip.config.project import Project
from noslip.config.section import Section
from noslip.config.tiers import RunBudget
from noslip.core.credentials import declare_secret
from noslip.core.environment import expand_headers, expand_url, read_variable, require_variable
from noslip.core.errors import AgentFailed, Halt, NoslipError, Outage, suggest
from noslip.core.http import HttpRequest, check_url, is_credential_header
from noslip.core.records import ModelCall
from noslip.providers.adapters import PROVIDERS
from noslip.providers.adapters.base import AnyFormat, WireFormat
from noslip.providers.attempt import Attempt, current_attempt
from noslip.providers.chat import ChatRequest, Decoded, Reply, Usage
from noslip.providers.endpoint import Endpoint, RetryOptions, redirected
from noslip.providers.faults import error_message
from noslip.providers.gateway import Gateway, ModelRequest, ModelResponse
from noslip.providers.prices import Price, cost, no_price_message

R = TypeVar("R")

_APIS = sorted({api for provider in PROVIDERS.values() for api in provider.apis})
_PROBE = "Reply with OK."
# Aliases that the big providers move to newer versions. Other servers' names cannot be judged.
_FLOATING = re.compile(r"[-:@]latest$|^(?:gpt-|chatgpt-|o\d|claude-(?:3|\w+-4-[015]$))")
_DATED = re.compile(r"\d{4}-\d\d-\d\d|\d{8}|-\d{4}(?:-|$)|gpt-oss")


class ModelOptions(RetryOptions, frozen=True, kw_only=True):
    model: Annotated[str, Meta(min_length=1)]
    provider: Annotated[str, Meta(extra_json_schema={"enum": sorted(PROVIDERS)})] = "openai"
    api: Annotated[str, Meta(extra_json_schema={"enum": _APIS})] = "chat"
    base_url: str | None = None
    api_key_env: str | None = None
    headers: dict[str, str] = {}
    params: dict[str, Any] = {}
    price: Price | None = None
    timeout: Annotated[float, Meta(gt=0)] = 120  # seconds for one try


def read_model_options(section: Section) -> ModelOptions:
    if isinstance(section.data, dict) and "api_key" in section.data:
        raise section["api_key"].error("keep the key in a variable, and name it in api_key_env.")
    options = section.parse(ModelOptions)
    name, api = options.provider, options.api
    if name not in PROVIDERS:
        hint = suggest(name, PROVIDERS)
        raise section["provider"].error(f'"provider" cannot be "{name}". {hint}')
    if api not in (apis := PROVIDERS[name].apis):
        raise section["api"].error(f'"api" cannot be "{api}" for {name}. {suggest(api, apis)}')
    if options.api_key_env and not re.fullmatch(r"[A-Za-z_]\w*", options.api_key_env):
        raise section["api_key_env"].error("api_key_env is a variable's name, not the key itself.")
    if options.base_url and "${" not in options.base_url:
        with section["base_url"].blamed():
            check_url(options.base_url)
    return options


class Rejected(AgentFailed):
    """The provider refused this one request, such as one that is too long for the model."""


class Model:
    def __init__(self, name: str, options: ModelOptions, gateway: Gateway) -> None:
        self.name, self.model, self.options = name, options.model, options
        self.endpoint: Endpoint | None = None  # once it has been called
        self._gateway, self._provider = gateway, PROVIDERS[options.provider]
        self._chat_format = self._provider.apis[options.api]
        self._prices = {self.model: options.price} if options.price else {}
        self._key_variable = options.api_key_env or self._provider.key_variable
        self._routing = tuple(
            f"{k}: {v}" for k, v in sorted(options.headers.items()) if not is_credential_header(k)
        )
        self._probing = asyncio.Lock()
        self._http: dict[AnyFormat, HttpRequest] = {}
        declare_secret(read_variable(self._key_variable))

    async def chat(self, request: ChatRequest) -> Reply:
        """Raises `Unavailable` after the retries, and `Halt` when the run must stop."""
        sent = self._request(self._chat_format, request)
        decoded, call = self._accepted(await self._gateway.exchange(sent, current_attempt()))
        return Reply(call=call, **asdict(decoded))

    async def embed(self, texts: Sequence[str]) -> tuple[list[list[float]], ModelCall]:
        sent = self._request(self._provider.embeddings, texts)
        decoded, call = self._accepted(await self._gateway.exchange(sent, current_attempt()))
        if len(decoded.vectors) != len(texts):
            raise Outage(f"{self.model} gave {len(decoded.vectors)} vectors for {len(texts)} texts")
        return decoded.vectors, call

    async def served_version(self, *, embedding: bool = False) -> str:
        """What the provider serves under this name now. It costs at most one small call a run."""
        if embedding or "embed" in self.model.lower():
            probe = self._request(self._provider.embeddings, [_PROBE])
        else:
            messages = [{"role": "user", "content": _PROBE}]
            probe = self._request(self._chat_format, ChatRequest(messages=messages))
        async with self._probing:
            if probe.alias not in self._gateway.served:
                try:
                    self._accepted(await self._gateway.live(probe, Attempt()))
                except Rejected as error:
                    raise Halt(f'The model "{self.name}" cannot be used: {error}') from None
        return self._gateway.served[probe.alias]

    @property
    def has_price(self) -> bool:
        return cost(Usage(1, 1), (self.model,), self._prices) is not None

    def setup_problem(self) -> str | None:
        """Why no call could be made, such as a key that is not set."""
        try:
            _ = self._base_request
        except NoslipError as error:
            return f'The model "{self.name}" cannot be called: {error}'
        return None

    @cached_property
    def _base_request(self) -> HttpRequest:
        """Made on first use, so that commands which call no model need no key."""
        options, provider = self.options, self._provider
        url = expand_url(options.base_url or provider.default_url()).rstrip("/")
        key, advice = "", None
        if options.api_key_env or (provider.needs_key(url) and not options.headers):
            key = require_variable(self._key_variable)
        elif provider.may_send_key(url):
            key = provider.default_key()
        else:
            advice = (
                f"{provider.key_withheld_message()} To give the model "
                f'"{self.name}" a key, name the variable that holds it in api_key_env.'
            )
        given = {name.lower(): value for name, value in options.headers.items()}
        headers = {"content-type": "application/json"} | provider.headers(url, key) | given
        return HttpRequest(url, expand_headers(headers), None, options.timeout, key_advice=advice)

    def _request(self, wire: WireFormat[R], content: R) -> ModelRequest:
        if problem := self.setup_problem():
            raise Halt(problem)
        base = self._base_request
        if wire not in self._http:
            self._http[wire] = base._replace(url=wire.url(base.url, self.model))
        self.endpoint = self.endpoint or Endpoint(base.url, self.options, sign=self._provider.sign)
        http, body = self._http[wire], wire.body(self.model, content, self.options.params)
        return ModelRequest(self.endpoint, wire, http, body, self._prices, routing=self._routing)

    def _accepted(self, result: ModelResponse) -> tuple[Decoded, ModelCall]:
        response, decoded, call = result
        if decoded and call:
            return decoded, call
        if 300 <= response.status < 400:
            raise redirected(f'The server of the model "{self.name}"', response)
        cause = error_message(response.status, response.body)
        if response.status in (404, 405):
            advice = "Check model and base_url."
            raise Halt(f'The model "{self.name}" was not found ({cause}). {advice}')
        raise Rejected(f"{self.model} refused the request: {cause}")


class Models:
    def __init__(self, project: Project) -> None:
        self.gateway = Gateway(project.root)
        self.used: dict[str, Model] = {}  # those that an agent or a grader has asked for
        self._any_dollar_budget = any(tier.budget.usd for tier in project.tiers.values())
        self._endpoints: list[Endpoint] = []
        self._models = {
            name: Model(name, read_model_options(section), self.gateway)
            for name, section in project.section["models"].entries().items()
        }
        self.options = [model.options for model in self._models.values()]
        self.prices = {options.model: options.price for options in self.options if options.price}

    def get(self, name: str) -> Model:
        if name not in self._models:
            hint = suggest(name, self._models) if self._models else "Define it under `models`."
            raise NoslipError(f'There is no model "{name}". {hint}')
        return self.used.setdefault(name, self._models[name])

    def limit(self, budget: RunBudget) -> None:
        """Hold every call from now on to this budget. An unknown price is an error, not free."""
        self.gateway.budget.limits = budget
        for model in self.used.values() if budget.usd else ():
            if not model.has_price:
                raise NoslipError(no_price_message(model.model))

    def register_endpoint(self, endpoint: Endpoint) -> Endpoint:
        """Have an agent's own endpoint closed, and its retries reported, with the models'."""
        self._endpoints.append(endpoint)
        return endpoint

    def endpoints(self) -> list[Endpoint]:
        return [*self._endpoints, *(m.endpoint for m in self._models.values() if m.endpoint)]

    def warnings(self) -> list[str]:
        """The problems with the models in use that can be found without a call."""
        problems = (model.setup_problem() for model in self.used.values())
        priced = self.used.values() if self._any_dollar_budget else ()
        unpriced = (no_price_message(model.model) for model in priced if not model.has_price)
        return [*self.floating_aliases(), *filter(None, problems), *unpriced]

    def floating_aliases(self) -> Iterator[str]:
        served = {alias: version for (_, alias), version in self.gateway.served.items()}
        for alias in sorted({*served, *(model.model for model in self.used.values())}):
            version = served.get(alias, alias)
            dated = version != alias and version.startswith(alias) and _DATED.search(version)
            if not _DATED.search(alias) and (dated or _FLOATING.search(alias)):
                pin = f'Pin "{version}".' if version != alias else "Pin a dated version."
                yield f'"{alias}" is a floating alias, which its provider can move. {pin}'

    async def close(self) -> None:
        self.gateway.cache.close()
        for endpoint in self.endpoints():
            await endpoint.close()
