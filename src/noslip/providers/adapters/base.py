"""What an adapter defines: a `Provider`, and a `WireFormat` for each of its APIs.

The methods that have a body do what most providers do. Override them for one that names the model
in the URL, signs its requests or frames its streams in another way.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar
from urllib.parse import urlsplit

import msgspec

from noslip.core.environment import read_variable
from noslip.core.http import HttpRequest
from noslip.providers.chat import ChatRequest, Decoded

R = TypeVar("R")
Json = dict[str, Any]
ErrorSign = Literal["no_quota", "bad_account", "moderated", "bad_key", "throttled", "bad_request"]
_EVENT = re.compile(rb".*?(?:\r?\n\r?\n|\Z)", re.S)
_THINKING = re.compile(r"\A\s*<(think|thinking)>.*?(?:</\1>\s*|\Z)", re.S)


class UnreadableResponse(Exception):
    """A response with a status of success is truncated, or is not in its format."""


class WireFormat(ABC, Generic[R]):
    """One API's requests and responses, for noslip's own calls and for metered ones."""

    path: str  # what follows the base URL

    @abstractmethod
    def encode(self, request: R) -> Json: ...

    @abstractmethod
    def decode(self, body: Json) -> Decoded:
        """May raise whatever reading a malformed body does."""

    def assemble(self, events: list[Json]) -> Json:
        """A stream's events as one response. Raises `ValueError` if the stream broke off."""
        raise ValueError("this format has no streams")

    def events(self, stream: bytes) -> list[Json]:
        return read_events(stream)

    def read(self, body: bytes, *, streamed: bool = False) -> Decoded:
        try:
            if streamed and not body.lstrip().startswith(b"{"):
                return self.decode(self.assemble(self.events(body)))
            return self.decode(loads(body))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise UnreadableResponse from error

    def url(self, base_url: str, model: str) -> str:
        parts = urlsplit(base_url)
        root = parts.path.rstrip("/").removesuffix(self.path)
        return parts._replace(path=root + self.path).geturl()

    def body(self, model: str, request: R, params: Json) -> Json:
        body = {"model": model} | self.encode(request)
        for name, value in params.items():
            both = isinstance(value, dict) and isinstance(body.get(name), dict)
            body[name] = value | body[name] if both else value
        return body

    # The remaining methods read requests, which may come from a metered agent's own client.

    def matches(self, path: str) -> bool:
        return path.endswith(self.path)

    def model_of(self, url: str, body: Json) -> str:
        return str(body.get("model") or "")

    def messages_of(self, body: Json) -> Any:
        return body.get("messages", body.get("input"))

    def is_streamed(self, url: str, body: Json) -> bool:
        return bool(body.get("stream"))

    def is_stateful(self, body: Json) -> bool:
        """Such a call changes what the provider holds, so it is never replayed."""
        return bool(body.get("background") or body.get("conversation"))

    def with_usage(self, body: Json) -> Json | None:
        """The request changed so that its response counts tokens. None if it does already."""
        return None

    def without_usage(self, response: bytes) -> bytes:
        """The response as it would have been without `with_usage`."""
        return response


AnyFormat = WireFormat[Any]


class Provider(ABC):
    official_url: str
    url_variable: str
    key_variable: str
    apis: Mapping[str, WireFormat[ChatRequest]]  # by the option `api`, which defaults to "chat"
    embeddings: WireFormat[Sequence[str]]
    error_patterns: Mapping[ErrorSign, str]  # regular expressions, for `providers.faults`

    @abstractmethod
    def headers(self, url: str, key: str) -> dict[str, str]:
        """The headers of every request, with names in lower case. `key` may be empty."""

    async def sign(self, request: HttpRequest) -> HttpRequest:
        """Called just before each try, for credentials that cover the request or expire."""
        return request

    def default_url(self) -> str:
        """Where the provider's own SDK would go."""
        return read_variable(self.url_variable) or self.official_url

    def default_key(self) -> str:
        return read_variable(self.key_variable)

    def needs_key(self, url: str) -> bool:
        """True of the provider's own hosts, with regional ones such as eu.api.openai.com."""
        scheme, host, port, _ = _address(url)
        official = _address(self.official_url)[1]
        return (scheme, port) == ("https", 443) and f".{host}".endswith(f".{official}")

    def may_send_key(self, url: str) -> bool:
        """The default key goes only to its provider, or to where `url_variable` points.

        The path counts too, since one gateway passes keys on to many providers.
        """
        try:
            (*origin, path), (*own, prefix) = _address(url), _address(self.default_url())
        except ValueError:
            return False
        return self.needs_key(url) or (origin == own and f"{path}/".startswith(f"{prefix}/"))

    def key_withheld_message(self) -> str:
        return (
            f"{self.key_variable} was not sent, since it goes only to its own provider, or to "
            f"the address in {self.url_variable}."
        )


def _address(url: str) -> tuple[str, str, int, str]:
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return parts.scheme, parts.hostname or "", port, parts.path.rstrip("/").removesuffix("/v1")


def loads(body: bytes) -> Any:
    try:
        return msgspec.json.decode(body)
    except ValueError:  # a lone surrogate, or a character that the token limit cut in two
        return json.loads(body.decode(errors="replace"))


def split_events(body: bytes) -> list[bytes]:
    """The raw server-sent events. Joined, they are the stream again."""
    return _EVENT.findall(body)


def event_data(event: bytes) -> Any:
    """None for a comment, and for OpenAI's closing `[DONE]`."""
    lines = (line[5:].strip() for line in event.splitlines() if line.startswith(b"data:"))
    data = b"\n".join(lines)
    return loads(data) if data and data != b"[DONE]" else None


def read_events(body: bytes) -> list[Json]:
    return [data for data in map(event_data, split_events(body)) if data is not None]


def without_thinking(text: str) -> str:
    """Servers for open models often leave the reasoning in front of the answer."""
    return _THINKING.sub("", text)
