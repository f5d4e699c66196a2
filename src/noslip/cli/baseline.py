from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from noslip.cli._shared import config_option, say, suite_option
from noslip.cli._terms import read_terms, terms_options
from noslip.text import plural

if TYPE_CHECKING:
    from noslip.jobs.promote import Promotion


@click.command()
@config_option
@click.argument("run", default="latest", metavar="[RUN | FILE]")
@click.option("--suite", metavar="NAME", help="The baseline's name, for another tool's results.")
@terms_options
def promote(config: Path, run: str, suite: str | None, **given: Any) -> None:
    """Add a run, by default the latest, to the baseline.

    FILE is anything that `noslip compare` reads. Another tool's results must first pass against
    the baseline; the other options set the terms of that, and need no config.
    """
    from noslip import api
    from noslip.files import shown

    if Path(run.partition("#")[0]).suffix or Path(run).is_file():
        promotions = _promote_file(run, config, suite, given)
    elif suite or any(given.values()):
        raise click.UsageError("A stored run is promoted whole, so it takes no option but -c.")
    else:
        promotions = api.promote(config, run=run)
    for done in promotions:
        size = f"{plural(done.cases, 'case')}, {plural(done.runs, 'run')}"
        say(f"{done.suite}: promoted run {done.run}. Commit {shown(done.path)} ({size}).")
        say(*(f"  {note}" for note in done.notes))


def _promote_file(
    file: str, config: Path, suite: str | None, given: dict[str, Any]
) -> "list[Promotion]":
    from noslip.api import wait_for
    from noslip.config.project import DEFAULT_FILE, load_project
    from noslip.jobs.compare.promotion import promote_file

    project = load_project(config) if config.exists() or config != Path(DEFAULT_FILE) else None
    root = project.root if project else Path.cwd()
    folder = project.baselines if project else root / "baselines"
    return wait_for(promote_file(file, root, folder, read_terms(project, given), suite))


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
