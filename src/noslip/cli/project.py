"""`noslip init`, `check` and `schema`."""

from pathlib import Path

import click

import noslip
from noslip.cli._shared import config_option, say


@click.command()
@click.argument("folder", type=click.Path(path_type=Path, file_okay=False), default=".")
def init(folder: Path) -> None:
    """Write a small working project."""
    from noslip.core.files import shown

    say(*(f"Wrote {shown(path)}" for path in noslip.init(folder)))
    say("", "Next: `noslip run`, then `noslip promote` to make that run the baseline.")


@click.command()
@config_option
def check(config: Path) -> None:
    """Validate the project without calling the agent."""
    checkup = noslip.check(config)
    say(*checkup.facts, *(f"Warning: {warning}" for warning in checkup.warnings))
    say("The project is valid.")


@click.command()
def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    import json

    click.echo(json.dumps(noslip.schema(), indent=2))


COMMANDS = [init, check, schema]
