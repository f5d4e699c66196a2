"""Where a provider's default key may go: to that provider, or where its own variable points."""

import os
from urllib.parse import urlsplit

OFFICIAL_URLS = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}


def key_variable(provider: str) -> str:
    return f"{provider.upper()}_API_KEY"


def url_variable(provider: str) -> str:
    return f"{provider.upper()}_BASE_URL"


def default_url(provider: str) -> str:
    """Where the provider's own SDK would go."""
    return os.environ.get(url_variable(provider), "").strip() or OFFICIAL_URLS[provider]


def is_official(provider: str, url: str) -> bool:
    """Regional addresses, such as eu.api.openai.com, are the provider's too."""
    scheme, host, port, _ = _address(url)
    official = _address(OFFICIAL_URLS[provider])[1]
    return (scheme, port) == ("https", 443) and f".{host}".endswith(f".{official}")


def may_have_key(provider: str, url: str) -> bool:
    """The path counts too, since one gateway passes keys on to many providers."""
    try:
        (*origin, path), (*own, prefix) = _address(url), _address(default_url(provider))
    except ValueError:
        return False
    return is_official(provider, url) or (origin == own and f"{path}/".startswith(f"{prefix}/"))


def misdirected(key: str, url: str) -> str | None:
    """The provider whose default key this is, if it must not go there."""
    owners = [
        p for p in OFFICIAL_URLS if key and os.environ.get(key_variable(p), "").strip() == key
    ]
    return None if any(may_have_key(p, url) for p in owners) else next(iter(owners), None)


def withheld(provider: str) -> str:
    return (
        f"{key_variable(provider)} was not sent, since it goes only to its own provider, or to "
        f"the address in {url_variable(provider)}."
    )


def _address(url: str) -> tuple[str, str, int, str]:
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return parts.scheme, parts.hostname or "", port, parts.path.rstrip("/").removesuffix("/v1")
