"""The commands that set a project up: `init`, `check`, `schema` and `plan`."""

from pathlib import Path
from typing import Any

import click

import noslip
from noslip.cli.commands import root
from noslip.cli.console import say
from noslip.cli.options import config_option, json_option, json_writer, suite_option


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
