"""Options and output that the commands have in common."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import click

from noslip.core.masking import redact
from noslip.core.text import printable

F = TypeVar("F", bound=Callable[..., Any])

EXIT_ERROR = 3  # never 1, which would read as a regression
FILE = click.Path(path_type=Path, dir_okay=False)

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
    type=FILE,
    help="Write a report; the extension picks the format. May be repeated.",
)
json_option = click.option("-o", "--output", type=FILE, help="Write it all to a .json file.")


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several options as one decorator."""
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


def say(*lines: str, error: bool = False) -> None:
    """Print text that may quote users or models."""
    for line in lines:
        click.echo(printable(redact(line)), err=error)
