"""Until its callers have moved to `noslip.providers.adapters.events`."""

from noslip.providers.adapters.events import error_in, loads

__all__ = ["error_in", "loads"]
