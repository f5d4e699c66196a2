"""A run's result, with the way to its samples and reports, and `load` to get one back."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import msgspec

from noslip.api.arguments import Config, StrPath, validated
from noslip.api.output_paths import refuse_overwriting, refuse_replacing_data
from noslip.config.project import DEFAULT_FILE, Project
from noslip.core.errors import NoslipError, suggest
from noslip.core.files import reading, shown
from noslip.core.records import (
    NOT_APPLICABLE,
    USAGE_METRICS,
    Case,
    Failure,
    Outcome,
    Output,
    Score,
    as_text,
)
from noslip.core.results import FORMAT, RunResult
from noslip.core.text import clip, plural, printable
from noslip.reports import writer_for
from noslip.store.database import FOLDER
from noslip.store.portable import open_run_file
from noslip.store.runs import Store, TemporaryStore

_SUMMARIES = (".json", ".md", ".xml")  # the reports that need no samples


@dataclass(frozen=True)
class GradedSample:
    """One attempt at one case. Of a held-out case there are only the figures, and no text."""

    suite: str
    case: str
    repeat: int
    slice: str | None
    held_out: bool
    input: Any
    expected: Any
    fields: dict[str, Any]
    outcome: Outcome
    output: Output
    scores: dict[str, Score]
    usage: dict[str, float]  # latency, cost, tokens and steps, where they could be seen
    failure: Failure | None
    cached: bool


@dataclass(frozen=True)
class ResultOrigin:
    """Where a result's samples are. Paths are absolute, as the working folder may change."""

    config: Path | Project  # its folder holds `.noslip/`, and its files are never overwritten
    file: Path | None = None  # what it was loaded from, if not from that store
    copy: Store | None = None  # of a `.jsonl` file's samples

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process reads the files again. A `Project` may hold held-out cases and keys."""
        config = self.config.path if isinstance(self.config, Project) else self.config
        return ResultOrigin, (config, self.file)

    @property
    def root(self) -> Path:
        return self.config.root if isinstance(self.config, Project) else self.config.parent

    def open(self, stack: ExitStack) -> Store | None:
        if self.file is None:
            return stack.enter_context(Store(self.root)) if (self.root / FOLDER).is_dir() else None
        if self.file.suffix.lower() == ".json":
            return None
        return self.copy or stack.enter_context(open_run_file(self.file)[0])

    def why_missing(self) -> str:
        if self.file and self.file.suffix.lower() == ".json":
            return f"{shown(self.file)} is only a summary: load the run's .jsonl report."
        return f"The run is no longer in {shown(self.file or self.root / FOLDER)}."


class Result(RunResult, frozen=True, dict=True):
    """A run's verdict and figures. Its samples stay on disk until they are asked for."""

    @classmethod
    def _of(cls, run: RunResult, origin: ResultOrigin | None) -> Self:
        result = cls(**msgspec.structs.asdict(run))
        vars(result)["origin"] = origin  # not a field, so that no report holds it
        return result

    def samples(self, suite: str | None = None, case: str | None = None) -> Iterator[GradedSample]:
        """Streamed by suite, case id and repeat."""
        names = [each.name for each in self.suites]
        if suite is not None and suite not in names:
            raise NoslipError(f'Run {self.id} has no suite "{suite}". {suggest(suite, names)}')
        found = False
        with self._store() as store:
            for name in [suite] if suite else names:
                for sample in _graded_samples(store, self.id, name, case):
                    found = True
                    yield sample
        if case is not None and not found:
            raise NoslipError(f'Run {self.id} has no sample of a case "{case}".')

    def rows(self, suite: str | None = None, case: str | None = None) -> list[dict[str, Any]]:
        """A flat dict for each sample, all with the same keys, as `pandas.DataFrame` takes them."""
        scales = (scale for each in self.suites for scale in each.scales.values())
        graders = list(dict.fromkeys(scale.name for scale in scales if scale.bounds))
        return [_row(sample, graders) for sample in self.samples(suite, case)]

    def write(self, path: StrPath) -> Path:
        """Write a report, in the format that the extension names."""
        file, origin = Path(path), self._origin
        refuse_overwriting(file, origin.config if origin else None, ())
        if self.config.startswith("Suite("):  # the other suites of its folder are unknown
            refuse_replacing_data(file)
        write = writer_for(file)
        with self._store(needed=file.suffix.lower() not in _SUMMARIES) as store:
            write(self, store, file)
        return file

    def print(self) -> None:
        """Print the report that `noslip run` shows."""
        from noslip.reports.terminal import print_report

        print_report(self)

    def __repr__(self) -> str:
        samples = plural(sum(suite.samples.total for suite in self.suites), "sample")
        return (
            f"<Result {self.verdict}, run {self.id}, {samples}: {printable(clip(self.reason, 80))}>"
        )

    def _repr_html_(self) -> str:
        from noslip.reports.html.pages import render_summary

        return render_summary(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Result._of, (RunResult(**msgspec.structs.asdict(self)), self._origin)

    def __copy__(self) -> Self:
        return self  # msgspec's own copy would lose the origin

    @contextmanager
    def _store(self, *, needed: bool = True) -> Iterator[Store]:
        """The store that holds this run, or an empty one if no samples are needed."""
        with ExitStack() as stack:
            store = self._origin and self._origin.open(stack)
            if not (store and any(run.id == self.id for run in store.runs())):
                if needed and any(suite.samples.total for suite in self.suites):
                    why = self._origin.why_missing() if self._origin else "Use `noslip.load`."
                    raise NoslipError(f"The samples of run {self.id} are not at hand. {why}")
                store = stack.enter_context(TemporaryStore())
            yield store

    @property
    def _origin(self) -> ResultOrigin | None:
        """None in a copy that msgspec made, as it copies only the fields."""
        return vars(self).get("origin")


@validated
def load(run_or_file: StrPath = "latest", *, config: Config | None = None) -> Result:
    """A finished run: `latest`, the start or end of its id, a `.jsonl` report or a `.json` summary.

    Stored runs are looked for beside `config`, or else in the working folder.
    """
    file = Path(run_or_file).absolute()
    path = config.path if isinstance(config, Project) else Path(config or ".").absolute()
    owner = path / DEFAULT_FILE if path.is_dir() else path
    if file.suffix.lower() == ".json":
        return Result._of(_read_summary(file), ResultOrigin(owner, file))
    if file.suffix.lower() == ".jsonl":
        copy, run = open_run_file(file)
        return Result._of(run, ResultOrigin(owner, file, copy))
    if file.suffix:
        raise NoslipError(f"{shown(file)} cannot be loaded: only .jsonl and .json reports can.")
    with Store.existing(path) as store:
        found = store.find(str(run_or_file), None if path.is_dir() else path.name)
        if (store.root / found.config).is_file():
            owner = store.root / found.config
        return Result._of(store.result(found.id), ResultOrigin(owner))


def _read_summary(path: Path) -> RunResult:
    with reading(path) as file:
        try:
            run = msgspec.json.decode(file.read(), type=RunResult)
        except (msgspec.DecodeError, RecursionError) as error:
            raise NoslipError(f"{shown(path)} is not the summary of a run ({error}).") from None
    if run.format > FORMAT:
        raise NoslipError(f"{shown(path)} was written by a newer noslip. Upgrade this one.")
    return run


def _graded_samples(store: Store, run: str, suite: str, only: str | None) -> Iterator[GradedSample]:
    if (table := store.table(run, suite)) is None:
        return
    positions = {case_id: at for at, case_id in enumerate(table.ids)}
    for case_id, repeats in groupby(store.samples(run, suite, only), lambda sample: sample.case):
        at = positions[case_id]
        # A case that is held out in this run may be in the store from a run in which it was not.
        case = (not table.held_out[at] and store.case(table.hashes[at])) or Case(case_id, None)
        for sample in repeats:
            yield GradedSample(
                suite=suite,
                case=case_id,
                repeat=sample.repeat,
                slice=table.slices[at],
                held_out=table.held_out[at],
                input=case.input,
                expected=case.expected,
                fields=case.fields,
                outcome=sample.outcome,
                output=sample.output,
                scores=sample.scores,
                usage=sample.usage,
                failure=sample.failure,
                cached=sample.cached,
            )


def _row(sample: GradedSample, graders: list[str]) -> dict[str, Any]:
    """The names are those of the `.csv` report's columns."""
    names = ("suite", "case", "slice", "held_out", "repeat", "outcome")
    row = {name: getattr(sample, name) for name in names}
    content = {"input": sample.input, "expected": sample.expected, "answer": sample.output.value}
    for name, value in content.items():
        row[name] = as_text(value) if isinstance(value, dict | list) else value
    row["error"] = sample.failure and sample.failure.message
    for name in graders:
        score = sample.scores.get(name, NOT_APPLICABLE)
        row |= {f"score.{name}": score.value, f"reason.{name}": score.reason}
    return row | {name: sample.usage.get(name) for name in USAGE_METRICS}
