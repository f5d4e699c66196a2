"""The interface of a gate: its options, what it is given, and what it returns."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from msgspec import Meta

from noslip.config.section import Options
from noslip.core.errors import NoslipError
from noslip.core.records import Metric
from noslip.core.results import Cause, Coverage, Policy, Verdict
from noslip.datasets.dataset import Dataset
from noslip.gates.reference import Reference
from noslip.gates.score_matrix import ScoreMatrix
from noslip.stats.aggregate import Tries
from noslip.stats.basics import Floats, Indices

SMALLEST_GROUP = 30  # cases; a smaller group reports without blocking
# Futility stopping: a gate that is less likely than this to reach a verdict asks for no samples.
FUTILITY = 0.1


class GateOptions(Options, frozen=True, kw_only=True):
    """A gate's config. Code outside gates/ should ask for these properties, not for its `type`."""

    needs_baseline: ClassVar[bool] = False
    # One violation fails it, so it spends no alpha and ignores the quarantine.
    zero_tolerance: ClassVar[bool] = False

    type: str
    metric: str
    by: str | None = None
    tiers: list[str] | None = None  # default: all
    on_inconclusive: Policy | None = None  # default: the tier's

    def __post_init__(self) -> None:
        # Group names are in every report, and these would reveal the content of held-out cases.
        if self.by in ("id", "input"):
            raise ValueError(
                f"by: {self.by} makes a group of each case, and one case proves nothing."
            )

    @property
    def bar(self) -> float:
        """The threshold in the metric's unit, where the gate has one."""
        return 0.0

    def with_defaults(self, given: Collection[str]) -> Self:
        """With any defaults that depend on the metric. `given` names the options that were set."""
        return self

    def check(self, metric: Metric) -> None:
        """Refuse options that make no sense for this metric."""

    def tries(self, repeats: int) -> Tries | None:
        return None

    def measure(self, repeats: int) -> str | None:
        """The name of the statistic, when it is not the mean."""
        return None


class AggregateOptions(GateOptions, frozen=True, kw_only=True):
    aggregate: str = "mean"  # or majority, pass@k, pass^k; a number may stand in place of k
    k: Annotated[int, Meta(ge=1, le=1000)] | None = None  # default: the tier's repeats

    def check(self, metric: Metric) -> None:
        if not re.fullmatch(r"mean|majority|pass[@^](k|[1-9]\d{0,2})", self.aggregate):
            raise NoslipError(
                f'aggregate cannot be "{self.aggregate}". Choose mean, majority, pass@k or pass^k.'
            )
        if self.aggregate != "mean" and metric.bounds != (0, 1):
            raise NoslipError(f"{self.aggregate} counts passes, and {metric.name} has none.")

    def tries(self, repeats: int) -> Tries | None:
        if self.aggregate == "mean":
            return None
        written = self.aggregate[len("pass@") :]
        k = int(written) if written.isdigit() else self.k or repeats
        return Tries({"pass@": 1, "pass^": k}.get(self.aggregate[:5], k // 2 + 1), k)

    def measure(self, repeats: int) -> str | None:
        name = "majority of " if self.aggregate == "majority" else self.aggregate[:5]
        return f"{name}{tries.k}" if (tries := self.tries(repeats)) else None


@dataclass(frozen=True)
class GateContext:
    """What a gate knows before any sample."""

    dataset: Dataset
    reference: Reference
    repeats: int  # what k means when a gate does not say
    alpha: float  # the gate's share of the run's false-failure rate
    # The metric and `by` of each gate that compares a mean with the baseline.
    compared: frozenset[tuple[str, str | None]] = frozenset()


@dataclass(frozen=True)
class Stage:
    """Where the run stands at one interim or final analysis."""

    sequential: bool = False
    remaining: int = 0  # samples that the tier still allows
    capacity: Indices | None = None  # the most samples that each case may get
    share: float = 1.0  # of a gate's alpha, for one of a fixed number of analyses

    def spare(self, matrix: ScoreMatrix, cases: Indices) -> int:
        """How many more samples these cases can get."""
        if self.capacity is None:
            return 0
        return min(self.remaining, int(self.capacity[cases].sum() - matrix.taken[cases].sum()))


@dataclass(frozen=True)
class Group:
    label: str | None  # None for the whole suite
    cases: Indices
    blocking: bool = True
    quarantined: int = 0  # further cases, which are left out of `cases`


@dataclass(frozen=True)
class SampleRequest:
    """An observation is one sample of a case, or k of them where a gate has an `aggregate`."""

    observations: Floats  # that the gate expects to need, for each case of the group
    limit: int | None = None  # the most of one case that it can use


@dataclass(frozen=True)
class Assessment:
    """What one group's samples show. Whether `p` is small enough depends on the other groups."""

    reason: str | Callable[[Verdict, float], str]  # of the verdict and the significance level
    p: float = 1.0  # a small p-value fails the gate; it is adjusted for repeated analyses
    cleared: bool = False  # it passes, unless `p` fails it
    skipped: bool = False
    cause: Cause = "undecided"  # when it neither passes nor fails
    request: SampleRequest | None = None
    figures: dict[str, Any] = field(default_factory=dict)  # fields of `GateResult`

    def explain(self, verdict: Verdict, alpha: float) -> str:
        return self.reason if isinstance(self.reason, str) else self.reason(verdict, alpha)


class GateVerdict(NamedTuple):
    verdict: Verdict
    cause: Cause
    reason: str


@dataclass
class Gate:
    """A gate's test on one group of cases."""

    failure: ClassVar[Cause] = "level"

    options: GateOptions
    metric: Metric
    context: GateContext
    group: Group

    def __post_init__(self) -> None:
        self.cases, self.reference = self.group.cases, self.context.reference
        self.tries = self.options.tries(self.context.repeats)

    def assess(self, values: Floats, matrix: ScoreMatrix, stage: Stage) -> Assessment:
        """`values` are the group's rows of the metric, in its own unit."""
        raise NotImplementedError

    def required_cases(self) -> Group:
        """The cases of the group that a pass has to cover."""
        return self.group

    def check_coverage(self, coverage: Coverage) -> GateVerdict | None:
        """The verdict instead of a pass, if this kind of gate needs more of its cases."""
        return None
