"""`noslip canary`."""

import sys
from pathlib import Path
from typing import Any

import click

import noslip
from noslip.cli.commands import root
from noslip.cli.console import say
from noslip.cli.options import config_option
from noslip.core.text import clip, plural

_GATES_SHOWN = 12


@root.command()
@config_option
@click.option("--suite", metavar="NAME", help="The suite whose graders and gates to use.")
@click.argument("files", nargs=-1, type=click.Path(path_type=Path, allow_dash=True))
@click.option("--listen", metavar="[HOST:]PORT", help="Receive OTLP/HTTP; loopback by default.")
@click.option("--new", metavar="NAME", envvar="NOSLIP_CANARY_NEW", help="The deployment to judge.")
@click.option("--previous", metavar="NAME", help="The deployment to compare it with.")
@click.option("--until-decided", is_flag=True, help="Exit at the first pass or fail.")
@click.option("--alert", is_flag=True, help="Send the config's alerts on a decision.")
@click.option("--reset", is_flag=True, help="First forget the new deployment's scores and verdict.")
@click.option("--dry-run", is_flag=True, help="Judge only: store nothing and roll nothing back.")
def canary(files: tuple[Path, ...], **options: Any) -> int:
    """Grade live traffic, and roll back a deployment that is worse.

    FILES are JSON Lines logs, or OTLP or Jaeger exports; - is standard input.
    """
    paths, listening = [path for path in files if str(path) != "-"], options["listen"] is not None
    stdin = len(paths) < len(files) or not (files or listening or sys.stdin.isatty())
    status, code = noslip.run_canary(paths, stdin=stdin, log=say, **options)
    _show(status)
    watching = listening and not options["until_decided"]
    return 0 if watching else code  # a service that was asked to stop has not failed


def _show(status: "noslip.types.CanaryStatus") -> None:
    from noslip.reports.wording import by_urgency, gate_figures

    say("", f"{status.verdict.upper()}  {clip(status.reason, 600)}", "")
    if status.deployment:
        names = filter(None, (status.deployment, status.previous))
        arms = (f"{clip(n)} ({plural(status.graded.get(n, 0), 'conversation')})" for n in names)
        decided = f", decided at {status.decided}" if status.decided else ""
        say(f"{status.suite}: {' against '.join(arms)}{decided}")
    gates = by_urgency(status.gates)
    for gate in gates[:_GATES_SHOWN]:
        figures = gate_figures(gate, status.scales.get(gate.metric))
        say(f"  {gate.verdict:<12}  {clip(gate.title)}  {figures}".rstrip())
        say(f"  {'':<12}  {clip(gate.reason, 400)}")
    if len(gates) > _GATES_SHOWN:
        say(f"  and {plural(len(gates) - _GATES_SHOWN, 'more gate')}")
    counts = [f"{n:,} {name.replace('_', ' ')}" for name, n in status.traces.items() if n]
    spent = f"; ${status.spent_usd:.2f} spent today" if status.spent_usd else ""
    say("", f"Traces: {', '.join(counts) or 'none'}{spent}.")
    if status.queued:
        say(f"{plural(status.queued, 'failure')} queued: `noslip dataset add --queue`.")
