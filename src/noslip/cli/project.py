from pathlib import Path

import click

from noslip.cli._shared import config_option, say


@click.command()
@click.argument("folder", type=click.Path(path_type=Path, file_okay=False), default=".")
def init(folder: Path) -> None:
    """Write a small working project."""
    from noslip.core.files import shown
    from noslip.project import init_project

    say(*(f"Wrote {shown(path)}" for path in init_project(folder.absolute())))
    say("", "Next: `noslip run`, then `noslip promote` to make that run the baseline.")


@click.command()
@config_option
def check(config: Path) -> None:
    """Validate the project without calling the agent."""
    from noslip.api import wait_for
    from noslip.config.project import load_project
    from noslip.project.check import check_project

    checkup = wait_for(check_project(load_project(config)))
    say(*checkup.facts, *(f"Warning: {warning}" for warning in checkup.warnings))
    say("The project is valid.")


@click.command()
def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    import json

    from noslip.project.schema import config_schema

    click.echo(json.dumps(config_schema(), indent=2))


COMMANDS = [init, check, schema]
