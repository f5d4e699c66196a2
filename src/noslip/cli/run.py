"""`noslip run`."""

from pathlib import Path
from typing import Any

import click

import noslip
from noslip.cli._shared import config_option, output_option, suite_option


@click.command()
@config_option
@click.option("--tier", help="pr, merge, nightly or yours.  [default: nightly]")
@suite_option
@click.option("--case", "cases", multiple=True, metavar="ID", help="Only this case.")
@click.option("--repeats", type=click.IntRange(1, 1000), metavar="K", help="Samples a case.")
@click.option("-j", "--concurrency", type=click.IntRange(1), metavar="N", help="Samples at once.")
@click.option("--seed", type=click.IntRange(0), metavar="N", help="Fix the choice of samples.")
@click.option("--cache/--no-cache", default=True, help="Reuse cached calls where the tier allows.")
@click.option("--full", is_flag=True, help="Every case afresh, so that the run can be promoted.")
@click.option("--resume", is_flag=True, help="Carry on the last run, if it was cut short.")
@click.option("--base", metavar="REF", help="The git ref that this change would merge into.")
@click.option("--allow-new-suites", is_flag=True, help="One added since --base needs no baseline.")
@click.option("--shard", metavar="I/N", help="Only this part of the cases, for `noslip merge`.")
@click.option("--regrade", metavar="RUN", help="Grade a stored run's answers; call no agent.")
@click.option("--alert", is_flag=True, help="Send the verdict to the config's alerts.")
@output_option
def run(config: Path, outputs: tuple[Path, ...], alert: bool, **options: Any) -> int:
    """Run the agent on its cases and gate the result."""
    from noslip.api.publishing import Publisher
    from noslip.cli import _console, _stuck
    from noslip.reports.progress import ProgressDisplay
    from noslip.usercode.stuck import reporting_when_stuck

    def measure(project: Any) -> noslip.Result:
        with ProgressDisplay() as progress, reporting_when_stuck(_stuck.command_for(publisher)):
            return noslip.run(project, progress=progress, **options)

    tier, suites, cases, shard = (options[name] for name in ("tier", "suites", "cases", "shard"))
    if alert and (cases or shard):
        raise click.UsageError("--alert speaks for whole suites, not for a --case or a --shard.")
    if shard and not any(path.suffix.lower() == ".jsonl" for path in outputs):
        raise click.UsageError("--shard needs -o FILE.jsonl, the file that `noslip merge` reads.")
    paths = [path.absolute() for path in outputs]
    publisher = Publisher(config.absolute(), paths, tier, suites, alert, not cases, shard)
    return publisher.run(measure, _console)


COMMANDS = [run]
