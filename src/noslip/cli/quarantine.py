"""`noslip quarantine`."""

from pathlib import Path
from typing import Any

import click

import noslip
from noslip.cli._shared import config_option, say, suite_option
from noslip.core.text import clip, plural, some


@click.group()
def quarantine() -> None:
    """Cases that run and are reported, but do not block."""


@quarantine.command("list")
@config_option
@suite_option
def list_cases(config: Path, suites: tuple[str, ...]) -> None:
    """Show each quarantined case with its date and reason."""
    for name, entries in noslip.quarantine.list(config, suites=suites).items():
        say(f"{name}: {plural(len(entries), 'case')} in quarantine")
        say(*(f"  {clip(i)}  {e.date}  {clip(e.reason, 200)}" for i, e in entries.items()))


@quarantine.command()
@config_option
@suite_option
@click.argument("ids", nargs=-1, required=True)
@click.option("--reason", required=True, help="Why; it is committed with the case.")
def add(ids: tuple[str, ...], **options: Any) -> None:
    """Put cases in quarantine."""
    say(f"{noslip.quarantine.add(ids, **options)}: quarantined {some(ids)}.")


@quarantine.command()
@config_option
@suite_option
@click.argument("ids", nargs=-1, required=True)
def remove(ids: tuple[str, ...], **options: Any) -> None:
    """Let cases block again."""
    say(f"{noslip.quarantine.remove(ids, **options)}: released {some(ids)}.")


COMMANDS = [quarantine]
