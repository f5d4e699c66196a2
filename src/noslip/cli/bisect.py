"""`noslip bisect`."""

from pathlib import Path
from typing import Any

import click

import noslip
from noslip.cli._shared import config_option, json_option, say


@click.command()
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
    from noslip.api.outputs import check_json
    from noslip.core.files import write_json
    from noslip.core.masking import redact
    from noslip.core.records import plain
    from noslip.core.text import map_text
    from noslip.reports.progress import ProgressDisplay

    check_json(output, options["config"])
    with ProgressDisplay() as progress:
        found = noslip.bisect(progress=progress, **options)
    say(*found.lines())
    if output:
        write_json(output, map_text(plain(found), redact))
    return found.exit_code


COMMANDS = [bisect]
