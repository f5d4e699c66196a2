"""An entry of the config's `models`."""

import os
import re
from typing import Annotated, Any, Literal

from msgspec import Meta

from noslip.config.section import Options
from noslip.core.credentials import declare_secret
from noslip.core.errors import NoslipError

Rate = Annotated[float, Meta(ge=0)]

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_CREDENTIAL_HEADER = re.compile(r"auth|key|token|secret|password|cookie", re.I)
CREDENTIAL_FIELD = re.compile(r"(?:key|token|secret|pass|password|auth|sig|signature)$", re.I)


class Price(Options, frozen=True, kw_only=True):
    """Dollars for a million tokens. The rates of cached input default to that of input."""

    input: Rate
    output: Rate = 0.0
    cache_read: Rate | None = None
    cache_write: Rate | None = None


class Persistence(Options, frozen=True, kw_only=True):
    retries: Annotated[int, Meta(ge=0, le=20)] = 5
    requests_per_minute: Annotated[float, Meta(gt=0)] | None = None


class ModelOptions(Persistence, frozen=True, kw_only=True):
    model: Annotated[str, Meta(min_length=1)]
    provider: Literal["openai", "anthropic"] = "openai"
    api: Literal["chat", "responses"] = "chat"  # which of OpenAI's two
    base_url: str | None = None
    api_key_env: str | None = None
    headers: dict[str, str] = {}
    params: dict[str, Any] = {}
    price: Price | None = None
    timeout: Annotated[float, Meta(gt=0)] = 120  # seconds for one try


def expand(text: str, *, secret: bool = False) -> str:
    """The text with each ${NAME} replaced by that environment variable."""

    def value(match: re.Match[str]) -> str:
        if not (found := os.environ.get(match[1], "").strip()):
            raise NoslipError(f"The environment variable {match[1]} is not set.")
        if secret:
            declare_secret(found)
        return found

    return _VARIABLE.sub(value, text)


def expand_field(name: object, text: str) -> str:
    """As `expand`. What fills a field that is named like a credential is a secret."""
    return expand(text, secret=bool(CREDENTIAL_FIELD.search(str(name))))


def expand_headers(headers: dict[str, str]) -> dict[str, str]:
    expanded = {name: expand(value, secret=True) for name, value in headers.items()}
    declare_credentials(expanded)
    for name, value in expanded.items():
        if not (name + value).isprintable():
            raise NoslipError(f'The header "{name}" holds a line break or a control character.')
    return expanded


def plain_headers(headers: dict[str, str]) -> tuple[str, ...]:
    """Those that are no credentials, as they are written."""
    return tuple(f"{k}: {v}" for k, v in sorted(headers.items()) if not is_credential_header(k))


def is_credential_header(name: str) -> bool:
    return bool(_CREDENTIAL_HEADER.search(name)) and name.lower() != "idempotency-key"


def declare_credentials(headers: dict[str, str]) -> None:
    """A server may echo them in an error."""
    for name, value in headers.items():
        if is_credential_header(name):
            declare_secret(value.rpartition(" ")[2])
