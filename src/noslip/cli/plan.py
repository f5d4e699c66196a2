"""`noslip plan`."""

from pathlib import Path
from typing import Any

import click

import noslip
from noslip.cli._shared import config_option, json_option, say, suite_option


@click.command()
@config_option
@suite_option
@click.option("--tier", "tiers", multiple=True, help="Only this tier. May be repeated.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Fix the simulation.")
@json_option
def plan(output: Path | None, **options: Any) -> None:
    """Show what each tier can catch and what it costs."""
    from noslip.api.outputs import check_json
    from noslip.core.files import write_json
    from noslip.planning.report import describe

    check_json(output, options["config"])
    plans = noslip.plan(**options)
    for suite in plans:
        say(*describe(suite))
    if output:
        write_json(output, {"format": 1, "suites": plans})


COMMANDS = [plan]
