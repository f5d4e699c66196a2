from pathlib import Path

import click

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
    from noslip.config.project import load_project
    from noslip.promotion.quarantine import listed

    for name, entries in listed(load_project(config), suites).items():
        say(f"{name}: {plural(len(entries), 'case')} in quarantine")
        say(*(f"  {clip(i)}  {e.date}  {clip(e.reason, 200)}" for i, e in entries.items()))


@quarantine.command()
@config_option
@suite_option
@click.argument("ids", nargs=-1, required=True)
@click.option("--reason", required=True, help="Why; it is committed with the case.")
def add(config: Path, suites: tuple[str, ...], ids: tuple[str, ...], reason: str) -> None:
    """Put cases in quarantine."""
    from noslip.config.project import load_project
    from noslip.promotion import quarantine as job

    say(f"{job.add(load_project(config), ids, reason, suites)}: quarantined {some(ids)}.")


@quarantine.command()
@config_option
@suite_option
@click.argument("ids", nargs=-1, required=True)
def remove(config: Path, suites: tuple[str, ...], ids: tuple[str, ...]) -> None:
    """Let cases block again."""
    from noslip.config.project import load_project
    from noslip.promotion import quarantine as job

    say(f"{job.remove(load_project(config), ids, suites)}: released {some(ids)}.")


COMMANDS = [quarantine]
