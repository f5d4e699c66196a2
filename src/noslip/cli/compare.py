from pathlib import Path
from typing import Any

import click

from noslip.cli._bulk import in_bulk
from noslip.cli._compare_options import read_terms, terms_options
from noslip.cli._shared import output_option, suite_option


@click.command()
@click.argument("baseline")
@click.argument("candidate")
@terms_options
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
def compare(
    baseline: str,
    candidate: str,
    suites: tuple[str, ...],
    config: Path | None,
    outputs: tuple[Path, ...],
    **given: Any,
) -> int:
    """Gate one finished run against another, from any tool.

    Each side is a result file of noslip, promptfoo, Inspect, DeepEval or pydantic-evals, a table
    with the columns case and score, or a stored run's id. BASELINE may also be a committed
    baseline. Where a file holds several systems, name one after a #:

    \b
      noslip compare before.json after.json
      noslip compare scores.csv#gpt-4o scores.csv#gpt-4o-mini
    """
    from noslip import comparison as job
    from noslip.api import wait_for
    from noslip.cli._publish import check_outputs, publish
    from noslip.config.project import load_project

    check_outputs(outputs)
    read = {job.Locator.parse(side).path.resolve() for side in (baseline, candidate)}
    if clash := [path for path in outputs if path.resolve() in read]:
        raise click.UsageError(f"{clash[0]} is being compared. Give the report another name.")
    project = load_project(config) if config else None
    root = project.root if project else Path.cwd()
    result = wait_for(job.compare(baseline, candidate, root, read_terms(project, given), suites))
    publish(result, root, outputs)
    return result.exit_code


COMMANDS = [compare]
