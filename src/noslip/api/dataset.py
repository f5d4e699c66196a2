"""`noslip.dataset`: check, compare, split, grow and import datasets.

A function works on a file of cases, or else on the datasets of the config's suites.
"""

from os import fspath
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict, Unpack

from msgspec import Meta
from msgspec.structs import replace

from noslip.api.arguments import Config, Names, StrPath, optional_project, project_at, validated
from noslip.config.project import DEFAULT_FILE
from noslip.core.errors import NoslipError
from noslip.curation import add as adding
from noslip.curation import diff as diffing
from noslip.curation import target
from noslip.curation.check import Review, review
from noslip.curation.importing import ImportResult
from noslip.curation.importing.convert import import_dataset
from noslip.curation.split import Split
from noslip.curation.split import split as split_dataset
from noslip.datasets.cases import Columns
from noslip.datasets.row import cell_value
from noslip.store.canary import dequeue

__all__ = ["add", "check", "diff", "import_cases", "split"]


class DatasetArguments(TypedDict, total=False):
    """Which dataset is meant."""

    config: Config
    suites: Names
    columns: Columns  # for a file: where a field is, as in {"input": "question"}


@validated
def check(
    file: StrPath | None = None, *, prompts: Names = (), **options: Unpack[DatasetArguments]
) -> list[Review]:
    """Find duplicates, conflicts, gaps, and cases pasted into the files that `prompts` match."""
    return [review(dataset, prompts) for dataset in _datasets(file, **options)]


@validated
def diff(
    old: StrPath = "HEAD", new: StrPath | None = None, **options: Unpack[DatasetArguments]
) -> list[diffing.Difference]:
    """Each side is a file, `REVISION:FILE` or a git revision. No `new` is the working tree."""
    before, old_file = diffing.parse_side(fspath(old))
    after, new_file = diffing.parse_side(fspath(new) if new else None)
    if old_file and new is None and before is None:  # one file: what changed since HEAD
        before = "HEAD"
    olds, news = (_datasets(f, **options) for f in (old_file or new_file, new_file or old_file))
    return [diffing.compare(o, before, n, after) for o, n in zip(olds, news, strict=True)]


@validated
def split(
    file: StrPath | None = None,
    *,
    holdout: Annotated[float, Meta(gt=0, lt=1, description="between 0 and 1")] | None = None,
    by: str = "slice",
    rotate: bool = False,
    turnover: Annotated[float, Meta(gt=0, le=1, description="above 0 and at most 1")] = 0.25,
    **options: Unpack[DatasetArguments],
) -> Split:
    """Hold out a share of every slice. `rotate` swaps a `turnover` share of the held-out cases."""
    dataset = target.only(_datasets(file, **options))
    return split_dataset(dataset, holdout, by, turnover if rotate else 0.0)


@validated
def add(
    file: StrPath | None = None,
    *,
    input: str | None = None,
    source: StrPath | None = None,
    cases: Names = (),
    run: str | None = None,
    trace: StrPath | None = None,
    trace_ids: Names = (),
    queue: bool = False,
    expected: Any = None,
    keep_answer: bool = False,
    id: str | None = None,
    slice: str | None = None,
    tags: Names = (),
    origin: str | None = None,
    to: StrPath | None = None,
    mask: bool = True,
    **options: Unpack[DatasetArguments],
) -> adding.Addition:
    """Add cases from one of `input`, `source` (a file), `cases` of a run, `trace` and `queue`."""
    dataset, stored = target.only(_datasets(file, **options)), run or (cases and not queue)
    chosen = [input is not None, source, trace, queue, stored]
    if sum(map(bool, chosen)) != 1 or (stored and not cases):
        raise NoslipError("Give one of --input, --from, --case, --trace and --queue.")
    if input is not None:
        found = [adding.from_text(input)]
    elif source:
        found = adding.from_file(fspath(source))
    elif trace:
        found = adding.from_traces(Path(trace), trace_ids, keep_answer)
    elif queue:
        found = adding.from_queue(dataset, cases)
    else:
        found = adding.from_run(dataset.root, run or "latest", cases, keep_answer)
    if len(found) > 1 and (id or expected is not None):
        raise NoslipError(f"--id and --expected fit one case, and there are {len(found)}.")
    new = [adding.labelled(case, origin, tags, id=id, slice=slice) for case in found]
    if expected not in (None, ""):
        answer = cell_value(expected) if isinstance(expected, str) else expected
        new = [replace(case, expected=answer) for case in new]
    done = adding.add(dataset, new, Path(to) if to else None, mask=mask)
    if queue:
        dequeue(dataset.root, dataset.name, [case.id for case in found])
    return done


@validated
def import_cases(
    source: StrPath,
    output: StrPath = "cases.jsonl",
    *,
    tool: Literal["openai-evals", "deepeval", "promptfoo", "langsmith", "braintrust"] | None = None,
    inputs: Names = (),
    force: bool = False,
) -> ImportResult:
    """Convert another tool's dataset. The result lists what could not be carried over."""
    if (path := Path(output)).exists():
        if path.resolve() in (Path(source).resolve(), Path(DEFAULT_FILE).resolve()):
            raise NoslipError(f"{path} exists, and is not replaced. Name another file with -o.")
        if not force:
            raise NoslipError(f"{path} exists. Name another file with -o, or add --force.")
    return import_dataset(Path(source), path, tool, inputs)


def _datasets(
    file: StrPath | None,
    config: Config = DEFAULT_FILE,
    suites: Names = (),
    columns: Columns | None = None,
) -> list[target.TargetDataset]:
    if file is None:
        if columns:
            raise NoslipError("--column goes with a file. A suite has `columns` of its own.")
        return target.of_suites(project_at(config), suites)
    if suites:
        raise NoslipError("Give a file or --suite, not both.")
    return [target.of_file(fspath(file), columns or {}, optional_project(config))]
