"""The commands that read finished runs: `report`, `compare` and `view`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import noslip
from noslip.cli import console
from noslip.cli.commands import in_bulk, root
from noslip.cli.console import say
from noslip.cli.options import compare_options, config_option, output_option, suite_option


@root.command()
@config_option
@click.argument("run", default="latest")
@output_option
@click.pass_context
def report(context: click.Context, config: Path, run: str, outputs: tuple[Path, ...]) -> None:
    """Show a finished run again, or write its reports.

    RUN is `latest`, the start or end of a stored run's id, or a .jsonl or .json report. The exit
    code is 0 whatever the verdict.
    """
    from noslip.api.output_paths import check_reports
    from noslip.core.files import shown

    check_reports(outputs, config)
    named = context.get_parameter_source("config") != click.core.ParameterSource.DEFAULT
    result = noslip.load(run, config=config if named else None)
    if not outputs:
        result.print()
    for path in outputs:
        say(f"Wrote {shown(result.write(path))}: run {result.id}, {result.verdict}.")


@root.command()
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
    from noslip.api.output_paths import check_reports
    from noslip.api.publishing import Publisher

    check_reports(outputs, options["config"], [baseline, candidate])
    result = noslip.compare(baseline, candidate, **options)
    return Publisher(Path.cwd(), outputs, comment=False).publish(result, console)


@root.command()
@config_option
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help="0 takes any free port.  [default: 7575 if it is free]",
)
@click.option("--open", "browse", is_flag=True, help="Open it in a browser.")
def view(config: Path, port: int | None, browse: bool) -> None:
    """Browse runs, trends and the canary, on this machine only."""
    import webbrowser

    from noslip.viewer.server import open_viewer

    with open_viewer(config, port) as viewer, suppress(KeyboardInterrupt):
        say(f"Serving {viewer.url} until Ctrl-C.")
        if browse:
            webbrowser.open(viewer.url)
        viewer.serve_forever()
