"""`noslip.cache`: the cache of model calls and answers."""

import math
from contextlib import closing
from typing import Annotated, NamedTuple

from msgspec import Meta

from noslip.api.arguments import Config, project_at, validated
from noslip.config.project import DEFAULT_FILE
from noslip.core.errors import StorageError
from noslip.store.cache import Cache, CacheUsage

__all__ = ["clear", "info", "prune"]

_Days = Annotated[float, Meta(ge=0, description="a number of at least 0")]


class CacheInfo(NamedTuple):
    usage: list[CacheUsage]
    warning: str | None  # set if the cache was damaged, and has been started afresh


def info(config: Config = DEFAULT_FILE) -> CacheInfo:
    """What the cache holds, by model."""
    with closing(Cache(project_at(config).root)) as cache:
        usage = cache.usage()
        if not cache.usable:
            raise StorageError(cache.problem)
        return CacheInfo(usage, cache.problem or None)


@validated
def prune(config: Config = DEFAULT_FILE, *, days: _Days = 7) -> int:
    """Drop what no run has used for this long, and return how many entries that was."""
    return _drop(config, days)


def clear(config: Config = DEFAULT_FILE) -> int:
    """Drop everything, and return how many entries that was."""
    return _drop(config, -math.inf)


def _drop(config: Config, unused_days: float) -> int:
    with closing(Cache(project_at(config).root)) as cache:
        cache.usage()  # reading it replaces a damaged file
    return cache.prune(unused_days)
