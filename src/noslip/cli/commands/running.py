"""The commands that run the agent, or finish a run: `run`, `merge` and `bisect`."""

from pathlib import Path
from typing import Any

import click

import noslip
from noslip.cli import console
from noslip.cli.commands import root
from noslip.cli.console import say
from noslip.cli.options import config_option, json_option, json_writer, output_option, suite_option
from noslip.core.masking import redact
from noslip.core.text import map_text


@root.command()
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
    from noslip.cli import hang_report
    from noslip.reports.progress import ProgressDisplay
    from noslip.usercode.stuck import reporting_when_stuck

    def measure(project: Any) -> noslip.Result:
        on_hang = hang_report.command_for(publisher)
        with ProgressDisplay() as progress, reporting_when_stuck(on_hang):
            return noslip.run(project, progress=progress, **options)

    tier, suites, cases, shard = (options[name] for name in ("tier", "suites", "cases", "shard"))
    if alert and (cases or shard):
        raise click.UsageError("--alert speaks for whole suites, not for a --case or a --shard.")
    if shard and not any(path.suffix.lower() == ".jsonl" for path in outputs):
        raise click.UsageError("--shard needs -o FILE.jsonl, the file that `noslip merge` reads.")
    paths = [path.absolute() for path in outputs]
    publisher = Publisher(config.absolute(), paths, tier, suites, alert, not cases, shard)
    return publisher.run(measure, console)


@root.command()
@config_option
@click.argument("shards", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--base", metavar="REF", help="The git ref that this change would merge into.")
@click.option("--alert", is_flag=True, help="Send the verdict to the config's alerts.")
@output_option
def merge(
    config: Path, shards: tuple[Path, ...], base: str | None, alert: bool, outputs: tuple[Path, ...]
) -> int:
    """Gate the samples of all a run's shards together."""
    from noslip.api.publishing import Publisher

    reports = [path.absolute() for path in outputs]
    publisher = Publisher(config.absolute(), reports, alert=alert, inputs=shards)
    return publisher.run(lambda project: noslip.merge(shards, config=project, base=base), console)


@root.command()
@click.argument("good")
@click.argument("bad")
@config_option
@click.option("--suite", metavar="NAME", help="The suite that got worse, if there are several.")
@click.option("--metric", metavar="NAME", help="Only this metric.  [default: all gated ones]")
@click.option("--case", "cases", multiple=True, metavar="ID", help="Only this case.")
@click.option("--setup", metavar="COMMAND", help="A shell command to prepare each worktree.")
@click.option("--tier", default="nightly", show_default=True, help="The tier whose budget holds.")
@click.option("--max-calls", type=click.IntRange(1), metavar="N", help="The most agent calls.")
@click.option("--resume", is_flag=True, help="Carry on the last search between these commits.")
@click.option(
    "--confidence",
    type=click.FloatRange(0.8, 0.999),
    default=0.99,
    show_default=True,
    metavar="P",
    help="How sure to be of a commit.",
)
@click.option("-j", "--concurrency", type=click.IntRange(1), metavar="N", help="Samples at once.")
@click.option("--seed", type=click.IntRange(0, 2**63 - 1), metavar="N", help="Fix the samples.")
@json_option
def bisect(output: Path | None, **options: Any) -> int:
    """Find the commit between GOOD and BAD that made the agent worse."""
    from noslip.core.records import plain
    from noslip.reports.progress import ProgressDisplay

    write_json = json_writer(output, options["config"])
    with ProgressDisplay() as progress:
        found = noslip.bisect(progress=progress, **options)
    say(*found.lines())
    write_json(map_text(plain(found), redact))
    return found.exit_code
