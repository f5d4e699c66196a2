"""`noslip compare`."""

from pathlib import Path
from typing import Any

import click

import noslip
from noslip.cli._bulk import in_bulk
from noslip.cli._compare_options import compare_options
from noslip.cli._shared import output_option, suite_option


@click.command()
@click.argument("baseline")
@click.argument("candidate")
@compare_options
@suite_option
@click.option(
    "-c",
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Take the gates from this config.  [default: none]",
)
@output_option
@in_bulk()
def compare(baseline: str, candidate: str, outputs: tuple[Path, ...], **options: Any) -> int:
    """Gate one finished run against another, from any tool.

    Each side is a result file of noslip, promptfoo, Inspect, DeepEval or pydantic-evals, a table
    with the columns case and score, or a stored run's id. BASELINE may also be a committed
    baseline. Where a file holds several systems, name one after a #:

    \b
      noslip compare before.json after.json
      noslip compare scores.csv#gpt-4o scores.csv#gpt-4o-mini
    """
    from noslip.api.outputs import check_reports
    from noslip.api.publishing import Publisher
    from noslip.cli import _console

    check_reports(outputs, options["config"], [baseline, candidate])
    result = noslip.compare(baseline, candidate, **options)
    return Publisher(Path.cwd(), outputs, comment=False).publish(result, _console)


COMMANDS = [compare]
