from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from noslip.cli._bulk import in_bulk
from noslip.cli._compare_options import read_terms, terms_options
from noslip.cli._shared import config_option, say, suite_option
from noslip.core.text import plural

if TYPE_CHECKING:
    from noslip.comparison import CompareOptions


@click.command()
@config_option
@click.argument("run", default="latest", metavar="[RUN | FILE]")
@click.option("--suite", metavar="NAME", help="The baseline's name, for another tool's results.")
@terms_options
@in_bulk()
def promote(config: Path, run: str, suite: str | None, **given: Any) -> None:
    """Add a run, by default the latest, to the baseline.

    FILE is anything that `noslip compare` reads. Another tool's results must first pass against
    the baseline; the other options set the terms of that, and need no config.
    """
    from noslip import api
    from noslip.core.files import shown

    if Path(run.partition("#")[0]).suffix or Path(run).is_file():
        from noslip.comparison.promotion import promote_file

        promotions = api.wait_for(promote_file(run, *_setting(config, given), suite))
    elif suite or any(given.values()):
        raise click.UsageError("A stored run is promoted whole, so it takes no option but -c.")
    else:
        promotions = api.promote(config, run=run)
    for done in promotions:
        size = f"{plural(done.cases, 'case')}, {plural(done.runs, 'run')}"
        say(f"{done.suite}: promoted run {done.run}. Commit {shown(done.path)} ({size}).")
        say(*(f"  {note}" for note in done.notes))


def _setting(config: Path, given: dict[str, Any]) -> "tuple[Path, Path, CompareOptions]":
    """For a file of results, with or without a config: the root, the baselines and the terms."""
    from noslip.config.project import DEFAULT_FILE, load_project

    project = load_project(config) if config.exists() or config != Path(DEFAULT_FILE) else None
    root = project.root if project else Path.cwd()
    folder = project.baselines if project else root / "baselines"
    return root, folder, read_terms(project, given)


@click.command()
@config_option
@suite_option
def rebaseline(config: Path, suites: tuple[str, ...]) -> None:
    """Acknowledge edited cases or graders."""
    from noslip.api import wait_for
    from noslip.config.project import load_project
    from noslip.promotion import rebaseline as job

    say(*wait_for(job.rebaseline(load_project(config), suites)))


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
@terms_options
def accept(
    config: Path,
    suites: tuple[str, ...],
    reason: str,
    file: str | None,
    up_to: float | None,
    **given: Any,
) -> None:
    """Accept the latest run's regression as a trade-off.

    With FILE, accept the drop from its baseline to those results, as `noslip compare` finds it.
    The options after --up-to set the terms of that, and need no config.
    """
    from noslip.api import wait_for
    from noslip.config.project import load_project
    from noslip.promotion import accept as job

    if file:
        from noslip.comparison.promotion import accept_file

        if len(suites) > 1:
            raise click.UsageError("With a file, give --suite once.")
        suite = suites[0] if suites else None
        say(*wait_for(accept_file(file, *_setting(config, given), suite, reason, up_to)))
    elif any(given.values()):
        raise click.UsageError("The terms of a comparison go with a FILE of results.")
    else:
        say(*job.accept(load_project(config), reason, suites, up_to))


COMMANDS = [promote, rebaseline, accept]
