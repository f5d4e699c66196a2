"""The viewer's first page: a list of runs, and one suite's figures over time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct

from noslip.config.tiers import DEFAULT_TIER
from noslip.core.records import Metric
from noslip.core.results import Estimate, SampleCounts, Verdict
from noslip.reports.html.plots import Axis, Point, Trend, slice_axis, trend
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
    """As much of a `SuiteResult` as this page needs."""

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


@dataclass(frozen=True)
class Paged(Generic[T]):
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

    def metric_cards(self) -> list[Card]:
        cards = []
        for name, metric in self._scales.items():
            whole = [suite.metrics.get(name) for _, suite in self.series]
            held_out = [suite.holdout.get(name) for _, suite in self.series]
            marks = [next(iter(red.values()), None) for red in self._red_gates(name)]
            for title, estimates in ((name, whole), (f"{name}, held out", held_out)):
                values = [found.mean if found else None for found in estimates]
                if metric.bounds or any(values):
                    cards.append(self._card(title, metric, values, marks, last=estimates[-1]))
        return list(filter(None, cards))

    def slice_cards(self) -> list[Card]:
        """On one scale, so that a slice's noise does not look like another's fall."""
        name, groups = self.chosen["metric"], self.slices.items
        metric, red_by_run = self._scales[name], self._red_gates(name)
        levels = [
            {s.name: s.now for s in suite.slices if s.metric == name} for _, suite in self.series
        ]
        scale = slice_axis([run[g] for run in levels for g in groups if g in run], metric, 4)
        cards = (
            self._card(
                group,
                metric,
                [run.get(group) for run in levels],
                [red.get(("slice", group)) for red in red_by_run],
                scale=scale,
            )
            for group in groups
        )
        return list(filter(None, cards))

    def _red_gates(self, metric: str) -> list[dict[tuple[str | None, str | None], Verdict]]:
        """For each run, the groups on which a gate of this metric failed, then those in error."""
        return [
            {
                (gate.by, gate.slice): gate.verdict
                for verdict in ("fail", "error")
                for gate in suite.gates
                if gate.verdict == verdict and gate.metric == metric and gate.blocking
            }
            for _, suite in self.series
        ]

    def _card(
        self,
        title: str,
        metric: Metric,
        values: Sequence[float | None],
        marks: Sequence[Verdict | None],
        last: Estimate | None = None,
        scale: Axis | None = None,
    ) -> Card | None:
        points = [
            Point(value, run.id, run.started, mark)
            for value, mark, (run, _) in zip(values, marks, self.series, strict=True)
        ]
        if not (known := [value for value in values if value is not None]):
            return None
        return Card(title, metric, known[-1], trend(points, metric, last, scale))
