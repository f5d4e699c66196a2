"""`noslip report`."""

from pathlib import Path

import click

import noslip
from noslip.cli._shared import config_option, output_option, say


@click.command()
@config_option
@click.argument("run", default="latest")
@output_option
@click.pass_context
def report(context: click.Context, config: Path, run: str, outputs: tuple[Path, ...]) -> None:
    """Show a finished run again, or write its reports.

    RUN is `latest`, the start or end of a stored run's id, or a .jsonl or .json report. The exit
    code is 0 whatever the verdict.
    """
    from noslip.api.outputs import check_reports
    from noslip.core.files import shown

    check_reports(outputs, config)
    named = context.get_parameter_source("config") != click.core.ParameterSource.DEFAULT
    result = noslip.load(run, config=config if named else None)
    if not outputs:
        result.print()
    for path in outputs:
        say(f"Wrote {shown(result.write(path))}: run {result.id}, {result.verdict}.")


COMMANDS = [report]
