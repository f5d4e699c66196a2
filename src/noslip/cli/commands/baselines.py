"""The commands that change the committed files in the baselines' folder."""

from itertools import chain, repeat
from pathlib import Path
from typing import Any

import click

import noslip
from noslip.cli.commands import in_bulk, root
from noslip.cli.console import say
from noslip.cli.options import (
    FILE,
    compare_options,
    config_option,
    json_option,
    json_writer,
    suite_option,
)
from noslip.core.text import clip, plural, some

_SHARE = click.FloatRange(0, 1)


@root.command()
@config_option
@click.argument("run", default="latest", metavar="[RUN | FILE]")
@click.option("--suite", metavar="NAME", help="The baseline's name, for another tool's results.")
@compare_options
@in_bulk()
def promote(config: Path, **options: Any) -> None:
    """Add a run, by default the latest, to the baseline.

    FILE is anything that `noslip compare` reads. Another tool's results must first pass against
    the baseline; the other options are those of that comparison, and need no config.
    """
    from noslip.core.files import shown

    for done in noslip.promote(config, **options):
        size = f"{plural(done.cases, 'case')}, {plural(done.runs, 'run')}"
        say(f"{done.suite}: promoted run {done.run}. Commit {shown(done.path)} ({size}).")
        say(*(f"  {note}" for note in done.notes))


@root.command()
@config_option
@suite_option
def rebaseline(config: Path, suites: tuple[str, ...]) -> None:
    """Acknowledge edited cases or graders."""
    say(*noslip.rebaseline(config, suites=suites))


@root.command()
@config_option
@suite_option
@click.argument("reason")
@click.argument("file", required=False)
@click.option(
    "--up-to",
    type=click.FloatRange(0, min_open=True),
    metavar="DROP",
    help="How far, such as 0.08.  [default: the measured drop]",
)
@compare_options
def accept(**options: Any) -> None:
    """Accept the latest run's regression as a trade-off.

    With FILE, accept the drop from its baseline to those results, as `noslip compare` finds it.
    The options after --up-to are those of that comparison, and need no config.
    """
    say(*noslip.accept(**options))


@root.group()
def quarantine() -> None:
    """Cases that run and are reported, but do not block."""


@quarantine.command("list")
@config_option
@suite_option
def list_cases(config: Path, suites: tuple[str, ...]) -> None:
    """Show each quarantined case with its date and reason."""
    for name, entries in noslip.quarantine.list(config, suites=suites).items():
        say(f"{name}: {plural(len(entries), 'case')} in quarantine")
        say(*(f"  {clip(i)}  {e.date}  {clip(e.reason, 200)}" for i, e in entries.items()))


@quarantine.command()
@config_option
@suite_option
@click.argument("ids", nargs=-1, required=True)
@click.option("--reason", required=True, help="Why; it is committed with the case.")
def add(ids: tuple[str, ...], **options: Any) -> None:
    """Put cases in quarantine."""
    say(f"{noslip.quarantine.add(ids, **options)}: quarantined {some(ids)}.")


@quarantine.command()
@config_option
@suite_option
@click.argument("ids", nargs=-1, required=True)
def remove(ids: tuple[str, ...], **options: Any) -> None:
    """Let cases block again."""
    say(f"{noslip.quarantine.remove(ids, **options)}: released {some(ids)}.")


@root.command()
@config_option
@suite_option
@click.option("--grader", "graders", multiple=True, metavar="NAME", help="Only this judge.")
@click.option("--cases", type=FILE, help="Labelled answers, in place of the config's.")
@click.option("--verdicts", type=FILE, help="Columns human, judge, judge_swapped; calls no model.")
@click.option("--versus", metavar="NAME", help="Compare with this model, or column of --verdicts.")
@click.option("--min-kappa", type=_SHARE, help="With --verdicts: exit 1 below this.")
@click.option("--min-accuracy", type=_SHARE, help="With --verdicts: exit 1 below this.")
@json_option
def calibrate(output: Path | None, **options: Any) -> int:
    """Measure judges against people's labels, and certify them."""
    from noslip.calibration.report import as_json, as_lines

    write_json = json_writer(output, options["config"], [options["cases"], options["verdicts"]])
    gaps = chain([[]], repeat([""]))  # an empty line between two judges
    judges = noslip.calibrate(progress=lambda judge: say(*next(gaps), *as_lines(judge)), **options)
    write_json(as_json(judges))
    return int(any(judge.verdict == "rejected" for judge in judges))
