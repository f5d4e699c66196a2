"""`noslip prune`."""

from pathlib import Path

import click

import noslip
from noslip.cli._shared import config_option, say
from noslip.core.text import plural


@click.command()
@config_option
@click.option(
    "--keep-days",
    type=click.IntRange(0, 100_000),
    default=30,
    metavar="N",
    help="Keep every run of the last N days.  [default: 30]",
)
@click.option("--dry-run", is_flag=True, help="List what would go, and remove nothing.")
def prune(config: Path, keep_days: int, dry_run: bool) -> None:
    """Remove old runs and give their disk space back.

    The latest run stays, and so do those in a baseline's window.
    """
    done = noslip.prune(config, keep_days=keep_days, dry_run=dry_run)
    runs = plural(len(done.removed), "run")
    if dry_run:
        say(*(f"{run.id}  {run.tier}  {run.verdict or 'unfinished'}" for run in done.removed))
        say(f"This would remove {runs} and keep {done.kept:,}.")
    else:
        say(f"Removed {runs}, freeing {done.freed_bytes / 1e6:,.1f} MB, and kept {done.kept:,}.")
    if done.emptied_cache:
        say("The disk was full, so the cache was emptied for room to work in.")


COMMANDS = [prune]
