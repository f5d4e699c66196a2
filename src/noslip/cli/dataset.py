import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from noslip.cli._bulk import in_bulk
from noslip.cli._shared import config_option, say, suite_option
from noslip.core.text import plural

if TYPE_CHECKING:
    from noslip.core.records import Case
    from noslip.curation.target import TargetDataset

_FILE = click.Path(path_type=Path, dir_okay=False)
_SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)
_json_option = click.option("-o", "--output", type=_FILE, help="Write it all to a .json file.")


def _dataset_options(command: Callable[..., Any]) -> Callable[..., Any]:
    column_option = click.option(
        "--column",
        "columns",
        multiple=True,
        metavar="FIELD=COLUMN",
        help="For a file: where a field is, as in input=question.",
    )
    return config_option(suite_option(column_option(command)))


def _goldens(
    file: str | None, config: Path, suites: Sequence[str], columns: Sequence[str]
) -> "list[TargetDataset]":
    from noslip.config.project import DEFAULT_FILE, load_project
    from noslip.curation.target import of_file, of_suites

    if file is None:
        if columns:
            raise click.UsageError("--column goes with a file. A suite has `columns` of its own.")
        return of_suites(load_project(config), suites)
    if suites:
        raise click.UsageError("Give a file or --suite, not both.")
    if wrong := [column for column in columns if "=" not in column]:
        raise click.BadParameter(f"write {wrong[0]} as FIELD=COLUMN.", param_hint="--column")
    project = load_project(config) if config.exists() or config != Path(DEFAULT_FILE) else None
    return [of_file(file, dict(column.split("=", 1) for column in columns), project)]


def _write(output: Path | None, content: dict[str, Any], read: "Sequence[TargetDataset]") -> None:
    from noslip.core.files import write_json

    if output is None:
        return
    if output.suffix.lower() != ".json":
        raise click.BadParameter("the name must end in .json.", param_hint="-o")
    if any(output.resolve() == file.resolve() for golden in read for file in golden.files()):
        raise click.BadParameter(f"{output} is the dataset itself.", param_hint="-o")
    write_json(output, content)


@click.group()
@click.pass_context
def dataset(context: click.Context) -> None:
    """Check, compare, split, grow and import golden sets.

    Each command takes a file of cases, or else works on the config's suites.
    """
    context.with_resource(in_bulk())


@dataset.command()
@click.argument("file", required=False)
@_dataset_options
@click.option("--prompt", "prompts", multiple=True, metavar="GLOB", help="Search these files too.")
@click.option("--strict", is_flag=True, help="Exit 1 on warnings too.")
@_json_option
def check(prompts: tuple[str, ...], strict: bool, output: Path | None, **which: Any) -> int:
    """Find duplicates, conflicts, leaks and gaps. Exits 1 on an error."""
    from noslip.curation import check as job
    from noslip.curation.report import review_lines

    goldens = _goldens(**which)
    reviews = [job.review(golden, prompts) for golden in goldens]
    say("\n\n".join("\n".join(review_lines(review)) for review in reviews))
    _write(output, {"format": job.FORMAT, "datasets": reviews}, goldens)
    return any(finding.error or strict for review in reviews for finding in review.findings)


@dataset.command()
@click.argument("old", default="HEAD")
@click.argument("new", required=False)
@_dataset_options
@_json_option
def diff(old: str, new: str | None, output: Path | None, **which: Any) -> None:
    """Show the cases that were added, removed or edited.

    OLD and NEW are files, REVISION:FILE, or git revisions of the suites' datasets. By default they
    are HEAD and the working tree.
    """
    from noslip.curation import diff as job
    from noslip.curation.report import difference_lines

    (before, old_file), (after, new_file) = job.parse_side(old), job.parse_side(new)
    if old_file and new is None and before is None:  # one file: what changed since HEAD
        before = "HEAD"
    olds, news = (
        _goldens(a or b, **which) for a, b in [(old_file, new_file), (new_file, old_file)]
    )
    found = [job.compare(o, before, n, after) for o, n in zip(olds, news, strict=True)]
    say(*(line for difference in found for line in difference_lines(difference)))
    _write(output, {"format": job.FORMAT, "datasets": found}, [*olds, *news])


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
def split(holdout: float | None, by: str, rotate: bool, turnover: float, **which: Any) -> None:
    """Hold out a share of every slice. Cases that have a side keep it."""
    from noslip.curation import split as job
    from noslip.curation.target import only

    golden = only(_goldens(**which))
    done = job.split(golden, holdout, by, turnover if rotate else 0.0)
    level = f"{done.held_out:,} of {plural(done.cases, 'case')} held out"
    change = f"{done.entered:,} entered, {done.released:,} released" if done.marked else "no change"
    say(f"{golden.name}: {level} ({done.held_out / done.cases:.0%}); {change}.")
    if holdout and abs(done.held_out - holdout * done.cases) > 1 and not rotate:
        say("Only new cases are assigned. To move others, add --rotate.")


@dataset.command()
@click.argument("file", required=False)
@_dataset_options
@click.option("--input", "text", metavar="TEXT", help="An incident's input; - reads it from stdin.")
@click.option("--from", "source", metavar="FILE", help="Every case in this file.")
@click.option("--case", "cases", multiple=True, metavar="ID", help="A stored or queued case.")
@click.option("--run", metavar="RUN", help="The run that holds --case.  [default: latest]")
@click.option("--trace", type=_FILE, help="An OpenTelemetry export.")
@click.option("--trace-id", "trace_ids", multiple=True, metavar="ID", help="Only this trace.")
@click.option("--queue", is_flag=True, help="The failures that `noslip canary` queued.")
@click.option("--expected", metavar="TEXT", help="The right answer.")
@click.option("--keep-answer", is_flag=True, help="The recorded answer is the right one.")
@click.option("--id", "case_id", metavar="ID", help="[default: made from the input]")
@click.option("--slice", "group", metavar="NAME")
@click.option("--tag", "tags", multiple=True, metavar="NAME")
@click.option("--origin", metavar="TEXT", help="Where it came from, such as a ticket.")
@click.option("--to", type=_FILE, help="Which of the dataset's files gets it.")
@click.option("--mask/--no-mask", default=True, help="Mask personal details.  [default: mask]")
def add(
    file: str | None, config: Path, suites: Sequence[str], columns: Sequence[str], **given: Any
) -> None:
    """Make a case of an incident, a stored sample or a production trace."""
    from noslip.curation import add as job
    from noslip.curation.report import addition_lines
    from noslip.curation.target import only
    from noslip.datasets.row import cell_value
    from noslip.store.canary import dequeue

    golden = only(_goldens(file, config, suites, columns))
    found = _new_cases(golden, given)
    if len(found) > 1 and (given["case_id"] or given["expected"]):
        raise click.UsageError(f"--id and --expected fit one case, and there are {len(found)}.")
    expected = given["expected"] and cell_value(given["expected"])
    changes = {"id": given["case_id"], "expected": expected, "slice": given["group"]}
    cases = [job.labelled(case, given["origin"], given["tags"], **changes) for case in found]
    done = job.add(golden, cases, given["to"], mask=given["mask"])
    if given["queue"]:
        dequeue(golden.root, golden.name, [case.id for case in found])
    say(*addition_lines(done) if found else ["There is no case to add."])


def _new_cases(golden: "TargetDataset", given: dict[str, Any]) -> "list[Case]":
    from noslip.curation import sources

    stored = given["run"] or (given["cases"] and not given["queue"])
    chosen = [given["text"], given["source"], given["trace"], given["queue"], stored]
    if sum(map(bool, chosen)) != 1 or (stored and not given["cases"]):
        raise click.UsageError("Give one of --input, --from, --case, --trace and --queue.")
    if text := given["text"]:
        return [sources.typed(sys.stdin.read() if text == "-" else text)]
    if given["source"]:
        return sources.from_file(given["source"])
    if given["trace"]:
        return sources.from_traces(given["trace"], given["trace_ids"], given["keep_answer"])
    if given["queue"]:
        return sources.from_queue(golden, given["cases"])
    run = given["run"] or "latest"
    return sources.from_run(golden.root, run, given["cases"], given["keep_answer"])


@dataset.command("import")
@click.argument("source", type=_FILE)
@click.option("-o", "--output", type=_FILE, default="cases.jsonl", show_default=True)
@click.option(
    "--from",
    "tool",
    type=click.Choice(["openai-evals", "deepeval", "promptfoo", "langsmith", "braintrust"]),
    help="[default: told from the content]",
)
@click.option(
    "--input", "inputs", multiple=True, metavar="VAR", help="promptfoo: the agent's input."
)
@click.option("--force", is_flag=True, help="Replace the output file.")
def import_cases(
    source: Path, output: Path, tool: str | None, inputs: tuple[str, ...], force: bool
) -> None:
    """Convert another tool's dataset, and list what could not be carried over."""
    from noslip.curation.importing import import_dataset
    from noslip.curation.report import import_lines

    if output.exists() and (not force or output.resolve() == source.resolve()):
        raise click.UsageError(f"{output} exists. Name another file with -o, or add --force.")
    say(*import_lines(import_dataset(source, output, tool, inputs), output))


COMMANDS = [dataset]
