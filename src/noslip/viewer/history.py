"""The viewer's first page: a list of runs, and one suite's figures over time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct

from noslip.config.tiers import DEFAULT_TIER
from noslip.core.records import Metric
from noslip.core.results import Estimate, SampleCounts, Verdict, worst
from noslip.reports.html.plots import Point, Trend, slice_axis, trend
from noslip.store.runs import COMPARISONS, Store, StoredRun

T = TypeVar("T")

_RUNS_A_PAGE = 25
_SLICES_A_PAGE = 12
_LONGEST_TREND = 400  # runs: over a year of nights
_LEAST_SHARE = 0.1  # of a suite's cases; a run of fewer, as with --case, says nothing of its level


class _GateSummary(Struct, gc=False):
    metric: str
    by: str | None
    slice: str | None
    verdict: Verdict
    blocking: bool


class _SliceSummary(Struct, gc=False):
    name: str
    metric: str
    now: float


class _SuiteSummary(Struct):
    """The fields of a `SuiteResult` that this page needs, which are quicker to decode."""

    name: str
    cases: int
    cost_usd: float
    samples: SampleCounts
    metrics: dict[str, Estimate]
    holdout: dict[str, Estimate]
    scales: dict[str, Metric]
    gates: list[_GateSummary]
    slices: list[_SliceSummary]


class _ResultSummary(Struct):
    reason: str
    commit: str | None
    suites: list[_SuiteSummary]


class Card(NamedTuple):
    title: str
    metric: Metric
    latest: float
    plot: Trend | None


class Paged(NamedTuple, Generic[T]):
    items: Sequence[T]
    number: int  # from 1
    pages: int


def _paged(items: Sequence[T], size: int, asked: str | None) -> Paged[T]:
    pages = max(-(-len(items) // size), 1)
    number = int(_choice(asked, [str(page + 1) for page in range(pages)]))
    return Paged(items[(number - 1) * size : number * size], number, pages)


def _choice(asked: str | None, options: Sequence[str]) -> str:
    return asked if asked is not None and asked in options else next(iter(options), "")


class History:
    """`query` holds the reader's choices; one that is absent or unknown gets its default."""

    def __init__(self, store: Store, query: Mapping[str, str]) -> None:
        self._store = store
        self.runs = store.runs()
        self.page = _paged(self.runs, _RUNS_A_PAGE, query.get("page"))
        self.options: dict[str, list[str]] = {}
        self.chosen: dict[str, str] = {}

        def choose(what: str, options: Sequence[str]) -> str:
            self.options[what] = list(dict.fromkeys(options))
            return self.chosen.setdefault(what, _choice(query.get(what), options))

        runs = [run for run in self.runs if run.verdict and run.config != COMPARISONS]
        config = choose("config", [run.config for run in runs])
        runs = [run for run in runs if run.config == config]
        tier = choose("tier", sorted({r.tier for r in runs}, key=lambda t: (t != DEFAULT_TIER, t)))
        runs = [run for run in runs if run.tier == tier][:_LONGEST_TREND]
        suites = [(run, suite) for run in runs for suite in self.result(run).suites]
        name = choose("suite", sorted({suite.name for _, suite in suites if suite.metrics}))
        suites = [(run, suite) for run, suite in suites if suite.name == name and suite.metrics]
        least = _LEAST_SHARE * max((suite.cases for _, suite in suites), default=0)
        self.series = [(run, suite) for run, suite in reversed(suites) if suite.cases > least]
        self._scales = self.series[-1][1].scales if self.series else {}
        moves = self.series[-1][1].slices if self.series else []
        metric = choose("metric", [move.metric for move in moves])
        names = [move.name for move in moves if move.metric == metric]
        self.slices = _paged(names, _SLICES_A_PAGE, query.get("slices"))

    def result(self, run: StoredRun) -> _ResultSummary:
        return self._store.result_as(run.id, _ResultSummary)

    def metric_cards(self) -> Iterator[Card]:
        for name, metric in self._scales.items():
            whole = [suite.metrics.get(name) for _, suite in self.series]
            held_out = [suite.holdout.get(name) for _, suite in self.series]
            for title, estimates in ((name, whole), (f"{name}, held out", held_out)):
                points = [
                    Point(found.mean, run.id, run.started, _red_verdict(suite.gates, name))
                    for (run, suite), found in zip(self.series, estimates, strict=True)
                    if found and found.mean is not None
                ]
                if points and (metric.bounds or any(point.value for point in points)):
                    plot = trend(points, metric, estimates[-1])
                    yield Card(title, metric, points[-1].value, plot)

    def slice_cards(self) -> Iterator[Card]:
        """All on one scale, so that one slice's noise does not look like another's drop."""
        metric = self._scales[self.chosen["metric"]]
        by_slice: dict[str, list[Point]] = {name: [] for name in self.slices.items}
        for run, suite in self.series:
            red = [g for g in suite.gates if g.by == "slice" and g.verdict in ("fail", "error")]
            for move in suite.slices:
                if move.metric == metric.name and move.name in by_slice:
                    verdict = _red_verdict((g for g in red if g.slice == move.name), metric.name)
                    by_slice[move.name].append(Point(move.now, run.id, run.started, verdict))
        scale = slice_axis([p.value for points in by_slice.values() for p in points], metric, 4)
        for name, points in by_slice.items():
            yield Card(name, metric, points[-1].value, trend(points, metric, None, scale))


def _red_verdict(gates: Iterable[_GateSummary], metric: str) -> Verdict | None:
    """Whether a blocking gate on the metric failed, or else ended in an error."""
    verdict = worst(gate.verdict for gate in gates if gate.metric == metric and gate.blocking)
    return verdict if verdict in ("fail", "error") else None
