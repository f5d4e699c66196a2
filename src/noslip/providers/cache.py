"""Until its callers have moved to `noslip.store.cache`."""

from noslip.store.cache import FILE_LIST, Cache, CacheEntry
from noslip.store.cache import CacheUsage as Holding

__all__ = ["FILE_LIST", "Cache", "CacheEntry", "Holding"]
