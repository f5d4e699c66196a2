"""One suite's graded samples in a common form, whichever tool produced them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from noslip.core.errors import NoslipError
from noslip.core.records import USAGE_METRICS, Case, Failure, Metric, Output, Sample, Score, plain
from noslip.core.text import clip
from noslip.datasets.cases import case_hash
from noslip.datasets.row import read_score

NOSLIP, TABLE = "noslip", "table"
OTHER_TOOLS = ("promptfoo", "Inspect", "DeepEval", "pydantic-evals", TABLE)
MAX_REPEATS = 1000
MAX_SAMPLES = 2_000_000
NO_CONTENT = case_hash(Case("", None))  # the hash of a case that is known by its id alone

_NO_OUTPUT = Output()


@dataclass
class FinishedSuite:
    origin: str  # for messages: the file and its selectors
    tool: str
    name: str
    cases: dict[str, Case] = field(default_factory=dict)
    samples: dict[str, list[Sample]] = field(default_factory=dict)
    metrics: dict[str, Metric] = field(default_factory=dict)  # the graders' metrics
    hashes: dict[str, str] = field(default_factory=dict)  # of cases; `hash_of` fills in the rest
    graders: dict[str, str] = field(default_factory=dict)  # content hashes, or the tool's name
    optional_metrics: set[str] = field(default_factory=set)  # dropped if a score is out of range
    never_metrics: tuple[str, ...] = ()  # those that had a `never` gate in a noslip run
    whole_run: bool = False  # part of a noslip run that was read with all its suites
    numbered: bool = False  # ids may be row numbers, which shift when a case is inserted
    partial: str | None = None  # why it cannot be promoted
    sample_count: int = 0

    def add(
        self,
        case: Case,
        scores: Mapping[str, Score],
        answer: Any = None,
        *,
        error: str | None = None,
        usage: Mapping[str, Any] | None = None,
        cached: bool = False,
    ) -> None:
        """Add another tool's result. An `error` may be an outage, so it counts as unmeasured."""
        scores = {metric_name(name): score for name, score in scores.items()}
        for name in scores:
            if name not in self.metrics:
                self.metrics[name], self.graders[name] = Metric(name), self.tool
        figures = {k: n for k, v in (usage or {}).items() if isinstance(n := read_score(v), float)}
        sample = Sample(
            case.id,
            len(self.samples.get(case.id, ())),
            "scored" if error is None else "unmeasured",
            _NO_OUTPUT if answer is None else Output(plain(answer)),
            scores,
            figures if error is None else {},
            None if error is None else Failure("error", clip(error.split("\n    at ")[0], 500)),
            cached,
        )
        self.add_sample(case, sample)

    def add_sample(self, case: Case, sample: Sample) -> None:
        self.sample_count += 1
        if sample.repeat >= MAX_REPEATS or self.sample_count > MAX_SAMPLES:
            raise NoslipError(
                f"{self.origin} is over the limit of {MAX_REPEATS:,} repeats of a case or "
                f'{MAX_SAMPLES:,} samples, at the case "{clip(case.id)}".'
            )
        self.cases.setdefault(case.id, case)
        self.samples.setdefault(case.id, []).append(sample)

    def all_samples(self) -> Iterator[Sample]:
        return chain.from_iterable(self.samples.values())

    def hash_of(self, case_id: str) -> str:
        if case_id not in self.hashes:
            case = self.cases[case_id]
            bare = case.input is None and case.expected is None and not case.fields
            self.hashes[case_id] = NO_CONTENT if bare else case_hash(case)
        return self.hashes[case_id]


def metric_name(name: str) -> str:
    """Renames a score that would clash with a built-in metric, such as `cost`."""
    return f"{name} score" if name in USAGE_METRICS else name
