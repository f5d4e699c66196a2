"""The commands on a project as a whole: `init`, `check`, `schema`, `plan`, `prune` and `cache`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import noslip
from noslip.cli.commands import root
from noslip.cli.console import say
from noslip.cli.options import config_option, json_option, json_writer, suite_option
from noslip.core.errors import StorageError
from noslip.core.text import plural


@root.command()
@click.argument("folder", type=click.Path(path_type=Path, file_okay=False), default=".")
def init(folder: Path) -> None:
    """Write a small working project."""
    from noslip.core.files import shown

    say(*(f"Wrote {shown(path)}" for path in noslip.init(folder)))
    say("", "Next: `noslip run`, then `noslip promote` to make that run the baseline.")


@root.command()
@config_option
def check(config: Path) -> None:
    """Validate the project without calling the agent."""
    checkup = noslip.check(config)
    say(*checkup.facts, *(f"Warning: {warning}" for warning in checkup.warnings))
    say("The project is valid.")


@root.command()
def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    import json

    click.echo(json.dumps(noslip.schema(), indent=2))


@root.command()
@config_option
@suite_option
@click.option("--tier", "tiers", multiple=True, help="Only this tier. May be repeated.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Fix the simulation.")
@json_option
def plan(output: Path | None, **options: Any) -> None:
    """Show what each tier can catch and what it costs."""
    from noslip.planning.report import describe

    write_json = json_writer(output, options["config"])
    plans = noslip.plan(**options)
    for suite in plans:
        say(*describe(suite))
    write_json({"format": 1, "suites": plans})


@root.command()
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


@root.group()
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


@cache.command("prune")
@config_option
@click.option(
    "--days", type=click.FloatRange(0), default=7, show_default=True, help="How long unused."
)
def prune_cache(config: Path, days: float) -> None:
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
