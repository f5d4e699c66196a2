from pathlib import Path

import click

from noslip.cli._shared import config_option, say, suite_option


@click.command()
@config_option
@suite_option
@click.option("--tier", "tiers", multiple=True, help="Only this tier. May be repeated.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="For the rehearsals.")
@click.option(
    "-o", "--output", type=click.Path(path_type=Path, dir_okay=False), help="Write it as JSON."
)
def plan(
    config: Path, suites: tuple[str, ...], tiers: tuple[str, ...], seed: int, output: Path | None
) -> None:
    """Show what each tier can catch and what it costs."""
    from noslip.api import wait_for
    from noslip.config.project import load_project
    from noslip.core.files import write_json
    from noslip.planning import plan_project
    from noslip.planning.report import describe

    plans = wait_for(plan_project(load_project(config), suites, tiers, seed))
    for suite in plans:
        say(*describe(suite))
    if output:
        write_json(output, {"format": 1, "suites": plans})


COMMANDS = [plan]
