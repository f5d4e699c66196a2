from pathlib import Path

import click

from noslip.cli._shared import config_option, say, suite_option
from noslip.text import plural


@click.command()
@config_option
@click.argument("run", default="latest")
def promote(config: Path, run: str) -> None:
    """Add a run, by default the latest, to the baseline."""
    from noslip import api
    from noslip.files import shown

    for done in api.promote(config, run=run):
        size = f"{plural(done.cases, 'case')}, {plural(done.runs, 'run')}"
        say(f"{done.suite}: promoted run {done.run}. Commit {shown(done.path)} ({size}).")
        say(*(f"  {note}" for note in done.notes))


@click.command()
@config_option
@suite_option
def rebaseline(config: Path, suites: tuple[str, ...]) -> None:
    """Acknowledge edited cases or graders."""
    from noslip.api import wait_for
    from noslip.config.project import load_project
    from noslip.jobs import rebaseline as job

    say(*wait_for(job.rebaseline(load_project(config), suites)))


@click.command()
@config_option
@suite_option
@click.argument("reason")
@click.option(
    "--up-to",
    type=click.FloatRange(0, min_open=True),
    metavar="DROP",
    help="How far, such as 0.08.  [default: the measured drop]",
)
def accept(config: Path, suites: tuple[str, ...], reason: str, up_to: float | None) -> None:
    """Accept the latest run's regression as a trade-off."""
    from noslip.config.project import load_project
    from noslip.jobs import accept as job

    say(*job.accept(load_project(config), reason, suites, up_to))


COMMANDS = [promote, rebaseline, accept]
