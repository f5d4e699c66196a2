"""An entry of the config's `models`."""

import re
from typing import Annotated, Any

from msgspec import Meta

from noslip.config.section import Options, Section
from noslip.core.errors import suggest
from noslip.core.http import check_url
from noslip.providers.adapters import PROVIDERS

Rate = Annotated[float, Meta(ge=0)]

_APIS = sorted({api for provider in PROVIDERS.values() for api in provider.apis})


class Price(Options, frozen=True, kw_only=True):
    """Dollars for a million tokens. The rates of cached input default to that of input."""

    input: Rate
    output: Rate = 0.0
    cache_read: Rate | None = None
    cache_write: Rate | None = None


class RetryOptions(Options, frozen=True, kw_only=True):
    retries: Annotated[int, Meta(ge=0, le=20)] = 5
    requests_per_minute: Annotated[float, Meta(gt=0)] | None = None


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
