"""`noslip dataset`."""

import sys
from pathlib import Path
from typing import Any

import click

import noslip
from noslip.cli.commands import in_bulk, root
from noslip.cli.console import say
from noslip.cli.options import (
    FILE,
    config_option,
    json_option,
    json_writer,
    suite_option,
    together,
)
from noslip.core.text import plural

_SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)


def _columns(_: object, __: object, pairs: tuple[str, ...]) -> dict[str, str]:
    if wrong := [pair for pair in pairs if "=" not in pair]:
        raise click.BadParameter(f"write {wrong[0]} as FIELD=COLUMN.")
    return dict(pair.split("=", 1) for pair in pairs)


_dataset_options = together(
    config_option,
    suite_option,
    click.option(
        "--column",
        "columns",
        multiple=True,
        callback=_columns,
        metavar="FIELD=COLUMN",
        help="For a file: where a field is, as in input=question.",
    ),
)


@root.group()
@click.pass_context
def dataset(context: click.Context) -> None:
    """Check, compare, split, grow and import datasets.

    Each command takes a file of cases, or else works on the config's suites.
    """
    context.with_resource(in_bulk())


@dataset.command()
@click.argument("file", required=False)
@_dataset_options
@click.option("--prompt", "prompts", multiple=True, metavar="GLOB", help="Search these files too.")
@click.option("--strict", is_flag=True, help="Exit 1 on warnings too.")
@json_option
def check(strict: bool, output: Path | None, **options: Any) -> int:
    """Find duplicates, conflicts, leaks and gaps. Exits 1 on an error."""
    from noslip.curation.check import FORMAT
    from noslip.curation.report import review_lines

    write_json = json_writer(output, options["config"], [options["file"]])
    reviews = noslip.dataset.check(**options)
    say("\n\n".join("\n".join(review_lines(review)) for review in reviews))
    write_json({"format": FORMAT, "datasets": reviews})
    return any(finding.error or strict for review in reviews for finding in review.findings)


@dataset.command()
@click.argument("old", default="HEAD")
@click.argument("new", required=False)
@_dataset_options
@json_option
def diff(old: str, new: str | None, output: Path | None, **options: Any) -> None:
    """Show the cases that were added, removed or edited.

    OLD and NEW are files, REVISION:FILE, or git revisions of the suites' datasets. By default they
    are HEAD and the working tree.
    """
    from noslip.curation.diff import FORMAT
    from noslip.curation.report import difference_lines

    files = [old, new, *(side.partition(":")[2] for side in (old, new) if side)]
    write_json = json_writer(output, options["config"], files)
    found = noslip.dataset.diff(old, new, **options)
    say(*(line for difference in found for line in difference_lines(difference)))
    write_json({"format": FORMAT, "datasets": found})


@dataset.command()
@click.argument("file", required=False)
@_dataset_options
@click.option("--holdout", type=_SHARE, help="The share to hold out.  [default: as it is, or 0.2]")
@click.option("--by", default="slice", show_default=True, help="The field to stratify by.")
@click.option("--rotate", is_flag=True, help="Release some held-out cases, and hold out others.")
@click.option(
    "--turnover",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.25,
    show_default=True,
    help="The share of them that --rotate releases.",
)
def split(holdout: float | None, rotate: bool, **options: Any) -> None:
    """Hold out a share of every slice. Cases that have a side keep it."""
    done = noslip.dataset.split(holdout=holdout, rotate=rotate, **options)
    level = f"{done.held_out:,} of {plural(done.cases, 'case')} held out"
    change = f"{done.entered:,} entered, {done.released:,} released" if done.marked else "no change"
    say(f"{done.name}: {level} ({done.held_out / done.cases:.0%}); {change}.")
    if holdout and abs(done.held_out - holdout * done.cases) > 1 and not rotate:
        say("Only new cases are assigned. To move others, add --rotate.")


@dataset.command()
@click.argument("file", required=False)
@_dataset_options
@click.option("--input", metavar="TEXT", help="An incident's input; - reads it from stdin.")
@click.option("--from", "source", metavar="FILE", help="Every case in this file.")
@click.option("--case", "cases", multiple=True, metavar="ID", help="A stored or queued case.")
@click.option("--run", metavar="RUN", help="The run that holds --case.  [default: latest]")
@click.option("--trace", type=FILE, help="An OpenTelemetry export.")
@click.option("--trace-id", "trace_ids", multiple=True, metavar="ID", help="Only this trace.")
@click.option("--queue", is_flag=True, help="The failures that `noslip canary` queued.")
@click.option("--expected", metavar="TEXT", help="The right answer.")
@click.option("--keep-answer", is_flag=True, help="The recorded answer is the right one.")
@click.option("--id", metavar="ID", help="The case's id.  [default: made from the input]")
@click.option("--slice", metavar="NAME", help="The slice to put it in.")
@click.option("--tag", "tags", multiple=True, metavar="NAME", help="A tag. May be repeated.")
@click.option("--origin", metavar="TEXT", help="Where it came from, such as a ticket.")
@click.option("--to", type=FILE, help="Which of the dataset's files gets it.")
@click.option("--mask/--no-mask", default=True, help="Mask personal details.  [default: mask]")
def add(input: str | None, **options: Any) -> None:
    """Make a case of an incident, a stored sample or a production trace."""
    from noslip.curation.report import addition_lines

    done = noslip.dataset.add(input=sys.stdin.read() if input == "-" else input, **options)
    say(*addition_lines(done) if done.added or done.known else ["There is no case to add."])


@dataset.command("import")
@click.argument("source", type=FILE)
@click.option(
    "-o", "--output", type=FILE, default="cases.jsonl", show_default=True, help="The new file."
)
@click.option(
    "--from",
    "tool",
    type=click.Choice(["openai-evals", "deepeval", "promptfoo", "langsmith", "braintrust"]),
    help="The tool that wrote it.  [default: told from the content]",
)
@click.option(
    "--input", "inputs", multiple=True, metavar="VAR", help="promptfoo: the agent's input."
)
@click.option("--force", is_flag=True, help="Replace the output file.")
def import_cases(output: Path, **options: Any) -> None:
    """Convert another tool's dataset, and list what could not be carried over."""
    from noslip.curation.report import import_lines

    say(*import_lines(noslip.dataset.import_cases(output=output, **options), output))
