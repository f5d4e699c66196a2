"""`noslip cache`."""

from contextlib import suppress
from pathlib import Path

import click

import noslip
from noslip.cli._shared import config_option, say
from noslip.core.errors import StorageError


@click.group()
def cache() -> None:
    """Look at or empty the cache of model calls and answers."""


@cache.command()
@config_option
def info(config: Path) -> None:
    """Show what the cache holds."""
    usage, warning = noslip.cache.info(config)
    if warning:
        say(warning)
    say(f"The cache holds {_entries(sum(each.entries for each in usage))}.")
    for model, entries, size in usage:
        say(f"  {model or 'whole answers'}: {_entries(entries)}, {size / 1e6:.2f} MB")


@cache.command()
@config_option
@click.option(
    "--days", type=click.FloatRange(0), default=7, show_default=True, help="How long unused."
)
def prune(config: Path, days: float) -> None:
    """Drop what no recent run has used."""
    _warn_of_damage(config)
    say(f"Dropped {_entries(noslip.cache.prune(config, days=days))}.")


@cache.command()
@config_option
def clear(config: Path) -> None:
    """Drop everything. Stored runs and baselines stay."""
    _warn_of_damage(config)
    say(f"Dropped {_entries(noslip.cache.clear(config))}.")


def _warn_of_damage(config: Path) -> None:
    with suppress(StorageError):  # a full disk does not keep entries from being dropped
        if warning := noslip.cache.info(config).warning:
            say(warning)


def _entries(count: int) -> str:
    return f"{count:,} {'entry' if count == 1 else 'entries'}"


COMMANDS = [cache]
