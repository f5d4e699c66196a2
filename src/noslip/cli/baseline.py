"""`noslip promote`, `rebaseline` and `accept`."""

from pathlib import Path
from typing import Any

import click

import noslip
from noslip.cli._bulk import in_bulk
from noslip.cli._compare_options import compare_options
from noslip.cli._shared import config_option, say, suite_option
from noslip.core.text import plural


@click.command()
@config_option
@click.argument("run", default="latest", metavar="[RUN | FILE]")
@click.option("--suite", metavar="NAME", help="The baseline's name, for another tool's results.")
@compare_options
@in_bulk()
def promote(config: Path, **options: Any) -> None:
    """Add a run, by default the latest, to the baseline.

    FILE is anything that `noslip compare` reads. Another tool's results must first pass against
    the baseline; the other options are those of that comparison, and need no config.
    """
    from noslip.core.files import shown

    for done in noslip.promote(config, **options):
        size = f"{plural(done.cases, 'case')}, {plural(done.runs, 'run')}"
        say(f"{done.suite}: promoted run {done.run}. Commit {shown(done.path)} ({size}).")
        say(*(f"  {note}" for note in done.notes))


@click.command()
@config_option
@suite_option
def rebaseline(config: Path, suites: tuple[str, ...]) -> None:
    """Acknowledge edited cases or graders."""
    say(*noslip.rebaseline(config, suites=suites))


@click.command()
@config_option
@suite_option
@click.argument("reason")
@click.argument("file", required=False)
@click.option(
    "--up-to",
    type=click.FloatRange(0, min_open=True),
    metavar="DROP",
    help="How far, such as 0.08.  [default: the measured drop]",
)
@compare_options
def accept(**options: Any) -> None:
    """Accept the latest run's regression as a trade-off.

    With FILE, accept the drop from its baseline to those results, as `noslip compare` finds it.
    The options after --up-to are those of that comparison, and need no config.
    """
    say(*noslip.accept(**options))


COMMANDS = [promote, rebaseline, accept]
