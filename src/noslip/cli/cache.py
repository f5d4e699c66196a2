from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from noslip.cli._shared import config_option, say

if TYPE_CHECKING:
    from noslip.providers.cache import Cache, Holding


@click.group()
def cache() -> None:
    """Look at or empty the cache of model calls and answers."""


@cache.command()
@config_option
def info(config: Path) -> None:
    """Show what the cache holds."""
    from noslip.core.errors import StorageError

    cache, holdings = _inspected(config)
    if holdings is None:
        raise StorageError(cache.trouble)
    say(f"The cache holds {_entries(sum(holding.entries for holding in holdings))}.")
    for model, entries, size in holdings:
        say(f"  {model or 'whole answers'}: {_entries(entries)}, {size / 1e6:.2f} MB")


@cache.command()
@config_option
@click.option(
    "--days", type=click.FloatRange(0), default=7, show_default=True, help="How long unused."
)
def prune(config: Path, days: float) -> None:
    """Drop what no recent run has used."""
    say(f"Dropped {_entries(_inspected(config)[0].shrink(days))}.")


@cache.command()
@config_option
def clear(config: Path) -> None:
    """Drop everything. Stored runs and baselines stay."""
    say(f"Dropped {_entries(_inspected(config)[0].shrink(float('-inf')))}.")


def _inspected(config: Path) -> "tuple[Cache, list[Holding] | None]":
    """The cache, started afresh if it was damaged, and what it holds if it could be opened."""
    from noslip.config.project import load_project
    from noslip.providers.cache import Cache

    with closing(Cache(load_project(config).root)) as cache:
        holdings = cache.holdings()
        if cache.usable and cache.trouble:
            say(cache.trouble)
        return cache, holdings if cache.usable else None


def _entries(count: int) -> str:
    return f"{count:,} {'entry' if count == 1 else 'entries'}"


COMMANDS = [cache]
