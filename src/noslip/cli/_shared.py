"""Options and output that the commands have in common."""

from pathlib import Path

import click

from noslip.core.masking import redact
from noslip.core.text import printable

config_option = click.option(
    "-c",
    "--config",
    type=click.Path(path_type=Path),
    default="noslip.yaml",
    metavar="FILE",
    help="The config file.  [default: noslip.yaml]",
)
suite_option = click.option(
    "--suite", "suites", multiple=True, metavar="NAME", help="Only this suite. May be repeated."
)
output_option = click.option(
    "-o",
    "--output",
    "outputs",
    multiple=True,
    type=click.Path(path_type=Path, dir_okay=False),
    help="Write a report; the extension picks the format. May be repeated.",
)


def say(*lines: str, error: bool = False) -> None:
    """Print text that may quote users or models."""
    for line in lines:
        click.echo(printable(redact(line)), err=error)
