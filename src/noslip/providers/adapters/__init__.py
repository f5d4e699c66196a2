"""One adapter for each provider. To add one, write its file and list it in `PROVIDERS`.

For a server that copies OpenAI's API, subclass `OpenAI` and set `official_url`, `url_variable` and
`key_variable`.
"""

from noslip.providers.adapters.anthropic import Anthropic
from noslip.providers.adapters.base import AnyFormat, Provider
from noslip.providers.adapters.openai import OpenAI

PROVIDERS: dict[str, Provider] = {
    "openai": OpenAI(),
    "anthropic": Anthropic(),
}


def format_at(path: str) -> AnyFormat | None:
    """The wire format that is spoken at a URL's path, if it is a model's."""
    for provider in PROVIDERS.values():
        formats: list[AnyFormat] = [*provider.apis.values(), provider.embeddings]
        for wire in formats:
            if wire.matches(path):
                return wire
    return None


def misdirected(key: str, url: str) -> Provider | None:
    """The provider whose default key this is, if the key must not go to this URL."""
    owners = [provider for provider in PROVIDERS.values() if key and provider.default_key() == key]
    return None if any(owner.may_send_key(url) for owner in owners) else next(iter(owners), None)
