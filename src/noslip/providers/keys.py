"""Until its callers have moved to `noslip.providers.adapters`."""

from noslip.providers import adapters

OFFICIAL_URLS = adapters.PROVIDERS


def url_variable(provider: str) -> str:
    return adapters.PROVIDERS[provider].url_variable


def default_url(provider: str) -> str:
    return adapters.PROVIDERS[provider].default_url()


def misdirected(key: str, url: str) -> str | None:
    provider = adapters.misdirected(key, url)
    return provider.key_withheld_message() if provider else None


def withheld(message: str) -> str:
    return message
