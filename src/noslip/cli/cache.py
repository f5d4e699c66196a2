from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from noslip.cli._shared import config_option, say

if TYPE_CHECKING:
    from noslip.providers.cache import Cache


@click.group()
def cache() -> None:
    """Look at or empty the cache of model calls and answers."""


@cache.command()
@config_option
def info(config: Path) -> None:
    """Show what the cache holds."""
    with _opened(config) as opened:
        holdings = opened.holdings()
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
    with _opened(config) as opened:
        say(f"Dropped {_entries(opened.prune(days))}.")


@cache.command()
@config_option
def clear(config: Path) -> None:
    """Drop everything. Stored runs and baselines stay."""
    with _opened(config) as opened:
        say(f"Dropped {_entries(opened.prune(float('-inf')))}.")


@contextmanager
def _opened(config: Path) -> Iterator["Cache"]:
    from noslip.config.project import load_project
    from noslip.errors import StorageError
    from noslip.providers.cache import Cache

    opened = Cache(load_project(config).root)
    try:
        opened.holdings()  # which opens it
        if not opened.usable:
            raise StorageError(opened.trouble)
        if opened.trouble:
            say(opened.trouble)
        yield opened
    finally:
        opened.close()


def _entries(count: int) -> str:
    return f"{count:,} {'entry' if count == 1 else 'entries'}"


COMMANDS = [cache]
