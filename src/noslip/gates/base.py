"""What every kind of gate is given and gives back."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, NamedTuple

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
# A gate with less chance than this of being settled by the remaining budget asks for no more.
HOPELESS = 0.1


class GateOptions(Options, frozen=True, kw_only=True):
    type: str
    metric: str
    by: str | None = None
    tiers: list[str] | None = None  # default: all
    on_inconclusive: Policy | None = None  # default: the tier's

    def __post_init__(self) -> None:
        # Group names are in every report, and these would show what held-out cases hold.
        if self.by in ("id", "input"):
            raise ValueError(
                f"by: {self.by} makes a group of each case, and one case proves nothing."
            )

    def check(self, metric: Metric) -> None:
        """Refuse options that make no sense for this metric."""

    def tries(self, repeats: int) -> Tries | None:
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


@dataclass(frozen=True)
class GateContext:
    """What a gate knows before any sample."""

    dataset: Dataset
    past: Reference
    repeats: int  # what k means when a gate does not say
    alpha: float  # the gate's share of the false-red budget
    guarded: frozenset[tuple[str, str | None]] = frozenset()  # regression gates' metric and `by`


@dataclass(frozen=True)
class Stage:
    """Where the run stands at one look."""

    sequential: bool = False
    remaining: int = 0  # samples that the tier still allows
    capacity: Indices | None = None  # the most samples that each case may get
    share: float = 1.0  # of a gate's alpha, for one of a fixed number of looks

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
    """The visits that a gate expects to need for each case of its group, and the most."""

    visits: Floats
    limit: int | None = None


@dataclass(frozen=True)
class Assessment:
    """What one group's samples show. Whether `p` is small enough depends on the other groups."""

    explain: Callable[[Verdict, float], str]  # given the verdict, and the level that p was held to
    p: float = 1.0  # against "nothing is wrong", allowing for every look
    cleared: bool = False
    skipped: bool = False
    cause: Cause = "undecided"  # when it neither passes nor fails
    wish: SampleRequest | None = None
    figures: dict[str, Any] = field(default_factory=dict)  # fields of `GateResult`


class Shortfall(NamedTuple):
    """Why a gate does not have the verdict that its scores would give."""

    verdict: Verdict
    cause: Cause
    reason: str


def undecided(reason: str, wish: SampleRequest | None = None) -> Assessment:
    return Assessment(lambda *_: reason, wish=wish)


class Gate:
    statistical: ClassVar[bool] = True  # so it spends alpha and heeds the quarantine
    failure: ClassVar[Cause] = "level"

    bar = 0.0  # in the metric's unit, where the gate has one

    def __init__(self, options: Any, metric: Metric, setting: GateContext) -> None:
        self.options, self.metric, self.setting = options, metric, setting
        self.tries: Tries | None = options.tries(setting.repeats)

    @property
    def measure(self) -> str | None:
        if self.tries is None:
            return None
        name: str = self.options.aggregate
        return f"majority of {self.tries.k}" if name == "majority" else f"{name[:5]}{self.tries.k}"

    def assess(self, group: Group, values: Floats, matrix: ScoreMatrix, stage: Stage) -> Assessment:
        """`values` are the group's rows of the metric, in its own unit."""
        raise NotImplementedError

    def due(self, group: Group) -> Group:
        """The cases of the group that a pass has to cover."""
        return group

    def shortfall(self, coverage: Coverage) -> Shortfall | None:
        """Why this kind of gate cannot pass on so little."""
        return None
