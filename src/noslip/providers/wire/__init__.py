"""Until its callers have moved to `noslip.providers.adapters`."""

from noslip.providers import adapters

COMPLETIONS = completions = adapters.PROVIDERS["openai"].apis["chat"]
wire_of = adapters.format_at
